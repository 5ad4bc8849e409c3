// Targets with parts. An edit is a part, the value that it has, and the one that it should have.

const task = header.data.task; // none where a sample has one class
const editable = Boolean(task) && task !== "pixels";

const givenOf = (row) => (row.values ??= new Map(row.given));
const valueAt = (row, part) => givenOf(row).get(part) ?? (part < report.names.length ? report.absent : null);
const isSame = (one, other) => Math.fround(one) === Math.fround(other); // targets are kept in single precision
const byPart = (edits) => edits.toSorted((a, b) => a[0] - b[0]);
const asEdits = (edits) => (edits.length ? { action: "relabel", to: 1, edits } : KEEP);

/** As `Parts.outstanding`: those still to be made, or nothing if the target has changed in another way. */
function outstanding(row, edits) {
  const fits = ([part, ...values]) => valueAt(row, part) !== null && values.some((one) => isSame(one, valueAt(row, part)));
  return edits.every(fits) ? edits.filter(([part, , after]) => !isSame(valueAt(row, part), after)) : undefined;
}

/** By name, from another dataset's numbering. Nothing if a name is gone. */
function renumbered(edits, theirs) {
  if (!theirs || !header.class_names) return edits;
  const ours = (number) => (theirs[number] === header.class_names[number] ? number : header.class_names.indexOf(theirs[number]));
  const moved = edits.map(([part, ...values]) => (task === "tokens" ? [part, ...values.map(ours)] : [ours(part), ...values]));
  return moved.some((edit) => (task === "tokens" ? edit : [edit[0]]).includes(-1)) ? undefined : byPart(moved);
}

/** A decision's row, target, whether it calibrates, and edits: as `_with_edits` in matching.py. */
function withEdits([index, target, calibrates], entry, names) {
  const row = rowAt.get(index);
  if (!row || !entry.edits) return [index, target, calibrates, entry.edits];
  const edits = editable ? renumbered(entry.edits, names) : undefined;
  const left = edits && outstanding(row, edits);
  return left ? [index, +(left.length > 0), calibrates && left.length === edits.length, left] : [index, GONE, false];
}

/** With as few digits as single precision needs. */
function numeral(value) {
  const shortened = Array.from({ length: 9 }, (_, digits) => +value.toPrecision(digits + 1));
  return `${shortened.find((one) => isSame(one, value))}`;
}

/** An estimate, with enough digits to tell it from the given value. */
function estimate(value, given) {
  const digits = 2 + Math.ceil(Math.log10(Math.abs(value / (value - given))));
  return `${+value.toPrecision(Math.min(Math.max(digits || 0, 3), 7))}`;
}

/** A row's tokens: the position of the tag or -1, the text, and whether it continues a word. */
const wordsOf = (row) => (row.words?.length ? row.words : row.given.map(([part]) => [part, `@${part}`, false]));
const joined = (words) => words.map(([, text, continues], place) => (place && !continues ? ` ${text}` : text)).join("");

/** Edits in runs of neighbouring tokens. */
function spansOf(row, edits) {
  const places = new Map(row.given.map(([part], place) => [part, place]));
  const spans = [];
  for (const edit of edits) {
    if (places.get(spans.at(-1)?.at(-1)[0]) === places.get(edit[0]) - 1) spans.at(-1).push(edit);
    else spans.push([edit]);
  }
  return spans;
}

function editsWorded(row, edits, format = numeral) {
  if (task === "multilabel") return edits.map(([part, , after]) => `${after ? "add" : "remove"} ${nameOf(part)}`).join(", ");
  const output = (part) => (report.names.length > 1 ? `${nameOf(part)}: ` : "");
  if (task === "regression") return edits.map(([part, before, after]) => `${output(part)}${numeral(before)} → ${format(after, before)}`).join(", ");
  const span = (edits) => {
    const tags = (side) => [...new Set(edits.map((edit) => nameOf(edit[side])))].join(" ");
    return `${joined(wordsOf(row).filter(([part]) => edits.some((edit) => edit[0] === part)))}: ${tags(1)} → ${tags(2)}`;
  };
  return spansOf(row, edits).map(span).join(", ");
}

const kindWorded = (kind) => kind.replace(" -> ", " → ");

/** What we think is wrong with a row. */
function findingsOf(row) {
  return (editable ? editsWorded(row, row.proposed, estimate) : row.kinds.map(kindWorded).join(", ")) || "Nothing suspect";
}
