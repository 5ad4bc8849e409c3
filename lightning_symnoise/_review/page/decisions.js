// A person's decisions, each an entry of the fixes file: kept, undone, stored and read back.

function checkedEntries(entries) {
  const within = (value, low, stop) => Number.isInteger(value) && value >= low && value < stop;
  if (!Array.isArray(entries)) throw new Error("It holds no list of decisions.");
  entries.forEach((entry, place) => {
    const { index, id, label, action, to } = entry ?? {};
    const row = rowAt.get(index) ?? { id, label };
    const sound =
      within(index, 0, header.rows) &&
      typeof id === "string" &&
      within(label, -1, report.names.length) &&
      row.id === id &&
      row.label === label &&
      (action === "relabel" ? within(to, 0, report.names.length) : ["keep", "drop"].includes(action));
    if (!sound) throw new Error(`Decision ${place + 1} does not fit this report.`);
  });
  return entries;
}

class Decisions extends EventTarget {
  #key = `lightning-symnoise/1/${header.fingerprint}`;
  #given = new Map(report.decisions.map((entry) => [entry.index, entry]));
  #made = new Map(); // in this browser; they outrank those that came with the report
  #steps = [];
  stored = true;

  constructor() {
    super();
    this.#load();
    addEventListener("storage", ({ key }) => {
      if (key !== this.#key) return;
      this.#load(); // another tab has decided something
      this.dispatchEvent(new Event("change"));
    });
  }

  of(row) {
    return this.#made.get(row.index) ?? this.#given.get(row.index);
  }

  get size() {
    return this.#made.size + report.decisions.filter(({ index }) => !this.#made.has(index)).length;
  }

  get undoable() {
    return this.#steps.length > 0;
  }

  /** One step to undo. A row of the spot check stays one when its answer is changed. */
  decide(rows, choiceFor, spotCheck = false) {
    const entries = rows.map((row) => {
      const entry = { index: row.index, id: row.id, label: row.label, ...choiceFor(row) };
      return spotCheck || this.of(row)?.spot_check ? { ...entry, spot_check: true } : entry;
    });
    this.#step(entries.map((entry) => [entry.index, entry]));
  }

  /** False if there is nothing to take back: the report's own decisions can only be changed. */
  reopen(row) {
    if (!this.#made.has(row.index)) return false;
    this.#step([[row.index, undefined]]);
    return true;
  }

  /** Take back all that was decided in this browser, and return how much that was. */
  forget() {
    const changes = [...this.#made.keys()].map((index) => [index, undefined]);
    this.#step(changes);
    return changes.length;
  }

  /** The positions of the rows that changed back. */
  undo() {
    const before = this.#steps.pop() ?? [];
    this.#set(before);
    return before.map(([index]) => index);
  }

  toFile() {
    const entries = [...new Map([...this.#given, ...this.#made]).values()];
    const lines = entries.sort((a, b) => a.index - b.index).map((entry) => `\n${JSON.stringify(entry)}`);
    return `${report.header.slice(0, -1)}, "decisions": [${lines.join(",")}\n]}\n`;
  }

  /** Take all of a file's decisions, or throw and take none. */
  addFile(text) {
    const file = JSON.parse(text);
    if (file?.format !== header.format) throw new Error("It is not a fixes file.");
    if (file.version !== header.version) {
      throw new Error(`It has version ${file.version}, and this page reads ${header.version}.`);
    }
    if (file.fingerprint !== header.fingerprint) {
      throw new Error("It was made for other data, other labels or another order of rows.");
    }
    const entries = new Map(checkedEntries(file.decisions).map((entry) => [entry.index, entry]));
    this.#step([...entries]);
    return entries.size;
  }

  #step(changes) {
    if (!changes.length) return;
    this.#steps.push(changes.map(([index]) => [index, this.#made.get(index)]));
    this.#set(changes);
  }

  #set(changes) {
    for (const [index, entry] of changes) {
      if (entry) this.#made.set(index, entry);
      else this.#made.delete(index);
    }
    try {
      localStorage.setItem(this.#key, JSON.stringify([...this.#made.values()]));
      this.stored = true;
    } catch {
      this.stored = false;
    }
    this.dispatchEvent(new Event("change"));
  }

  #load() {
    try {
      const entries = checkedEntries(JSON.parse(localStorage.getItem(this.#key) ?? "[]"));
      this.#made = new Map(entries.map((entry) => [entry.index, entry]));
    } catch {
      this.stored = false;
    }
  }
}

const decisions = new Decisions();
