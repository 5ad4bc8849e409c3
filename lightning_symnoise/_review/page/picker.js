// The dialog that finds one class among many.

const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

/**
 * Calls `choose` with a class number. The classes in `first` head the list.
 * `without` is listed only once typed in full, so that the label "cat" does not become "bobcat".
 */
function pickClass({ first = [], without }, choose) {
  const order = [...new Set([...first, ...report.names.keys()])];
  const [dialog, search, list] = [$("picker"), $("picker-search"), $("picker-classes")];
  const choices = order.map((number) => ({
    number,
    name: nameOf(number),
    plain: folded(nameOf(number)),
    node: button("", nameOf(number), "", () => {
      dialog.close();
      choose(number);
    }),
  }));
  let place = 0;

  const mark = (next) => {
    list.querySelector(".current")?.classList.remove("current");
    place = Math.max(0, Math.min(next, list.children.length - 1));
    list.children[place]?.classList.add("current");
    list.children[place]?.scrollIntoView({ block: "nearest" });
  };
  search.oninput = () => {
    const typed = folded(search.value.trim());
    const words = typed.split(/\s+/);
    const fit = ({ name, plain }) => (name === search.value.trim()) + (plain === typed) + plain.startsWith(typed);
    const found = choices.filter(({ number, plain }) => (number === without ? plain === typed : words.every((word) => plain.includes(word))));
    list.querySelector(".current")?.classList.remove("current");
    list.replaceChildren(...found.sort((a, b) => fit(b) - fit(a)).map(({ node }) => node));
    mark(0);
  };
  dialog.onkeydown = (event) => {
    if (event.isComposing || event.target.matches("button")) return;
    search.focus();
    if (event.key === "Enter") list.children[place]?.click();
    else if (event.key === "ArrowDown") mark(place + 1);
    else if (event.key === "ArrowUp") mark(place - 1);
    else return;
    event.preventDefault();
    event.stopPropagation();
  };
  dialog.onmousedown = (event) => event.target === dialog && event.preventDefault(); // keep the focus
  dialog.onclick = (event) => event.target === dialog && dialog.close();
  dialog.onclose = () => dialog.open || list.replaceChildren();
  search.value = "";
  dialog.showModal();
  search.oninput();
}
