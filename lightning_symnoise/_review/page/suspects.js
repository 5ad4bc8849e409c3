// The list of suspects, and the row under the cursor. Only the rows in view are in the document.

const SPARE_ROWS = 4;

class Suspects {
  stage = $("detail");
  #shown = [];
  #place = 0;
  #lines = new Map();
  #editors = new Editors();
  #long = !task && report.rows.some((row) => nameOf(row.label).length + nameOf(row.suggested).length > 36);
  // Rows need more height when there is text to read in them.
  #height = 72 + (task ? 12 : 32) * report.rows.some(gistOf) + 40 * this.#long;

  keys = {
    a: () => this.#decide((row) => (task ? this.#accepted(row) : proposal(row))),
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
    for (const digit of task ? [] : digitNames ? report.names : [1, 2, 3, 4, 5]) {
      this.keys[digit] = () => this.#decide((row) => keyed(row, digit));
    }
    offerChoices();
    for (const id of FILTERS) $(id).oninput = () => this.#restart();
    $("clear").onclick = () => this.filter({});
    for (const node of document.querySelectorAll("[data-settle]")) {
      node.onclick = () => this.#settle(node.dataset.settle);
    }
    $("suspects").classList.toggle("long", this.#long);
    $("list").onscroll = () => this.#drawLines();
    new ResizeObserver(() => this.#drawLines()).observe($("list"));
  }

  get #row() {
    return this.#shown[this.#place];
  }

  /** It starts from what stands on the row, or else from what we propose. */
  get editor() {
    const row = this.#row;
    if (!task || !row) return undefined;
    return this.#editors.of(row, () => Editor.of(row, (decisions.of(row) ?? proposal(row))?.edits));
  }

  /** An estimate is no label, so where nothing has been typed only a drop can be accepted. */
  #accepted(row) {
    const { choice } = this.editor;
    return choice === KEEP && ["pixels", "regression"].includes(task) ? proposal(row) : choice;
  }

  /** Set some filters, clear the others, and go to the first open row that they leave. */
  filter(values) {
    for (const id of FILTERS) $(id).value = values[id] ?? "";
    this.#restart();
  }

  enter() {
    this.draw();
    this.#go(this.#row && this.#waits(this.#row) ? this.#place : (this.#waiting(this.#place) ?? this.#place));
  }

