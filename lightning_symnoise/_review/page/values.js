// A sample's numbers, beside those that we expected. Each can be typed over.

EDITORS.regression = class extends Editor {
  verb = "Type a value";
  question = this.row.given.length > 1 ? "Are these values right?" : "Is this value right?";
  hints = [[["Enter"], "accept what you typed"]];

  get choice() {
    const unread = [...this.node.querySelectorAll("input")].find((input) => !input.validity.valid);
    return unread ? undefined : super.choice;
  }

  edit() {
    const input = this.node.querySelector(".suspect input") ?? this.node.querySelector("input");
    input.focus();
    input.select();
  }

  #input(part, given) {
    const input = Object.assign(el("input"), { placeholder: "New value", autocomplete: "off" });
    input.value = this.valueOf(part) === given ? "" : numeral(this.valueOf(part));
    input.setAttribute("aria-label", `New value of ${nameOf(part)}`);
    input.oninput = () => {
      const typed = input.value.trim();
      const sound = /^([+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?)?$/i.test(typed) && Math.abs(+typed) < 1e38;
      input.setCustomValidity(sound ? "" : "Type a number, such as -1.5 or 2e3.");
      this.set(part, sound && typed ? +typed : given);
      this.onchange();
    };
    input.onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.stopPropagation();
      const unread = this.node.querySelector("input:invalid");
      if (unread) return toast(`“${unread.value}” is not a number. ${unread.validationMessage}`);
      input.blur();
      if (this.node.querySelector("input:not(:placeholder-shown)")) this.onaccept();
    };
    return input;
  }

  draw() {
    const [expected, several] = [new Map(this.row.expected), report.names.length > 1 || header.class_names];
    const cells = (tag, name, given, ours, typed) => [several && el(tag, "", name), el(tag, "given", given), !this.blind && el(tag, "rival", ours), el(tag, "", typed)];
    const line = ([part, given]) => {
      const suspect = this.proposed.some((edit) => edit[0] === part);
      return el("tr", suspect ? "suspect" : "", ...cells("td", nameOf(part), numeral(given), estimate(expected.get(part), given), this.#input(part, given)));
    };
    this.node.replaceChildren(el("table", "values", el("tr", "", ...cells("th", "Output", "Given", "Expected", "Yours")), ...this.row.given.map(line)));
  }
};
