// The filtered list of suspects. Only the rows in view are in the document.

const FILTERS = ["label", "suggested", "action", "state", "least", "search"];
const SPARE_ROWS = 4;

class Suspects {
  #all = report.suspects.map((index) => rowAt.get(index));
  #shown = [];
  #place = 0;
  #lines = new Map();
  // Rows need more height when there is text to read in them.
  #height = this.#all.some((row) => row.text || row.fields?.length) ? 96 : 72;

  keys = {
    a: () => this.#decide(proposal),
    r: () => this.#decide(() => KEEP),
    d: () => this.#decide(() => DROP),
    l: () => this.#relabel(),
    x: () => this.#reopen(),
    j: () => this.#go(this.#place + 1),
    k: () => this.#go(this.#place - 1),
    arrowdown: () => this.keys.j(),
    arrowup: () => this.keys.k(),
  };

  constructor() {
    for (const digit of digitNames ? report.names : [1, 2, 3, 4, 5]) {
      this.keys[digit] = () => this.#decide((row) => keyed(row, digit));
    }
    this.#offer("label", "Any label", (number) => `Label: ${nameOf(number)}`);
    this.#offer("suggested", "Any suggestion", (number) => `Suggested: ${nameOf(number)}`);
    this.#offer("action", "Any action", (action) => `Proposed: ${action}`);
    for (const id of FILTERS) $(id).oninput = () => this.#restart();
    $("clear").onclick = () => this.filter({});
    for (const node of document.querySelectorAll("[data-settle]")) {
      node.onclick = () => this.#settle(node.dataset.settle);
    }
    $("list").onscroll = () => this.#drawLines();
    new ResizeObserver(() => this.#drawLines()).observe($("list"));
  }

  get #row() {
    return this.#shown[this.#place];
  }

  /** Set some filters, clear the others, and go to the first open row that they leave. */
  filter(values) {
    for (const id of FILTERS) $(id).value = values[id] ?? "";
    this.#restart();
  }

