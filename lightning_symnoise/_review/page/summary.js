// The counts around the list. They come from its rows, and so agree with it.

function drawProposed() {
  const counts = countBy(allSuspects, proposedFor);
  const parts = Object.entries(report.omitted_actions).map(([action, omitted]) => {
    const size = omitted + (counts.get(action) ?? 0);
    return size > 0 && el("span", "", el("b", "", count(size)), ` ${action} `);
  });
  $("proposed")?.replaceChildren(...(parts.some(Boolean) ? parts.filter(Boolean) : [el("b", "", "Nothing")]));
}

function drawPairs(rows) {
  const pairs = commonPairs(rows).slice(0, 5);
  const bar = ({ label, suggested, size }) => {
    const names = el("span", "", el("bdi", "", nameOf(label)), " → ", el("bdi", "", nameOf(suggested)));
    const length = Object.assign(el("progress"), { max: pairs[0].size, value: size });
    const node = el("button", "bar", names, length, el("span", "", count(size)));
    Object.assign(node.dataset, { label, suggested });
    return Object.assign(node, { title: "Show these suspects" });
  };
  $("pairs")?.replaceChildren(...pairs.map(bar));
}

function drawFindings(rows) {
  const kinds = [...countBy(rows, (row) => row.kinds)].sort((a, b) => b[1] - a[1]).slice(0, 8);
  const bar = ([finding, size]) => {
    const length = Object.assign(el("progress"), { max: kinds[0][1], value: size });
    const node = el("button", "bar", el("bdi", "", kindWorded(finding)), length, el("span", "", count(size)));
    node.dataset.finding = finding;
    return Object.assign(node, { title: "Show these suspects" });
  };
  $("pairs")?.replaceChildren(...kinds.map(bar));
}

function drawSummary() {
  const rows = visibleSuspects();
  const [held, disputed] = [listedRows().length - rows.length, rows.filter((row) => stateOf(row) === "disputed").length];
  drawProposed();
  (task ? drawFindings : drawPairs)(rows);
  $("tally").textContent = counted(decisions.size, "decision");
  Object.assign($("disputed"), { hidden: !disputed, textContent: `${count(disputed)} disputed` });
  $("held").hidden = !held || !$("spot").hidden;
  $("held").firstChild.textContent = `${counted(held, "suspect")} held back until the spot check has asked you.`;
}
