// The embedded report, and the words for its parts.

const $ = (id) => document.getElementById(id);
const report = JSON.parse($("data").textContent);
const header = JSON.parse(report.header);
const rowAt = new Map(report.rows.map((row) => [row.index, row]));

const count = new Intl.NumberFormat("en").format;
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const nameOf = (number) => report.names[number] ?? "no class";
const hasRival = (row) => row.suggested >= 0 && row.suggested !== row.label;

// Where classes are called 0 to 9, the key 3 must mean class 3, and not the third likeliest.
const digitNames = !header.data.task && report.names.every((name) => /^\d$/.test(name));

/** The class that a digit's key gives a row, if any. */
function keyed(row, digit) {
  const number = digitNames ? report.names.indexOf(`${digit}`) : row.top[digit - 1]?.[0];
  return number >= 0 ? asClass(row, number) : undefined;
}

const KEEP = { action: "keep" };
const DROP = { action: "drop" };
const asClass = (row, to) => (to === row.label ? KEEP : { action: "relabel", to });

/** What accepting a row means; nothing where we have no class to offer. */
function proposal(row) {
  if (row.action === "drop") return DROP;
  if (row.action === "keep") return undefined;
  if (task) return editable && task !== "regression" && row.proposed.length ? asEdits(row.proposed) : undefined;
  return hasRival(row) ? asClass(row, row.suggested) : undefined;
}

function worded({ action, to, edits }, row) {
  if (task && action === "relabel") return editsWorded(row, edits);
  if (action === "relabel") return `Now ${nameOf(to)}`;
  return action === "keep" ? "Label kept" : "Dropped";
}

const sameChoice = (one, other) => one.action === other.action && (one.action !== "relabel" || `${one.to} ${one.edits}` === `${other.to} ${other.edits}`);
const percentage = (share) => `${(100 * share).toFixed(1)}%`;
const gistOf = (row) => row.text ?? (row.words && joined(row.words)) ?? row.fields?.map(([name, value]) => `${name}: ${value}`).join(" · ");

/** How many of the rows have each value. A row may have a list of them. */
function countBy(rows, valueOf) {
  const counts = new Map();
  for (const value of rows.flatMap(valueOf)) counts.set(value, (counts.get(value) ?? 0) + 1);
  return counts;
}

const pairOf = (row) => `${row.label} ${row.suggested}`;

/** The rows' labels and suggestions, the commonest first. */
function commonPairs(rows) {
  return [...countBy(rows.filter(hasRival), pairOf)]
    .sort((a, b) => b[1] - a[1])
    .map(([key, size]) => {
      const [label, suggested] = key.split(" ").map(Number);
      return { key, label, suggested, size };
    });
}
