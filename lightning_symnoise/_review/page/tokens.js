// A sentence with its tags. A span is selected, and then retagged.

/** The tags of a span that is given one. "B-X" goes on as "I-X", and ends as the scheme does. */
function spanTags(tag, length) {
  const [, prefix, type] = nameOf(tag).match(/^([BSU])([-_].+)$/) ?? [];
  const known = (...letters) => letters.map((letter) => report.names.indexOf(letter + type)).find((number) => number >= 0);
  if (!prefix || length === 1) return Array(length).fill(tag);
  const inside = known("I") ?? tag;
  return [known("B") ?? tag, ...Array(length - 2).fill(inside), known("E", "L") ?? inside];
}

EDITORS.tokens = class extends Editor {
  verb = "Retag the span…";
  question = "Is every tag right?";
  hints = [[["←", "→"], "select"], [["Shift"], "extend"], [["G"], "as given"]];
  keys = {
    arrowleft: (event) => this.#select(this.#head - 1, event.shiftKey),
    arrowright: (event) => this.#select(this.#head + 1, event.shiftKey),
    g: () => this.#retag(this.#span.map((part) => valueAt(this.row, part))),
  };
  #parts = this.row.given.map(([part]) => part);
  #suspect = spansOf(this.row, this.proposed)[0] ?? [];
  #anchor = Math.max(0, this.#parts.indexOf(this.#suspect[0]?.[0]));
  #head = Math.max(0, this.#parts.indexOf(this.#suspect.at(-1)?.[0]));

  get #span() {
    return this.#parts.slice(Math.min(this.#anchor, this.#head), Math.max(this.#anchor, this.#head) + 1);
  }

  edit() {
    pickClass({}, (tag) => this.#retag(spanTags(tag, this.#span.length)));
  }

  #retag(tags) {
    this.#span.forEach((part, place) => this.set(part, tags[place]));
    this.changed();
  }

  #select(place, extend) {
    this.#head = Math.max(0, Math.min(place, this.#parts.length - 1));
    if (!extend) this.#anchor = this.#head;
    this.draw();
  }

  draw() {
    const [span, suspect] = [new Set(this.#span), new Set(this.proposed.map(([part]) => part))];
    const token = ([part, text, continues]) => {
      const node = el("span", continues ? "token continues" : "token", el("bdi", "", text));
      if (part < 0) return node;
      const [before, after] = [valueAt(this.row, part), this.valueOf(part)];
      const tag = el("small", nameOf(after) === "O" && before === after ? "outside" : "", before !== after && el("del", "", nameOf(before)), el(before === after ? "span" : "ins", "", nameOf(after)));
      node.append(tag);
      node.classList.toggle("suspect", suspect.has(part));
      node.setAttribute("role", "option");
      node.setAttribute("aria-selected", span.has(part));
      node.dataset.part = part;
      return Object.assign(node, { onclick: ({ shiftKey }) => this.#select(this.#parts.indexOf(part), shiftKey) });
    };
    const line = Object.assign(el("div", "tokens", ...wordsOf(this.row).map(token)), { dir: "auto" });
    line.setAttribute("role", "listbox");
    line.setAttribute("aria-label", "Tokens");
    const bare = wordsOf(this.row).every(([, text]) => /^[#@]\d+$/.test(text));
    const advice = "No words were found for these tags, so # marks a token's id and @ its position. Pass samples= with one word for each tag, or for each position.";
    this.node.replaceChildren(line, bare ? el("p", "note", advice) : "");
    // In a long text, the selection may lie below what shows.
    requestAnimationFrame(() => {
      const [head, pane] = [line.querySelector(`[data-part="${this.#parts[this.#head]}"]`), line.closest("#detail .body, #question .body")];
      if (!head || !pane) return;
      const [inner, outer] = [head.getBoundingClientRect(), pane.getBoundingClientRect()];
      if (inner.top < outer.top || inner.bottom > outer.bottom) pane.scrollTop += inner.top - outer.top - outer.height / 2;
    });
  }
};
