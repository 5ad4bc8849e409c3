// The range of the noise rate, drawn as it narrows with the spot check's answers.

const FEWEST_ANSWERS = 40;
const knownRanges = new Map();
let narrowingTimer;

/** A range takes a moment, so one is worked out at a time, and never between a key and its row. */
function drawNarrowing(answers, goal) {
  const stride = 10 * Math.ceil(goal / 200);
  const earlier = Array.from({ length: Math.ceil(answers.length / stride) }, (_, step) => step * stride);
  const sizes = [...earlier, answers.length];
  const key = (size) => answers.slice(0, size).map(({ index, wrong }) => (wrong ? ~index : index)).join();
  const missing = () => sizes.findLast((size) => !knownRanges.has(key(size)));
  const work = () => {
    const size = missing();
    if (size !== undefined) knownRanges.set(key(size), rateRange(answers.slice(0, size)));
    const known = sizes.filter((one) => knownRanges.has(key(one)));
    $("narrowing").replaceChildren(...narrowing(known.map((one) => [one, ...knownRanges.get(key(one))]), goal));
    if (missing() !== undefined) narrowingTimer = setTimeout(work, 10);
  };
  clearTimeout(narrowingTimer);
  if (goal) narrowingTimer = setTimeout(work, $("narrowing").firstChild ? 100 : 0);
}

/** Each point is a number of answers, and the low and high end after them. */
function funnel(points, goal) {
  const ceiling = Math.max(0.01, ...points.map((point) => point[2]));
  const at = (size, rate) => `${(100 * size) / goal},${40 - (38 * rate) / ceiling}`;
  const edge = (end) => points.map((point) => at(point[0], point[end]));
  const chart = shape(
    "svg",
    { class: "trail", viewBox: "0 0 100 40", preserveAspectRatio: "none" },
    shape("rect", { class: "ground", width: 100, height: 40 }),
    shape("polygon", { points: [...edge(2), ...edge(1).reverse()].join(" ") }),
  );
  const caption = `The range as answers come in, on a scale from 0 to ${percentage(ceiling)}`;
  return el("figure", "", chart, el("figcaption", "", caption));
}

function narrowing(points, goal) {
  const [answered, low, high] = points.at(-1);
  const fewest = Math.min(FEWEST_ANSWERS, goal);
  const range = Object.assign(el("b", "", `${percentage(low)} to ${percentage(high)}`), { id: "range" });
  const hint =
    answered < fewest
      ? `Answer at least ${fewest}. Until then, the range leans on our own estimate.`
      : "Stop once you would do the same at either end. To halve the range takes about four times the answers.";
  return [el("p", "", task ? "Samples with a wrong label: " : "Wrong labels: ", range, el("small", "", "90% range")), funnel(points, goal), el("p", "note", hint)];
}
