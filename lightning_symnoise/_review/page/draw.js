// The parts that a row is shown with. Users' text only ever becomes a text node.

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function button(className, text, key, onclick) {
  const node = el("button", className, el("span", "", text), key && el("kbd", "", key));
  return Object.assign(node, { onclick, disabled: !onclick });
}

let toastTimer;
function toast(text, seconds = 4) {
  $("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").textContent = ""), 1000 * seconds);
}

function thumbnail(row) {
  if (!row.image) return null;
  const image = Object.assign(el("img", "image"), { src: row.image, alt: `Sample ${row.id}` });
  // A tiny image gets harder to read when it is blown up further.
  image.onload = () => (image.style.maxHeight = `${Math.max(128, 6 * image.naturalHeight)}px`);
  return image;
}

/** The whole sample, for a close look. */
function sample(row) {
  const cells = row.fields?.map(([name, value]) => el("div", "", el("dt", "", name), el("dd", "", value)));
  const parts = [
    thumbnail(row),
    row.text && Object.assign(el("p", "text", row.text), { dir: "auto" }),
    cells?.length > 0 && el("dl", "fields", ...cells),
  ];
  const advice = "Nothing to show for this row. Pass samples= to to_html for images, text or fields.";
  return el("div", "sample", ...(parts.some(Boolean) ? parts : [el("p", "note", advice)]));
}

/** A sample with its target's editor, which may show some of the sample itself. */
function withEditor(row, editor) {
  const rest = task === "pixels" ? { ...row, image: undefined } : row;
  const any = rest.image || rest.text || rest.fields?.length || ["multilabel", "regression"].includes(task);
  return el("div", "parted", editor.node, any && sample(rest));
}

/** A sample in little room. */
const glimpse = (row) => thumbnail(row) ?? el("p", "gist", gistOf(row) ?? `id ${row.id}`);

const role = (row, number) =>
  number === row.label ? "given" : number === row.suggested ? "rival" : "other";
const named = (row, number) => el("bdi", `name ${role(row, number)}`, nameOf(number));

function change(row) {
  if (task) return el("p", "change", el("bdi", row.kinds.length ? "name rival" : "note", findingsOf(row)));
  const rival = hasRival(row) && el("span", "", " → ", named(row, row.suggested));
  return el("p", "change", named(row, row.label), rival);
}

/** The chance of the given label at each step, over a strip of the predicted classes. */
function trail(row) {
  const [width, top, floor] = [120 / row.classes.length, 2, 30];
  const height = (place) => ((floor - top) * row.chances[place]) / 100;
  const chart = shape("svg", { class: "trail", viewBox: "0 0 120 40", preserveAspectRatio: "none" });
  const points = [];
  chart.append(shape("rect", { class: "ground", y: top, width: 120, height: floor - top }));
  row.classes.forEach((number, place) => {
    if (number < 0) return;
    const column = { x: (place + 0.08) * width, width: 0.84 * width };
    const step = report.steps[place];
    const hint = `${report.step} ${step}: predicted ${nameOf(number)}; label ${row.chances[place]}%`;
    const cell = { ...column, class: role(row, number), y: 33, height: 7 };
    chart.append(shape("rect", cell, shape("title", {}, hint)));
    if (report.step === "epoch") {
      points.push(`${(place + 0.5) * width},${floor - height(place)}`);
    } else {
      const bar = Math.max(height(place), 0.5);
      chart.append(shape("rect", { ...column, class: "given", y: floor - bar, height: bar }));
    }
  });
  chart.append(shape("polyline", { points: points.join(" ") }));
  return chart;
}

function meter(row, number, percent) {
  return Object.assign(el("progress", role(row, number)), { max: 100, value: percent });
}

function smallChart(row) {
  if (row.classes) return trail(row);
  const bar = ([number, percent]) => [el("bdi", "", nameOf(number)), meter(row, number, percent)];
  return el("div", "bars", ...row.top.slice(0, 3).flatMap(bar));
}

/** What the models thought. With `choose`, a class is one click or one digit away. */
function evidence(row, choose) {
  const top = row.top.map(([number, percent], place) => {
    const name = el("span", "", choose && el("kbd", "", digitNames ? nameOf(number) : place + 1), el("bdi", "", nameOf(number)));
    const parts = [name, meter(row, number, percent), el("span", "", `${percent}%`)];
    const line = el(choose ? "button" : "div", "bar", ...parts);
    return Object.assign(line, { onclick: choose && (() => choose(number)) });
  });
  const span = `${report.step}s ${report.steps[0]} to ${report.steps.at(-1)}`;
  const caption = `The label's chance and the predicted class, ${span}`;
  const chart = row.classes && el("figure", "", trail(row), el("figcaption", "", caption));
  return el("div", "evidence", chart, ...top);
}

const score = (row) => el("span", "score", row.score.toFixed(2));

const scoreLine = (row) => el("p", "id", "Score ", score(row), `, the chance that ${task ? "it" : "the label"} is wrong · id ${row.id}`);

function status(row, brief = false) {
  const made = decisions.of(row);
  if (made?.edits && brief) return el("span", "status made", `✓ ${counted(made.edits.length, "change")}`);
  if (made) return el("span", `status made ${made.action}`, `✓ ${worded(made, row)}`);
  if (stateOf(row) === "disputed") return el("span", "status disputed", "Disputed");
  if (row.action === "keep") return el("span", "status", "no change");
  return el("span", "status", ["relabel", "drop"].includes(row.action) ? `${row.action}?` : "to review");
}

function signed(made) {
  const when = made.time && new Date(made.time).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
  return [made.by, when, made.spot_check && "in a spot check"].filter(Boolean).join(", ");
}

/** What people have said of a row, or else what we propose. */
function verdict(row) {
  const made = decisions.of(row);
  if (made) return el("p", "standing", status(row), el("small", "", signed(made)));
  const views = decisions.dispute(row).map((one) => el("li", "", el("b", "", worded(one, row)), el("small", "", signed(one) || "no name or time")));
  if (views.length) return el("div", "standing warning", "Disputed. Decide again to settle it.", el("ul", "", ...views));
  const drop = `We propose to drop it${row.outlier && row.suggested < 0 ? ": it is unlike any class" : ""}.`;
  const proposed = { relabel: "We propose to relabel it.", drop, keep: "We see nothing wrong with its label." }[row.action];
  return el("p", "standing note", proposed ?? "To review: we are too unsure to change it without you.");
}

/** Rows that we are sure of, for a label and for our suggestion. */
function examples(row) {
  const strip = (number, otherwise) => {
    const name = el("bdi", `name ${role(row, number)}`, briefly(number, otherwise));
    const shown = report.examples[number]?.map((one) => Object.assign(glimpse(one), { title: `id ${one.id}` }));
    return shown && el("figure", "", el("figcaption", "", "Typical of ", name), el("div", "", ...shown));
  };
  const strips = [strip(row.label, "the label"), hasRival(row) && strip(row.suggested, "our suggestion")];
  return strips.some(Boolean) && el("div", "examples", ...strips);
}

/** A class's name where there is room for it. The heading above gives it in full. */
const briefly = (number, otherwise) => (nameOf(number).length <= 14 ? nameOf(number) : otherwise);
