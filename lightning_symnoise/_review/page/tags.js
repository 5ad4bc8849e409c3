// A sample's tags, each of which can be switched on and off.

const FEW_TAGS = 9; // so many all show, each under the same digit in every row

EDITORS.multilabel = class extends Editor {
  verb = "Another tag…";
  question = "Are these tags right, and is none missing?";
  hints = [[["1–9"], "toggle a tag"]];
  keys = Object.fromEntries(Array.from({ length: 9 }, (_, place) => [place + 1, () => this.#toggle(this.#tags[place])]));
  #tags = this.#first();

  #first() {
    const given = this.row.given.filter(([, value]) => value);
    const tags = report.names.length <= FEW_TAGS ? report.names.keys() : [...this.proposed, ...this.edits, ...given].map(([part]) => part);
    return [...new Set(tags)];
  }

  edit() {
    pickClass({}, (tag) => this.#toggle(tag));
  }

  #toggle(tag) {
    if (tag === undefined) return;
    if (valueAt(this.row, tag) === null) return toast(`This row's target leaves ${nameOf(tag)} unknown, so it can't be wrong.`);
    if (!this.#tags.includes(tag)) this.#tags.push(tag);
    this.set(tag, 1 - this.valueOf(tag));
    this.changed();
    this.node.querySelector(`[data-part="${tag}"]`).scrollIntoView({ block: "nearest" });
  }

  draw() {
    const chip = (tag, place) => {
      const [before, after] = [valueAt(this.row, tag), this.valueOf(tag)];
      const [state, sign] = before === null ? ["unknown", "? "] : [["off", ""], ["added", "+ "], ["removed", "− "], ["on", "✓ "]][2 * before + after];
      const node = button(`tag ${state}`, sign + nameOf(tag), place < 9 && `${place + 1}`, () => this.#toggle(tag));
      node.classList.toggle("suspect", this.proposed.some(([part]) => part === tag));
      node.setAttribute("aria-pressed", after === 1);
      node.dataset.part = tag;
      return node;
    };
    const focused = this.node.contains(document.activeElement) && document.activeElement.dataset.part;
    this.node.replaceChildren(el("div", "tags", ...(this.#tags.length ? this.#tags.map(chip) : [el("p", "note", "No tags")])));
    if (focused) this.node.querySelector(`[data-part="${focused}"]`).focus();
  }
};
