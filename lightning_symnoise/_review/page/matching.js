// Fixes files, and where their decisions fall on this page.
// It has only its own rows to go by, so it accepts less than matching.py does, and never more.

const MOSTLY = 0.9;

/** A file's datasets by digest, and its decisions. Throws a sentence for the user. */
function readFixes(file) {
  if (file?.format !== header.format) throw new Error("It is not a fixes file.");
  if (![1, header.version].includes(file.version)) {
    throw new Error(`It has version ${file.version}, and this page reads up to ${header.version}.`);
  }
  if (!Array.isArray(file.decisions)) throw new Error("It holds no list of decisions.");
  const { dataset = releasedDataset(file), fingerprint, rows, class_names, data = {} } = file;
  const known = [...(file.other_datasets ?? []), { dataset, fingerprint, rows, class_names, data }];
  const datasets = new Map(known.map((one) => [one.dataset, one]));
  const entries = new Map();
  file.decisions.forEach((given, place) => {
    const entry = { dataset, ...given };
    if (!isSound(entry, datasets.get(entry.dataset))) throw new Error(`Decision ${place + 1} does not fit this report.`);
    const edited = entry.action === "relabel" && datasets.get(entry.dataset).data.task;
    if (edited && !areEdits(entry.edits)) throw new Error(`Decision ${place + 1} holds no sound list of edits.`);
    entry.edits = edited ? byPart(entry.edits) : undefined;
    // Of those without a uid, a row's last counts.
    if (entry.uid) entries.set(place, entry);
    else entries.set(`row ${entry.index}`, { ...entry, uid: releasedUid(entry, fingerprint) });
  });
  return { main: dataset, datasets, entries: [...entries.values()] };
}

function areEdits(edits) {
  const isNumber = (value) => typeof value === "number" && Math.abs(value) < 1e38;
  const isEdit = (edit) => Array.isArray(edit) && edit.length === 3 && edit.every(isNumber) && Number.isInteger(edit[0]) && edit[0] >= 0;
  return Array.isArray(edits) && edits.length > 0 && edits.every(isEdit);
}

function isSound({ index, id, label, action, to, uid = "", replaces = [], by = "", time = "" }, dataset) {
  const within = (value, low, stop) => Number.isInteger(value) && value >= low && value < stop;
  const here = dataset?.dataset === header.dataset;
  const row = (here && rowAt.get(index)) || { id, label };
  const classes = here ? (task ? 2 : report.names.length) : Infinity;
  return (
    within(index, 0, dataset?.rows) &&
    within(label, -1, classes) &&
    Array.isArray(replaces) &&
    [id, uid, by, time, ...replaces].every((text) => typeof text === "string") &&
    row.id === id &&
    row.label === label &&
    (action === "relabel" ? within(to, 0, classes) : [...VIEWS, "reopen", "skip", "undo"].includes(action))
  );
}

/** Version 1 names no dataset. It is this one, unless what little it says shows otherwise. */
function releasedDataset({ fingerprint, class_names, data }) {
  const sums = (one) => (one?.inputs?.batch === false ? one.inputs.sums.flat().map((sum) => sum.toPrecision(3)) : undefined);
  const alike = (theirs, ours) => !theirs || !ours || `${theirs}` === `${ours}`;
  const same =
    fingerprint === header.fingerprint &&
    alike(class_names, header.class_names) &&
    alike(data?.table?.digest, header.data.table?.digest) &&
    alike(sums(data), sums(header.data));
  if (same) return header.dataset;
  throw new Error("It was made for other data, or by an earlier version for other rows. with_fixes and symnoise audit --fixes can follow more changes.");
}

const witnesses = ({ data }) =>
  (data.witnesses ?? []).map(([, id, label], place) => ({ id, label, key: data.keys?.[place]?.[0], copied: data.keys?.[place]?.length > 1, target: data.targets?.[place] ?? [] }));

/** From another dataset's class numbers to ours: by name, or else by number. */
function classesOf({ class_names }) {
  if (task) return (number) => number; // as given, or edited
  if (!class_names || !header.class_names) return (number) => (number < report.names.length ? number : GONE);
  const numbers = new Map(report.names.map((name, number) => [name, number]));
  return (number) => (number < 0 ? number : (numbers.get(class_names[number]) ?? GONE));
}

