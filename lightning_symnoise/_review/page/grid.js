// A screen of suspects with one label and one suggestion: mark the exceptions, and settle them all.

const TIME_TO_LOOK = 600; // milliseconds before a new screen can be settled

class Grid {
  stage = $("tiles");
  #screen = [];
  #columns = 1;
  #marks = new Map(); // "keep" or "open"; a row without a mark takes our suggestion
  #passed = new Map(); // from a row that has been shown to the screen that it was on
  #turned = -Infinity;

  keys = {
    a: () => this.#settle(),
    i: () => this.#invert(),
    s: () => this.#turn(),
    "?": () => document.activeElement.closest(".tile")?.querySelector(".unsure").click(),
    arrowleft: () => this.#move(-1),
    arrowright: () => this.#move(1),
    arrowup: () => this.#move(-this.#columns),
    arrowdown: () => this.#move(this.#columns),
  };

  constructor() {
    $("pair").oninput = () => this.draw();
    new ResizeObserver(() => $("grid").hidden || this.draw()).observe($("tiles"));
  }

  /** It starts on the pair that the list is filtered by, if any. */
  enter() {
    this.#passed.clear();
    this.#offer(`${$("label").value} ${$("suggested").value}`);
    this.draw();
  }

  show(index) {
    const row = rowAt.get(index);
    if (!row) return;
    for (const other of this.#passed.get(row) ?? []) this.#passed.delete(other);
    this.#offer(pairOf(row));
    this.draw();
  }

  draw() {
    const waiting = this.#offer($("pair").value).filter((row) => pairOf(row) === $("pair").value);
    const [first] = waiting;
    $("grid-question").replaceChildren(...(first ? this.#question(first) : this.#end()));
    $("grid-examples").replaceChildren((first && examples(first)) || "");
    $("grid-examples").hidden = !Object.keys(report.examples).length;
    this.#screen = waiting.slice(0, this.#layOut(first));
    $("tiles").replaceChildren(...this.#screen.map((row) => this.#tile(row)));
    this.#drawChoices();
  }

  /** List the pairs that have rows waiting, choose one if it is among them, and return the rows. */
  #offer(wanted) {
    const rows = visibleSuspects().filter((row) => isOpen(row) && !this.#passed.has(row));
    const pairs = commonPairs(rows);
    const chosen = [wanted, $("pair").value, pairs[0]?.key].find((one) => pairs.some(({ key }) => key === one));
    const option = ({ key, label, suggested, size }) =>
      new Option(`${nameOf(label)} → ${nameOf(suggested)} (${count(size)})`, key, false, key === chosen);
    $("pair").replaceChildren(...pairs.map(option));
    $("pair").hidden = !pairs.length;
    return rows;
  }

  /** As many tiles as fit without scrolling, so that none is settled unseen. */
  #layOut(row) {
    const { clientWidth, clientHeight, style } = $("tiles");
    const [width, height] = row?.image ? (clientWidth < 500 ? [104, 112] : [132, 140]) : [280, 120];
    const lines = Math.max(1, Math.floor(clientHeight / height));
    this.#columns = Math.max(1, Math.floor(clientWidth / width));
    style.gridTemplate = `repeat(${lines}, minmax(0, 1fr)) / repeat(${this.#columns}, minmax(0, 1fr))`;
    return lines * this.#columns;
  }

  #question(row) {
    return ["These become ", named(row, row.suggested), ". Click those that really are ", named(row, row.label), ", and ? to leave one open."];
  }

  #end() {
    const left = visibleSuspects().filter((row) => isOpen(row) && this.#passed.has(row)).length;
    if (!left) return ["No open row is left for the grid."];
    return ["That was the last screen. ", button("", `Back to ${counted(left, "open row")}`, "", () => this.enter())];
  }

  #tile(row) {
    const caption = el("span", "caption");
    const [face, unsure] = [el("button", "face", glimpse(row), caption), el("button", "unsure", "?")];
    const tile = el("div", "tile", face, unsure);
    const paint = () => {
      const mark = this.#marks.get(row);
      const words = { keep: `Keep ${briefly(row.label, "label")}`, open: "Leave open" }[mark];
      caption.textContent = words ?? `→ ${briefly(row.suggested, "suggestion")}`;
      Object.assign(tile.dataset, { index: row.index, mark: mark ?? "" });
    };
    const toggle = (mark) => () => {
      this.#marks.set(row, this.#marks.get(row) === mark ? undefined : mark);
      paint();
      this.#drawChoices();
    };
    Object.assign(face, { onclick: toggle("keep"), title: `id ${row.id}, score ${row.score.toFixed(2)}\n${gistOf(row) ?? ""}`.trim() });
    Object.assign(unsure, { onclick: toggle("open"), title: "Leave it open" });
    paint();
    return tile;
  }

  #drawChoices() {
    const marks = countBy(this.#screen, (row) => this.#marks.get(row));
    const [changed, kept] = [marks.get(undefined) ?? 0, marks.get("keep") ?? 0];
    const any = this.#screen.length > 0;
    $("grid-choices").replaceChildren(
      button("primary", `Relabel ${changed}, keep ${kept}`, "A", changed + kept ? this.keys.a : null),
      button("", "Invert", "I", any ? this.keys.i : null),
      button("", "Skip", "S", any ? this.keys.s : null),
    );
  }

  #move(step) {
    const faces = [...$("tiles").querySelectorAll(".face")];
    const place = faces.indexOf(document.activeElement);
    faces[place < 0 ? 0 : place + step]?.focus();
  }

  #invert() {
    for (const row of this.#screen) {
      const mark = this.#marks.get(row);
      if (mark !== "open") this.#marks.set(row, mark ? undefined : "keep");
    }
    this.draw();
  }

  #turn() {
    for (const row of this.#screen) this.#passed.set(row, this.#screen);
    this.#turned = performance.now();
    this.draw();
  }

  #settle() {
    if (performance.now() - this.#turned < TIME_TO_LOOK) return;
    const rows = this.#screen.filter((row) => this.#marks.get(row) !== "open");
    if (!rows.length) return;
    this.#turn();
    decisions.decide(rows, (row) => (this.#marks.get(row) ? KEEP : asClass(row, row.suggested)));
    toast(`Settled ${counted(rows.length, "row")}. U takes it back.`);
  }
}
