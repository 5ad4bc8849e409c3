// What stands on each row of a record of decisions. It follows standing.py rule for rule.

const VIEWS = ["keep", "relabel", "drop"];
const GONE = -2; // a class that this data does not have

const targetOf = ({ action, label, to }) => ({ keep: label, relabel: to })[action] ?? -1;
const isView = (entry) => VIEWS.includes(entry.action) && (targetOf(entry) >= 0 || entry.action === "drop");
const byTime = (a, b) => compare(a.time ?? "", b.time ?? "") || compare(a.uid, b.uid);
const compare = (a, b) => (a < b ? -1 : +(a > b));
// An entry that someone edited under its old uid stands beside the original.
const entryName = ({ uid, action, to, edits }) => `${uid} ${action} ${to} ${edits}`;

/** For a decision that has none. It is the same wherever that decision was kept. */
function releasedUid(entry, fingerprint) {
  return `v1.${fingerprint.slice(0, 8)}.${entry.index}.${targetOf(entry)}${entry.spot_check ? "s" : ""}`;
}

/** Nobody disagrees with themselves. Without a name, there is no telling who it was. */
function newest(views) {
  return [...new Map(views.toSorted(byTime).map((view) => [view.by ?? view, view])).values()];
}

/**
 * By row: all entries, the views that stand, the answer that calibrates or whether answers differ, and any skips.
 * `place` gives an entry's row, target, whether it calibrates and any edits, or nothing.
 */
function standing(entries, place) {
  const named = (some) => new Set(some.flatMap((entry) => entry.replaces ?? []));
  const undone = named(entries.filter(({ action }) => action === "undo"));
  const live = entries.filter(({ uid, action }) => action !== "undo" && !undone.has(uid));
  const replaced = named(live);
  const answeredAgain = named(live.filter((entry) => entry.spot_check && isView(entry)));
  const [rows, unplaced] = [new Map(), new Set()];
  for (const entry of live) {
    const [row, target, calibrates, edits = []] = place(entry) ?? [];
    const lost = row === undefined || target === GONE;
    if (lost && isView(entry) && !replaced.has(entry.uid)) unplaced.add(`${entry.dataset} ${entry.index}`);
    if (row === undefined) continue;
    if (!rows.has(row)) rows.set(row, { all: [] });
    rows.get(row).all.push({ ...entry, target, calibrates, edits });
  }
  for (const row of rows.values()) {
    const said = row.all.filter(isView);
    const asked = newest(said.filter(({ uid, spot_check }) => spot_check && !answeredAgain.has(uid)));
    const heads = newest(said.filter(({ uid }) => !replaced.has(uid)));
    const views = heads.length ? heads : asked;
    row.views = views.every(({ target }) => target === GONE) ? [] : views;
    row.disputed = differ(row.views) || row.views.some(({ edits }) => `${edits}` !== `${views[0].edits}`);
    let told = asked.filter(({ calibrates }) => calibrates);
    if (differ(told) && !differ(row.views)) told = told.filter(({ target }) => target === views[0].target);
    row.answer = differ(told) || told[0]?.target === GONE ? undefined : told.at(-1);
    row.contested = !row.answer && differ(asked.filter(({ calibrates }) => calibrates));
    row.skips = row.all.filter(({ action }) => action === "skip");
  }
  return { rows, unplaced: unplaced.size };
}

const differ = (views) => views.some(({ target }) => target !== views[0].target);