/** Whether another dataset's ids, and its keys, name rows of this one. Nothing if it is other data. */
function relation(theirs) {
  if (theirs.data.task !== task) return undefined;
  const [data, here, classOf] = [theirs.data, header.data, classesOf(theirs)];
  const ours = witnesses(header);
  const paired = (field) => {
    const known = new Map(ours.filter((one) => one[field]).map((one) => [one[field], one]));
    return witnesses(theirs).filter((one) => known.has(one[field])).map((one) => [one, known.get(one[field])]);
  };
  const share = (pairs, test) => pairs.filter(test).length / pairs.length; // NaN of none
  const byId = paired("id");
  const keyed = byId.filter(([one, other]) => one.key && other.key);
  const ids = keyed.some(([one]) => !one.copied) && share(keyed, ([one, other]) => one.key === other.key) >= MOSTLY;
  const lowest = new Map(here.lowest_keys);
  const common = (data.lowest_keys ?? []).filter(([key]) => lowest.has(key));
  const possible = lowest.size * (Math.min(theirs.rows, header.rows) / Math.max(theirs.rows, header.rows));
  const splits = data.split && here.split && data.split !== here.split;
  const keys = ids || common.length > (splits ? 0.5 : 0.05) * possible;

  const labels = ids || !keys ? byId.map(([one, other]) => [one.label, other.label]) : [];
  labels.push(...common.map(([key, label]) => [label, lowest.get(key)]));
  const compared = labels.map(([then, now]) => [classOf(then), now]).filter(([then, now]) => then >= 0 && now >= 0);
  const agreed = share(compared, ([then, now]) => then === now);
  // Without names, a class that was merged may have shifted the numbers of others.
  if (!(agreed >= (theirs.class_names && header.class_names ? MOSTLY : 1))) return undefined;
  if (task && !haveSameTargets(theirs, ids || !keys ? byId : paired("key").filter(([one]) => !one.copied))) return undefined;
  const own = data.ids === "own" && here.ids === "own";
  if (keys) return { ids, keys };

  const comparable = Object.keys(data.checksums ?? {}).some((name) => name in here.checksums) || (data.table && here.table);
  const varied = here.varied_labels && new Set(compared.map(([then]) => then)).size > 1;
  const same = theirs.fingerprint === header.fingerprint || (own && compared.length >= 8);
  const vouched = here.same_as?.includes(theirs.dataset);
  return vouched || (!comparable && !splits && same && (varied || (own && here.varied_ids))) ? { ids: true } : undefined;
}

/** As `check_targets` in targets.py, on pairs of reference rows. Of masks, none is noted. */
function haveSameTargets({ data, class_names }, pairs) {
  if (data.width !== header.data.width && !(class_names && header.class_names)) return false;
  if (!editable) return true;
  const compared = pairs
    .map(([one, other]) => [one.target.flatMap(([part, value]) => renumbered([[part, value, value]], class_names) ?? []), new Map(other.target)])
    .filter(([then, now]) => then.length && now.size);
  // Only some parts are noted, but a row's tags come first.
  const fits = ([then, now]) => then.every(([part, value]) => (now.has(part) ? isSame(now.get(part), value) : task !== "multilabel" || !value));
  const marked = compared.filter(([then]) => then.some(([, value]) => value));
  return compared.length > 0 && [compared, marked].every((some) => some.filter(fits).length >= MOSTLY * some.length);
}

/** A function from another dataset's entry to its row and target here, if the page has that row. */
function finder(theirs) {
  const related = relation(theirs);
  if (!related) return undefined;
  const classOf = classesOf(theirs);
  const keyOf = (row) => report.keys[row.index] ?? [];
  const copyName = ([key, ...copy], label) => (copy.length ? `${key} ${copy} ${label}` : key);
  const byId = new Map(report.rows.map((row) => [row.id, row]));
  const byKey = new Map(report.rows.map((row) => [copyName(keyOf(row), row.label), row]));
  return (entry) => {
    // An id alone is not trusted: when a row is dropped, the next one may take its number.
    const name = related.keys && entry.key && copyName([entry.key, ...(entry.copy ?? [])], classOf(entry.label));
    let row = related.ids ? byId.get(entry.id) : undefined;
    if (name && (!row || copyName(keyOf(row), row.label) !== name)) row = byKey.get(name);
    // It builds on edits that its data already had, which only `asked_edits` in targets.py follows.
    const builds = entry.replaces?.some((uid) => theirs.data.made?.includes(uid));
    if (row && builds && ["keep", "relabel"].includes(entry.action)) return [row.index, GONE, false];
    return row && withEdits([row.index, classOf(targetOf(entry)), entry.spot_check && row.label === classOf(entry.label)], entry, theirs.class_names);
  };
}
