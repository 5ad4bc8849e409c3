// The tabs and the keys.

const views = { suspects: new Suspects(), grid: new Grid(), spot: new SpotCheck() };
let view;

function drawFrame() {
  $("undo").disabled = !decisions.undoable;
  drawSummary();
  drawFiles();
}

function draw() {
  drawFrame();
  view.draw();
}

function open(name) {
  view = views[name];
  for (const other of Object.keys(views)) {
    $(other).hidden = other !== name;
    $(`${other}-tab`).setAttribute("aria-pressed", other === name);
  }
  drawFrame();
  view.enter();
}

function toWork() {
  if (!inSight(view.stage)) $("screen").scrollIntoView();
  if (!inSight(view.stage)) view.stage.scrollIntoView();
}

function showSuspects(filters) {
  open("suspects");
  views.suspects.filter(filters);
  toWork();
}

function undo() {
  if (!decisions.undoable) return;
  const changed = decisions.undo();
  const row = changed.length === 1 && rowAt.get(changed[0]);
  view.show(changed[0]);
  toast(`Took back your last step, on ${row ? `id ${row.id}` : counted(changed.length, "row")}.`);
}

for (const name of Object.keys(views)) $(`${name}-tab`).onclick = () => open(name);
$("grid-tab").hidden = Boolean(task) || !allSuspects.some((row) => hasRival(row) && (row.image || gistOf(row)));
$("undo").onclick = undo;
$("disputed").onclick = () => showSuspects({ state: "disputed" });

for (const node of document.querySelectorAll("[data-issue]")) node.onclick = () => showSuspects(node.dataset);

$("release").onclick = $("spot-end").onclick = () => {
  spotRound.underWay = false;
  if (view === views.spot) open("suspects");
  toast("Your answers are kept. To go on, answer another row of the spot check.");
};

$("classes").onclick = ({ target }) => {
  const bar = target.closest(".bar");
  if (!bar) return;
  if (task || allSuspects.some((row) => row.label === +bar.dataset.label)) showSuspects(bar.dataset);
  else toast("No suspect has that label.");
};

addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase();
  if (event.repeat && ["enter", " "].includes(key) && event.target.matches("button")) event.preventDefault();
  if (document.querySelector("dialog[open]") || event.altKey) return;
  if (event.target.matches("select, input:not(#picker-search)")) {
    if (["escape", "enter"].includes(key) && !event.isComposing) event.target.blur();
    return;
  }
  const command = event.ctrlKey || event.metaKey ? { z: undo }[key] : { ...view.keys, ...view.editor?.keys, u: undo }[key];
  if (!command) return;
  event.preventDefault();
  if (event.repeat && !/^(j|k|arrow.*)$/.test(key)) return; // a key held down
  const seen = inSight(view.stage);
  toWork();
  if (seen || command === undo) command(event);
});

decisions.addEventListener("change", draw);
spotRound.addEventListener("change", draw);
if (spotRound.underWay) open("spot");
else showSuspects({});
