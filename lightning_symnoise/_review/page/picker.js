// The dialog that finds one class among many.

const MOST_CHOICES = 60;

/** Calls `choose` with a class number. The classes in `first` head the list. */
function pickClass({ first = [], without }, choose) {
  const order = [...new Set([...first, ...report.names.keys()])].filter((one) => one !== without);
  const [dialog, search, list] = [$("picker"), $("picker-search"), $("picker-classes")];
  let place = 0;

  const mark = (next) => {
    place = Math.max(0, Math.min(next, list.children.length - 1));
    [...list.children].forEach((node, at) => node.classList.toggle("current", at === place));
    list.children[place]?.scrollIntoView({ block: "nearest" });
  };
  search.oninput = () => {
    const typed = search.value.trim().toLowerCase();
    const fit = (number) => {
      const name = nameOf(number).toLowerCase();
      return (name === typed) + name.startsWith(typed) + name.includes(typed);
    };
    const found = order.filter(fit).sort((a, b) => fit(b) - fit(a));
    const choice = (number) =>
      button("", nameOf(number), "", () => {
        dialog.close();
        choose(number);
      });
    list.replaceChildren(...found.slice(0, MOST_CHOICES).map(choice));
    mark(0);
  };
  search.onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "Enter") list.children[place]?.click();
    else if (event.key === "ArrowDown") mark(place + 1);
    else if (event.key === "ArrowUp") mark(place - 1);
    else return;
    event.preventDefault();
    event.stopPropagation();
  };
  dialog.onclick = (event) => event.target === dialog && dialog.close();
  search.value = "";
  dialog.showModal();
  search.oninput();
}
