// The tabs, the keys and the files.

const views = { suspects: new Suspects(), spot: new SpotCheck() };
let view;

function draw() {
  const made = decisions.size;
  $("tally").textContent = counted(made, "decision");
  $("undo").disabled = !decisions.undoable;
  $("download").disabled = $("forget").disabled = !made;
  $("unsaved").hidden = decisions.stored;
  view.draw();
}

function open(name) {
  view = views[name];
  for (const other of Object.keys(views)) {
    $(other).hidden = other !== name;
    $(`${other}-tab`).setAttribute("aria-pressed", other === name);
  }
  draw();
}

function undo() {
  const changed = decisions.undo();
  if (!changed.length) return;
  view.show(changed[0]);
  toast(`Took back ${counted(changed.length, "decision")}.`);
}

const toWork = () => document.querySelector("main").scrollIntoView();

for (const name of Object.keys(views)) {
  $(`${name}-tab`).onclick = () => {
    open(name);
    toWork();
  };
}

for (const bar of document.querySelectorAll(".confusion .bar")) {
  bar.onclick = () => {
    // A filter offers only the classes that some suspect has.
    const offered = ([id, value]) => [...$(id).options].some((option) => option.value === value);
    if (!Object.entries(bar.dataset).every(offered)) return toast("No suspect is of that kind.");
    open("suspects");
    views.suspects.filter(bar.dataset);
    toWork();
  };
}

$("undo").onclick = undo;
$("forget").onclick = () => toast(`Forgot ${counted(decisions.forget(), "decision")}. U takes it back.`);
$("import").onclick = () => $("file").click();

$("file").onchange = async () => {
  const [file] = $("file").files;
  if (!file) return;
  try {
    toast(`Imported ${counted(decisions.addFile(await file.text()), "decision")}.`);
  } catch (error) {
    const cause = error instanceof SyntaxError ? "It is not JSON." : error.message;
    toast(`${file.name} was not imported. ${cause}`, 12);
  }
  $("file").value = "";
};

$("download").onclick = () => {
  const href = URL.createObjectURL(new Blob([decisions.toFile()], { type: "application/json" }));
  Object.assign(el("a"), { href, download: "fixes.json" }).click();
  toast("The foot of this page says what to do with fixes.json.");
};

// Once a filter is set, the keys go back to the list. A select would take them for a search.
for (const select of document.querySelectorAll("select")) select.onchange = () => select.blur();

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if ($("picker").open || event.altKey) return;
  if (event.target.matches("select, .filters input")) {
    if (key === "escape" || (key === "enter" && event.target.matches("input"))) event.target.blur();
    return;
  }
  const command = event.ctrlKey || event.metaKey ? { z: undo }[key] : { ...view.keys, u: undo }[key];
  if (!command) return;
  event.preventDefault();
  if (event.repeat && !["j", "k", "arrowup", "arrowdown"].includes(key)) return; // a key held down
  toWork();
  command();
});

decisions.addEventListener("change", draw);
open("suspects");
views.suspects.filter({});