  #restart() {
    this.#shown = this.#matching();
    this.#place = Math.max(0, this.#shown.findIndex((row) => !decisions.of(row)));
    this.draw();
    $("list").scrollTop = this.#place * this.#height;
  }

  show(index) {
    const place = this.#shown.findIndex((row) => row.index === index);
    if (place >= 0) this.#go(place);
  }

  draw() {
    this.#shown = this.#matching();
    this.#place = Math.max(0, Math.min(this.#place, this.#shown.length - 1));
    const open = this.#open().length;
    $("shown").textContent = `${count(this.#shown.length)} shown, ${count(open)} open`;
    for (const node of document.querySelectorAll("[data-settle]")) node.disabled = !open;
    $("clear").disabled = FILTERS.every((id) => !$(id).value);
    $("suspects").classList.toggle("none", !this.#shown.length);
    $("suspects").classList.toggle("bare", !this.#all.length);
    $("rows").style.height = `${this.#shown.length * this.#height}px`;
    this.#lines.clear();
    $("rows").replaceChildren();
    this.#go(this.#place, false);
  }

  #offer(id, any, words) {
    const counts = new Map();
    for (const row of this.#all) counts.set(row[id], (counts.get(row[id]) ?? 0) + 1);
    const options = [...counts].map(([value, rows]) => new Option(`${words(value)} (${count(rows)})`, value));
    options.sort((a, b) => a.text.localeCompare(b.text, "en", { numeric: true }));
    $(id).replaceChildren(new Option(any, ""), ...options);
  }

  #matching() {
    const [label, suggested, action, state, least, search] = FILTERS.map((id) => $(id).value);
    const typed = search.trim().toLowerCase();
    const words = (row) =>
      (row.words ??= [row.id, row.text, ...(row.fields ?? []).map((cell) => cell[1])].join("\n").toLowerCase());
    return this.#all.filter(
      (row) =>
        (!label || row.label === +label) &&
        (!suggested || row.suggested === +suggested) &&
        (!action || row.action === action) &&
        (!state || (state === "decided") === Boolean(decisions.of(row))) &&
        row.score >= +least &&
        (!typed || words(row).includes(typed)),
    );
  }

  #open() {
    return this.#shown.filter((row) => !decisions.of(row));
  }

  #decide(choiceFor) {
    const row = this.#row;
    if (!row || !choiceFor(row)) return;
    decisions.decide([row], choiceFor);
    // Under the filter "open" the row has left the list, and the next one is in its place.
    this.#go(this.#place + (this.#row === row));
  }

  #relabel() {
    if (!this.#row) return;
    const first = this.#row.top.map(([number]) => number);
    pickClass({ first, without: this.#row.label }, (to) => this.#decide((row) => asClass(row, to)));
  }

  #reopen() {
    if (this.#row && decisions.of(this.#row) && !decisions.reopen(this.#row)) {
      toast("This decision came with the report. You can change it, but not remove it.");
    }
  }

  /** Only open rows, so that a group never overrules what was decided one by one. */
  #settle(how) {
    const settle = (choiceFor) => {
      const rows = this.#open().filter(choiceFor);
      decisions.decide(rows, choiceFor);
      toast(`Settled ${counted(rows.length, "open row")}. U takes it back.`);
    };
    if (how === "relabel") pickClass({}, (to) => settle((row) => asClass(row, to)));
    else settle({ accept: proposal, reject: () => KEEP, drop: () => DROP }[how]);
  }

  #go(place, scroll = true) {
    this.#place = Math.max(0, Math.min(place, this.#shown.length - 1));
    if (scroll) {
      const [list, top] = [$("list"), this.#place * this.#height];
      const ahead = Math.min(2 * this.#height, list.clientHeight); // the next row stays in view
      list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + ahead - list.clientHeight));
    }
    this.#drawLines();
    for (const [at, line] of this.#lines) line.setAttribute("aria-selected", at === this.#place);
    $("detail").replaceChildren(...(this.#row ? this.#detail(this.#row) : []));
  }

  #drawLines() {
    const { scrollTop, clientHeight } = $("list");
    const first = Math.max(0, Math.floor(scrollTop / this.#height) - SPARE_ROWS);
    const stop = Math.ceil((scrollTop + clientHeight) / this.#height) + SPARE_ROWS;
    for (const [place, line] of this.#lines) {
      if (place >= first && place < stop) continue;
      line.remove();
      this.#lines.delete(place);
    }
    for (let place = first; place < Math.min(stop, this.#shown.length); place++) {
      if (!this.#lines.has(place)) this.#lines.set(place, $("rows").appendChild(this.#line(place)));
    }
  }

  #line(place) {
    const row = this.#shown[place];
    const gist = row.text ?? row.fields?.map(([name, value]) => `${name}: ${value}`).join(" · ");
    const title = el("div", "title", change(row), el("span", "id", `id ${row.id}`));
    const about = el("div", "about", title, gist && el("p", "gist", gist));
    const line = el("div", "row", thumbnail(row), about, smallChart(row), score(row), status(row));
    line.classList.toggle("decided", Boolean(decisions.of(row)));
    line.setAttribute("role", "option");
    line.setAttribute("aria-selected", place === this.#place);
    line.dataset.index = row.index;
    Object.assign(line.style, { top: `${place * this.#height}px`, height: `${this.#height}px` });
    line.onclick = () => this.#go(place, false);
    return line;
  }

  #detail(row) {
    const offer = proposal(row);
    const accept = offer ? `Accept: ${offer === DROP ? "drop" : nameOf(offer.to)}` : "Accept";
    const choices = [
      button("primary", accept, "A", offer && this.keys.a),
      button("", `Reject: keep ${nameOf(row.label)}`, "R", this.keys.r),
      button("", "Relabel…", "L", this.keys.l),
      button("", "Drop", "D", this.keys.d),
    ];
    const choose = (to) => this.#decide(() => asClass(row, to));
    const digits = digitNames ? [...report.names].sort() : ["1", "5"];
    const key = (name) => el("kbd", "", name);
    return [
      el("div", "heading", change(row), status(row)),
      el("p", "id", "score ", score(row), ` · id ${row.id}`),
      el("div", "body", sample(row), evidence(row, choose)),
      el("div", "choices", ...choices),
      el("p", "keys", key("↑"), key("↓"), " move  ", key(digits[0]), "–", key(digits.at(-1)), " take that class  ", key("X"), " reopen"),
    ];
  }
}
