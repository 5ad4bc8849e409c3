// A target with parts as a person changes it. Nothing is decided until they accept what they see.

const EDITORS = {};

class Editor {
  #values; // by part, where they differ from the given ones
  node = el("div", "editor");
  onchange = () => {};
  onaccept = () => {};
  keys = {};
  hints = []; // pairs of keys and what they do

  /** A `blind` one shows nothing of our opinion. */
  constructor(row, edits, blind) {
    Object.assign(this, { row, blind, proposed: blind ? [] : (row.proposed ?? []) });
    this.#values = new Map(edits.map(([part, , after]) => [part, after]));
  }

  static of(row, edits = [], blind = false) {
    const editor = new EDITORS[task](row, edits, blind);
    editor.draw();
    return editor;
  }

  get edits() {
    return byPart([...this.#values].map(([part, after]) => [part, valueAt(this.row, part), after]));
  }

  /** What accepting it means; nothing while it can't be accepted. */
  get choice() {
    return asEdits(this.edits);
  }

  valueOf(part) {
    return this.#values.get(part) ?? valueAt(this.row, part);
  }

  set(part, value) {
    if (isSame(value, valueAt(this.row, part))) this.#values.delete(part);
    else this.#values.set(part, value);
  }

  changed() {
    this.draw();
    this.onchange();
  }

  hintLine(...more) {
    const hint = ([keys, effect]) => el("span", "", ...keys.map((key) => el("kbd", "", key)), ` ${effect}  `);
    return el("p", "keys", ...[...this.hints, ...more].map(hint));
  }
}

/** A view's editors by row. One lasts until what stands on its row changes. */
class Editors {
  #known = new Map();

  of(row, make) {
    const state = JSON.stringify([decisions.of(row), decisions.dispute(row), decisions.answer(row)]);
    if (this.#known.get(row)?.state !== state) this.#known.set(row, { state, editor: make() });
    return this.#known.get(row).editor;
  }
}
