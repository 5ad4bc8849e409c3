// An image with its given and predicted masks, and where they differ.

const NO_MASKS =
  "No masks to show: a saved report or a checkpoint holds none. A page written from the run's own report, or from from_probabilities, has them.";

EDITORS.pixels = class extends Editor {
  question = "Is this mask right?";

  #panel(caption, layer) {
    const source = layer ? (this.row.masks.under ?? this.row.image) : this.row.image;
    const picture = (src, alt, className) => src && Object.assign(el("img", className), { src, alt });
    const stack = el("div", `stack ${caption.toLowerCase()}-panel`, picture(source, layer ? "" : `Sample ${this.row.id}`), picture(layer, caption, "layer"));
    return el("figure", "", stack, el("figcaption", "", caption));
  }

  #entry([number, colour]) {
    const swatch = el("i");
    swatch.style.background = `#${colour}`;
    return el("span", "", swatch, el("bdi", "", { "-1": "none", "-2": "ignored" }[number] ?? nameOf(number)));
  }

  draw() {
    const { masks, image } = this.row;
    if (!masks) return this.node.replaceChildren(thumbnail(this.row) ?? "", el("p", "note", NO_MASKS));
    const layers = { Given: masks.given, ...(this.blind ? {} : { Predicted: masks.predicted, Difference: masks.difference }) };
    const panels = Object.entries(layers).map(([caption, layer]) => layer && this.#panel(caption, layer));
    const legend = masks.legend.filter(([, , given]) => given || !this.blind).map((one) => this.#entry(one));
    const notes = [!this.blind && masks.note, !image && "Pass samples= to to_html to see the image too."].filter(Boolean);
    this.node.replaceChildren(
      ...notes.map((text) => el("p", "note", text)),
      el("div", "masks", image && this.#panel("Image"), ...panels),
      el("p", "legend", ...legend),
    );
  }
};
