// The spot check: one row at a time, with nothing of our opinion until it is answered.

class SpotCheck {
  stage = $("question");
  #row;
  #editors = new Editors();

  // R keeps the label here too, so that the hand need not learn a second set of keys.
  keys = {
    r: () => this.#answer(this.#row, KEEP),
    l: () => this.#relabel(this.#row),
    d: () => this.#answer(this.#row, DROP),
    s: () => this.#skip(this.#row),
  };

  constructor() {
    if (editable) this.keys.a = () => this.editor?.choice?.edits && this.#answer(this.#row, this.editor.choice);
  }

  get editor() {
    const row = this.#row;
    return task && row && this.#editors.of(row, () => Editor.of(row, [], true));
  }

  enter() {
    this.draw();
  }

  show(index) {
    if (index === this.#row?.index) spotRound.underWay = true;
  }

  draw() {
    const { answered, contested, unanswered } = spotRound;
    const answers = answered.map((row) => ({ index: row.index, wrong: decisions.answer(row).action !== "keep" }));
    const skipped = unanswered.filter((row) => decisions.skipped(row));
    const [goal, wrong] = [answered.length + unanswered.length, answers.filter((one) => one.wrong).length];
    const last = rowAt.get(decisions.lastAnswered);
    this.#row = spotRound.next;
    Object.assign($("spot-progress"), { max: goal || 1, value: answered.length });
    const counts = [
      `${count(answered.length)} of ${count(goal)} answered, ${count(wrong)} wrong`,
      skipped.length && `${skipped.length} skipped`,
      contested.length && `${contested.length} left out as answers differ`,
    ];
    $("spot-count").textContent = counts.filter(Boolean).join(", ");
    $("spot-end").disabled = !spotRound.underWay;
    $("question").dataset.index = this.#row?.index ?? "";
    $("question").replaceChildren(...(this.#row ? this.#question(this.#row) : this.#end(goal, skipped)));
    drawNarrowing(answers, goal);
    $("answer").replaceChildren(...(last && decisions.answer(last) ? this.#revealed(last) : this.#purpose()));
  }

  #answer(row, choice) {
    if (!row) return;
    const before = decisions.of(row);
    decisions.decide([row], () => choice, true);
    if (before && !sameChoice(before, choice)) {
      const outcome = decisions.of(row) ? "Your answer replaces that" : "It is now disputed";
      toast(`Id ${row.id} was already decided: ${worded(before, row)}. ${outcome}. U takes it back.`, 8);
    }
    spotRound.underWay = Boolean(spotRound.next);
  }

  #relabel(row) {
    if (task) this.editor?.edit?.();
    else if (row) pickClass({ without: row.label }, (to) => this.#answer(row, asClass(row, to)));
  }

  #skip(row) {
    if (!row) return;
    decisions.skip(row);
    spotRound.underWay = Boolean(spotRound.next);
  }

  #partsQuestion(row) {
    const [editor, choices] = [this.editor, el("div", "choices")];
    editor.onaccept = () => this.#answer(row, editor.choice);
    editor.onchange = () => {
      const edits = editor.choice?.edits;
      const buttons = [
        edits ? button("primary", `Wrong: make ${counted(edits.length, "change")}`, "A", this.keys.a) : button("primary", "Right", "R", this.keys.r),
        editable && button("", editor.verb, "L", this.keys.l),
        button("", "Wrong: drop it", "D", this.keys.d),
        button("", "Can't tell: skip", "S", this.keys.s),
      ];
      choices.replaceChildren(...buttons.filter(Boolean));
    };
    editor.onchange();
    return [
      el("div", "heading", el("p", "change", editor.question)),
      el("p", "id", `id ${row.id}`),
      el("div", "body", withEditor(row, editor)),
      choices,
      editor.hintLine(),
    ];
  }

  #question(row) {
    if (task) return this.#partsQuestion(row);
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

  #end(goal, skipped) {
    if (!goal) return [el("p", "note", "No row is left to check.")];
    const again = () => {
      decisions.unskip(skipped);
      spotRound.underWay = true;
    };
    const choices = [
      button("primary", "Download fixes", "", () => $("download").click()),
      skipped.length > 0 && button("", `Back to ${counted(skipped.length, "skipped row")}`, "", again),
      spotRound.spare > 0 && button("", `Check ${count(spotRound.spare)} more`, "", () => spotRound.extend()),
    ];
    const advice = el("p", "", "If you have new answers, download the fixes, and recalibrate with this:");
    return [
      el("div", "heading", el("p", "change", "That was the last row.")),
      el("div", "body", advice, document.querySelector("footer pre").cloneNode(true)),
      el("div", "choices", ...choices),
    ];
  }

  #purpose() {
    const words = [
      "These rows come from the whole dataset, so many are right. Our opinion stays hidden until you have answered.",
      "The answers settle the scores, the cut and the noise rate. You can stop at any time, and go on later.",
    ];
    return words.map((text) => el("p", "note", text));
  }

  #revealed(row) {
    const made = decisions.answer(row);
    const said = el("p", "standing", el("span", `status made ${made.action}`, `✓ ${worded(made, row)}`), el("small", "", made.by));
    const shown = task ? [withEditor(row, Editor.of(row, proposal(row)?.edits))] : [sample(row), evidence(row)];
    if (task) shown[0].firstChild.inert = true;
    return [
      el("h2", "", "Your last answer, and our opinion"),
      el("div", "body", el("div", "", change(row), said, scoreLine(row)), ...shown),
    ];
  }
}
