// The spot check: one row at a time, with nothing of our opinion until it is answered.

class SpotCheck {
  #rows = report.spot.map((index) => rowAt.get(index));
  #skipped = new Set();
  #row;

  // R keeps the label here too, so that the hand need not learn a second set of keys.
  keys = {
    r: () => this.#answer(KEEP),
    l: () => this.#relabel(),
    d: () => this.#answer(DROP),
    s: () => this.#skip(),
  };

  show(index) {
    this.#skipped.delete(rowAt.get(index));
    this.draw();
  }

  draw() {
    // A row that was settled in the list is asked again: leaving it out would bias the rate.
    const answered = this.#rows.filter((row) => decisions.of(row)?.spot_check);
    this.#row = this.#rows.find((row) => !answered.includes(row) && !this.#skipped.has(row));
    const wrong = answered.filter((row) => decisions.of(row).action !== "keep").length;
    Object.assign($("spot-progress"), { max: this.#rows.length || 1, value: answered.length });
    $("spot-count").textContent = `${answered.length} of ${this.#rows.length} answered, ${wrong} wrong`;
    $("question").dataset.index = this.#row?.index ?? "";
    $("question").replaceChildren(...(this.#row ? this.#question(this.#row) : this.#end()));
    $("answer").replaceChildren(...(answered.length ? this.#revealed(answered.at(-1)) : []));
  }

  #answer(choice) {
    if (this.#row) decisions.decide([this.#row], () => choice, true);
  }

  #relabel() {
    const row = this.#row;
    if (row) pickClass({ without: row.label }, (to) => this.#answer(asClass(row, to)));
  }

  #skip() {
    if (this.#row) this.#skipped.add(this.#row);
    this.draw();
  }

  #question(row) {
    const choices = [
      button("primary", "Right", "R", this.keys.r),
      button("", "Another class…", "L", this.keys.l),
      button("", "Wrong, and no class fits", "D", this.keys.d),
      button("", "Can't tell: skip", "S", this.keys.s),
    ];
    return [
      el("div", "heading", el("p", "change", "Is ", named(row, row.label), " the right label?")),
      el("p", "id", `id ${row.id}`),
      el("div", "body", sample(row)),
      el("div", "choices", ...choices),
    ];
  }

  #end() {
    if (!this.#rows.length) return [el("p", "note", "No row is left to check.")];
    const again = () => {
      this.#skipped.clear();
      this.draw();
    };
    const choices = [
      button("primary", "Download fixes", "", () => $("download").click()),
      this.#skipped.size > 0 && button("", `Back to ${counted(this.#skipped.size, "skipped row")}`, "", again),
    ];
    return [
      el("div", "heading", el("p", "change", "That was the last row.")),
      el("div", "body", el("p", "", "Download the fixes, and recalibrate with this:"), document.querySelector("footer pre").cloneNode(true)),
      el("div", "choices", ...choices),
    ];
  }

  #revealed(row) {
    return [
      el("h2", "", "Your last answer, and our opinion"),
      el("div", "heading", change(row), status(row)),
      el("p", "id", "score ", score(row), ` · id ${row.id}`),
      el("div", "body", sample(row), evidence(row)),
    ];
  }
}