  #restart() {
    this.draw();
    this.#go(this.#waiting(0) ?? 0);
    $("list").scrollTop = this.#place * this.#height;
  }

  show(index) {
    const place = this.#shown.findIndex((row) => row.index === index);
    if (place >= 0) this.#go(place);
  }

  draw() {
    const row = this.#row;
    this.#shown = filtered();
    const open = this.#shown.filter(isOpen).length;
    $("shown").textContent = `${count(this.#shown.length)} shown, ${count(open)} open`;
    for (const node of document.querySelectorAll("[data-settle]")) node.disabled = !open;
    $("suspects").classList.toggle("none", !this.#shown.length);
    $("suspects").classList.toggle("bare", !listedRows().length && !issues.length);
    const issue = $("issue").value;
    Object.assign($("issue-note"), { hidden: !issue, textContent: issue && issueNote(issue) });
    for (const node of document.querySelectorAll("#order, #omitted")) node.hidden = Boolean(issue);
    $("rows").style.height = `${this.#shown.length * this.#height}px`;
    this.#lines.clear();
    $("rows").replaceChildren();
    // The cursor stays on its row when an import or another tab changes the list around it.
    this.#go(this.#shown.includes(row) ? this.#shown.indexOf(row) : this.#place, false);
  }

  /** Whether a key may settle the row without a question. */
  #waits(row) {
    return stateOf(row) === ($("state").value === "disputed" ? "disputed" : "open");
  }

  /** The place of the next such row from `start` on, or else from the top. */
  #waiting(start) {
    const from = (first) => this.#shown.findIndex((row, place) => place >= first && this.#waits(row));
    return [from(start), from(0)].find((place) => place >= 0);
  }

  #decide(choiceFor, row = this.#row) {
    const choice = row && choiceFor(row);
    if (!choice) return;
    const decide = () => {
      const place = this.#place;
      decisions.decide([row], () => choice);
      const next = this.#waiting(place);
      if (next === undefined) toast("No open row is left in this list.");
      else if (next < place) toast("That was the end of the list. Here is its first open row.");
      this.#go(next ?? this.#place);
    };
    if (this.#waits(row)) return decide();

    const made = decisions.of(row);
    if (made && sameChoice(made, choice)) return toast(`This row is already decided: ${worded(made, row)}.`);
    const [before, after] = [made ? worded(made, row) : "Disputed", worded(choice, row)];
    const change = () => {
      decide();
      toast(`Changed id ${row.id} from “${before}” to “${after}”. U takes it back.`);
    };
    askFirst(`Change this row from “${before}” to “${after}”?`, "Change it", change, { small: true });
  }

  #relabel() {
    const row = this.#row;
    if (!row) return;
    if (task) return this.editor.edit?.();
    const first = row.top.map(([number]) => number);
    pickClass({ first, without: row.label }, (to) => this.#decide(() => asClass(row, to), row));
  }

  #reopen() {
    const row = this.#row;
    if (!row || isOpen(row)) return;
    if (!decisions.reopen(row)) toast("This is an answer of the spot check. You can overrule it, but not remove it.");
    else if (isOpen(row)) toast(`Reopened id ${row.id}. U takes it back.`);
    else toast(`The spot check's answer for id ${row.id} stands again. U takes it back.`);
  }

  /** Only open rows, so that a group never overrules what was decided one by one. */
  #settle(how) {
    const settle = (verb, outcome, choiceFor) => {
      const rows = this.#shown.filter(isOpen).filter(choiceFor);
      if (!rows.length) return toast("We propose nothing for these rows.");
      askFirst(`${verb} ${counted(rows.length, "open row")}? ${outcome}`, `${verb} ${count(rows.length)}`, () => {
        const open = rows.filter(isOpen);
        decisions.decide(open, choiceFor);
        toast(`Settled ${counted(open.length, "open row")}. U takes it back.`);
      });
    };
    if (how === "accept") settle("Accept", "Each gets our suggestion, or is dropped where we propose that.", proposal);
    else if (how === "reject") settle("Reject", "Each keeps its label.", () => KEEP);
    else if (how === "drop") settle("Drop", "They leave the dataset.", () => DROP);
    else pickClass({}, (to) => settle("Relabel", `Each becomes ${nameOf(to)}.`, (row) => asClass(row, to)));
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
    const id = el("span", "id", el("bdi", "", `id ${row.id}`));
    const about = el("div", "about", change(row), el("div", "marked", id, badges(row)), gistOf(row) && el("p", "gist", gistOf(row)));
    const columns = [el("div", "chart", !task && smallChart(row)), el("div", "chance", score(row)), el("div", "state", status(row, true))];
    const line = el("div", `row ${stateOf(row)}`, thumbnail(row), about, ...columns);
    line.classList.toggle("joined", Boolean($("issue").value) && row.group >= 0 && row.group === this.#shown[place + 1]?.group);
    line.setAttribute("role", "option");
    line.setAttribute("aria-selected", place === this.#place);
    line.dataset.index = row.index;
    Object.assign(line.style, { top: `${place * this.#height}px`, height: `${this.#height}px` });
    line.onclick = () => {
      this.#go(place, false);
      if (!inSight(this.stage)) this.stage.scrollIntoView();
    };
    return line;
  }

  #partsDetail(row) {
    const [editor, choices] = [this.editor, el("div", "choices")];
    editor.onaccept = () => this.#decide(() => editor.choice);
    editor.onchange = () => {
      const offer = this.#accepted(row);
      const words = offer?.edits ? counted(offer.edits.length, "change") : offer === DROP ? "drop" : "no change";
      const buttons = [
        editable && button("primary", offer ? `Accept: ${words}` : "Accept", "A", offer && this.keys.a),
        button("", "Keep as given", "R", this.keys.r),
        editable && button("", editor.verb, "L", this.keys.l),
        button("", "Drop", "D", this.keys.d),
      ];
      choices.replaceChildren(...buttons.filter(Boolean));
    };
    editor.onchange();
    return [
      el("div", "heading", change(row)),
      el("div", "body", this.#about(row), withEditor(row, editor), twins(row)),
      choices,
      editor.hintLine([["↑", "↓"], "move"], [["X"], "reopen"]),
    ];
  }

  #about(row) {
    return el("div", "", scoreLine(row), badges(row), verdict(row), !isOpen(row) && button("reopen", "Reopen", "X", this.keys.x));
  }

  #detail(row) {
    if (task) return this.#partsDetail(row);
    const offer = proposal(row);
    const accept = offer ? `Accept: ${offer === DROP ? "drop" : briefly(offer.to, "suggestion")}` : "Accept";
    const choices = [
      button("primary", accept, "A", offer && this.keys.a),
      button("", `Reject: keep ${briefly(row.label, "label")}`, "R", this.keys.r),
      button("", "Relabel…", "L", this.keys.l),
      button("", "Drop", "D", this.keys.d),
    ];
    const choose = (to) => this.#decide(() => asClass(row, to));
    const digits = digitNames ? [...report.names].sort() : ["1", "5"];
    const key = (name) => el("kbd", "", name);
    return [
      el("div", "heading", change(row)),
      el("div", "body", this.#about(row), el("div", "compared", sample(row), twins(row) || examples(row)), evidence(row, choose)),
      el("div", "choices", ...choices),
      el("p", "keys", key("↑"), key("↓"), " move  ", key(digits[0]), "–", key(digits.at(-1)), " take that class  ", key("X"), " reopen"),
    ];
  }
}
