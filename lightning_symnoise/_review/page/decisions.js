// The record of decisions: the report's, and what this browser has added. Entries are never changed.

const STORE = "lightning-symnoise/2/";
const RELEASED_STORE = `lightning-symnoise/1/${header.fingerprint}`;
const REVIEWER = "lightning-symnoise/reviewer";
const BROWSER = "lightning-symnoise/browser";

const randomText = () => crypto.getRandomValues(new Uint32Array(1))[0].toString(36);

class Decisions extends EventTarget {
  #given = new Map(report.decisions.map((entry) => [entryName(entry), entry]));
  #local = new Map();
  #kept = []; // what the storage holds of #given: another page on this data may lack it
  #datasets = new Map(report.datasets.map((one) => [one.dataset, one]));
  #finders = new Map();
  #sources = new Set(); // the keys of the storage that #local came from
  #released = [];
  #standing;
  #steps = [];
  #reviewer = "";
  #browser = `p${randomText()}.`; // how the uids of decisions made in this browser begin
  stored = true;

  constructor() {
    super();
    succeeds(() => (this.#reviewer = localStorage.getItem(REVIEWER) ?? ""));
    succeeds(() => localStorage.setItem(BROWSER, (this.#browser = localStorage.getItem(BROWSER) ?? this.#browser)));
    this.#load();
    this.#settle();
    addEventListener("storage", ({ key }) => {
      if (key !== null && !key.startsWith("lightning-symnoise/")) return;
      this.#load(); // another tab has decided something
      this.#settle();
    });
  }

  of(row) {
    const { views = [], disputed } = this.#on(row);
    return views.length && !disputed ? shown(views.at(-1), row) : undefined;
  }

  dispute(row) {
    const { views, disputed } = this.#on(row);
    return disputed ? views.map((view) => shown(view, row)) : [];
  }

  answer(row) {
    const { answer } = this.#on(row);
    return answer && shown(answer, row);
  }

  contested(row) {
    return Boolean(this.#on(row).contested);
  }

  skipped(row) {
    return this.#on(row).skips?.length > 0 && !this.answer(row);
  }

  get lastAnswered() {
    const answered = [...this.#standing.rows].filter(([index, { answer }]) => answer && rowAt.has(index));
    return answered.sort(([, a], [, b]) => byTime(a.answer, b.answer)).at(-1)?.[0];
  }

  get size() {
    return [...this.#standing.rows.values()].filter(({ views }) => views.length).length;
  }

  get unapplied() {
    return this.#standing.unplaced;
  }

  get local() {
    return this.#local.size;
  }

  get unclaimed() {
    return this.#released.length;
  }

  get undoable() {
    return this.#steps.length > 0;
  }

  get reviewer() {
    return this.#reviewer;
  }

  set reviewer(name) {
    this.#reviewer = name.trim();
    succeeds(() => localStorage.setItem(REVIEWER, this.#reviewer));
  }

  /** An answer is given blind, so it replaces only what the same person said. Without a name, the browser tells. */
  decide(rows, choiceFor, spotCheck = false) {
    const own = ({ by, uid }) => !spotCheck || (by ? by === this.#reviewer : uid.startsWith(this.#browser));
    const flag = spotCheck ? { spot_check: true } : {};
    this.#step(rows.map((row) => this.#entry(row, { ...choiceFor(row), ...flag }, this.#on(row).all?.filter(own))));
  }

  reopen(row) {
    const { all, views = [] } = this.#on(row);
    if (views.every(({ spot_check }) => spot_check)) return false;
    this.#step([this.#entry(row, { action: "reopen" }, all)]);
    return true;
  }

  skip(row) {
    this.#step([this.#entry(row, { action: "skip", spot_check: true })]);
  }

  unskip(rows) {
    this.#add(rows.filter((row) => this.skipped(row)).map((row) => this.#entry(row, { action: "undo" }, this.#on(row).skips)));
  }

  /** The positions of the rows that changed back. What another tab has decided since stays. */
  undo() {
    return this.#steps.pop()?.() ?? [];
  }

  /** Remove from this browser all that the report does not hold. */
  forget() {
    this.#load();
    const [entries, kept] = [[...this.#local.values()], this.#kept];
    const rows = new Set(entries.filter(isView).map(({ dataset, index }) => `${dataset} ${index}`));
    this.#steps.push(() => this.#add([...kept, ...entries]));
    this.stored = succeeds(() => this.#sources.forEach((key) => localStorage.removeItem(key)));
    this.#local.clear();
    this.#settle();
    return rows.size;
  }

  claim() {
    this.#add(this.#released);
  }

  toFile() {
    this.#load();
    return this.#file([...this.#given.values(), ...this.#local.values()]);
  }

  /** Add all of a file's decisions, or throw and add none. */
  addFile(text) {
    const file = readFixes(JSON.parse(text));
    if (!this.#takes(file)) {
      const [theirs, ours] = [file.datasets.get(file.main).data.split, header.data.split];
      throw new Error(
        theirs && ours && theirs !== ours
          ? `It is for a ${theirs} set, and this page is of a ${ours} set.`
          : "It was made for other data, as far as this page can tell. with_fixes and symnoise audit --fixes compare all rows.",
      );
    }
    this.#load();
    const fresh = file.entries.filter((entry) => ![this.#given, this.#local].some((one) => one.has(entryName(entry))));
    if (fresh.length) this.#steps.push(() => this.#remove(fresh));
    this.#add(fresh);
    const places = fresh.filter(isView).map((entry) => this.#place(entry) ?? [undefined, GONE, entry]);
    const rows = new Set(places.filter(([, target]) => target !== GONE).map(([row]) => row));
    return {
      added: rows.size,
      disputed: [...rows].filter((row) => this.#standing.rows.get(row)?.disputed).length,
      unapplied: places.filter(([, target]) => target === GONE).length,
    };
  }

  #on(row) {
    return this.#standing.rows.get(row.index) ?? {};
  }

  #entry(row, choice, replaced = []) {
    const [key, ...copy] = report.keys[row.index] ?? [];
    const uid = this.#browser + randomText() + randomText();
    const replaces = replaced.filter(({ action }) => action !== "skip" || choice.action === "undo").map((one) => one.uid);
    const filled = (value) => (value?.length ? value : undefined);
    const signed = { uid, time: new Date().toISOString(), by: filled(this.#reviewer), replaces: filled(replaces) };
    return { index: row.index, id: row.id, label: row.label, ...choice, ...signed, key, copy: filled(copy), dataset: header.dataset };
  }

  #step(entries) {
    if (!entries.length) return;
    this.#steps.push(() => this.#add(entries.map((entry) => this.#entry(entry, { action: "undo" }, [entry]))));
    this.#add(entries);
  }

  #add(entries) {
    this.#load(); // so that nothing of another tab's is written over
    this.#hold([...this.#kept, ...this.#local.values(), ...entries]);
    this.#released = this.#released.filter((entry) => !this.#local.has(entryName(entry)));
    this.#save();
    this.#settle();
    return entries.map((entry) => this.#place(entry)?.[0]);
  }

  /** Only for an import. An undo entry would take a colleague's decision back in their file too. */
  #remove(entries) {
    this.#load();
    for (const entry of entries) this.#local.delete(entryName(entry));
    this.#save();
    this.#settle();
    return [...new Set(entries.filter(isView).map((entry) => this.#place(entry)?.[0]))].filter((row) => row !== undefined);
  }

  #settle() {
    this.#standing = standing([...this.#given.values(), ...this.#local.values()], (entry) => this.#place(entry));
    this.dispatchEvent(new Event("change"));
  }

  #place(entry) {
    if (entry.dataset === header.dataset) return withEdits([entry.index, targetOf(entry), entry.spot_check], entry);
    const known = this.#given.has(entryName(entry));
    return known ? report.placed[entry.uid] : this.#finder(this.#datasets.get(entry.dataset))?.(entry);
  }

  #finder(dataset) {
    if (!this.#finders.has(dataset.dataset)) this.#finders.set(dataset.dataset, finder(dataset));
    return this.#finders.get(dataset.dataset);
  }

  /** Whether a file is for some version of this data. If so, its datasets become known. */
  #takes({ datasets }) {
    const placed = new Set(report.decisions.filter(({ uid }) => report.placed[uid]).map(({ dataset }) => dataset));
    const fits = (one) => one.dataset === header.dataset || placed.has(one.dataset) || this.#finder(one);
    if (![...datasets.values()].some(fits)) return false;
    for (const [digest, one] of datasets) if (!this.#datasets.has(digest)) this.#datasets.set(digest, one);
    return true;
  }

  #file(entries) {
    const used = new Set(entries.map(({ dataset }) => dataset));
    const others = [...this.#datasets.values()].filter(({ dataset }) => used.has(dataset) && dataset !== header.dataset);
    const line = (entry) => `\n${JSON.stringify({ ...entry, dataset: entry.dataset === header.dataset ? undefined : entry.dataset })}`;
    return `${report.header.slice(0, -1)}, "other_datasets": ${JSON.stringify(others)}, "decisions": [${entries.toSorted(byTime).map(line)}\n]}\n`;
  }

  #save() {
    this.#sources.add(STORE + header.dataset);
    const write = (more) => localStorage.setItem(STORE + header.dataset, this.#file([...more, ...this.#local.values()]));
    // Where room is short, what the report also holds gives way.
    this.stored = succeeds(() => write(this.#kept)) || succeeds(() => write([]));
  }

  #hold(entries) {
    const named = [...new Map(entries.map((entry) => [entryName(entry), entry]))];
    this.#local = new Map(named.filter(([name]) => !this.#given.has(name)));
    this.#kept = named.filter(([name]) => this.#given.has(name)).map(([, entry]) => entry);
  }

  /** Also what was decided on an earlier version of the data, and never downloaded. */
  #load() {
    const found = this.stored ? [] : [...this.#local.values()];
    try {
      for (const key of Object.keys(localStorage).filter((one) => one.startsWith(STORE))) {
        found.push(...this.#read(key, (file) => (this.#takes((file = readFixes(file))) ? file.entries : [])));
      }
      const released = this.#read(RELEASED_STORE, (list) => this.#ofRelease(list));
      const had = new Set([...this.#given.keys(), ...found.map(entryName)]);
      this.#released = released.filter((entry) => !had.has(entryName(entry)));
      if (areOurs(released)) found.push(...this.#released.splice(0));
      else if (this.#released.length) this.#sources.delete(RELEASED_STORE);
    } catch {
      found.push(...this.#local.values());
      this.stored = false;
    }
    this.#hold(found);
  }

  #read(key, entriesOf) {
    const text = localStorage.getItem(key);
    try {
      const entries = entriesOf(JSON.parse(text));
      if (entries.length) this.#sources.add(key);
      return entries;
    } catch {
      return []; // there is none, or it is another report's to read
    }
  }

  /** The released page kept a bare list, which outranked the decisions of its report. */
  #ofRelease(decisions) {
    return readFixes({ ...header, decisions }).entries.map((entry) => {
      const older = report.decisions.filter(({ index, uid, time }) => !time && index === entry.index && uid !== entry.uid);
      return older.length ? { ...entry, replaces: older.map(({ uid }) => uid) } : entry;
    });
  }
}

/** The storage can be full or switched off. */
function succeeds(act) {
  try {
    act();
    return true;
  } catch {
    return false;
  }
}

/** The released page knew data by ids and labels alone. Another dataset has other suspects. */
function areOurs(entries) {
  const [suspects, spot] = [new Set(report.suspects), new Set(report.spot)];
  const listed = entries.filter(({ index, spot_check }) => (spot_check ? spot : suspects).has(index));
  return header.data.varied_labels || listed.length >= MOSTLY * entries.length;
}

/** A view in terms of the row's present label. */
function shown({ target, edits, by, time, spot_check }, row) {
  const choice = target === -1 ? { action: "drop" } : target === row.label ? { action: "keep" } : { action: "relabel", to: target };
  return { ...choice, ...(edits.length ? { edits } : {}), by, time, spot_check };
}

const decisions = new Decisions();
