// What stands between a slip of the hand and a decision.

/** Calls `act` once the person agrees. Enter agrees only where little is at stake. */
function askFirst(question, verb, act, { small = false } = {}) {
  $("ask-text").textContent = question;
  $("ask-yes").textContent = verb;
  $("ask-no").onclick = () => $("ask").close();
  $("ask-yes").onclick = () => {
    $("ask").close();
    act();
  };
  $("ask").showModal();
  $(small ? "ask-yes" : "ask-no").focus();
}

// A double click's second half would land on the next row, or on whatever the first one opened.
// A double tap is not always marked as one, and is known by its time and place.
let lastClick;
function dropSecondClick(event) {
  if (!event.detail || event.target.closest("#download, input, select")) return;
  const since = event.timeStamp - lastClick?.timeStamp;
  const near = Math.hypot(event.clientX - lastClick?.clientX, event.clientY - lastClick?.clientY) < 12;
  if (near && since < (event.detail > 1 ? 500 : 250)) {
    event.preventDefault();
    event.stopPropagation();
  } else {
    lastClick = event;
  }
}
addEventListener("click", dropSecondClick, true);
for (const type of ["keydown", "input"]) addEventListener(type, () => (lastClick = undefined), true);

// A select that was set with the mouse hands the keys back. One that is typed into keeps them.
for (const select of document.querySelectorAll("select")) {
  let typed = false;
  select.onkeydown = () => (typed = true);
  select.onpointerdown = () => (typed = false);
  select.onchange = () => typed || select.blur();
}

function inSight(node) {
  const { top } = node.getBoundingClientRect();
  return top > -60 && top < innerHeight - 160;
}
