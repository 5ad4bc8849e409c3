// The filters of the list. Beside each choice stands the number of rows that it would show.

const CHOICES = {
  ...(task ? { finding: (row) => row.kinds } : { label: (row) => row.label, suggested: (row) => row.suggested }),
  action: proposedFor,
  state: stateOf,
};
const FILTERS = ["issue", ...Object.keys(CHOICES), "least", "search"];

const issues = Object.entries(ISSUES).filter(([, { rows }]) => rows.length);
$("issue").append(new Option("Suspects", ""), ...issues.map(([issue, { words, rows }]) => new Option(`${words} (${count(rows.length)})`, issue)));

/** A choice is never taken away, because it may be the chosen one. */
function offerChoices() {
  const offer = (id, wanted, words, order = () => 0) => {
    const [offered, { value: chosen }] = [$(id).offered ?? [], $(id)];
    const values = ($(id).offered = [...new Set([...offered, ...wanted])]);
    if (values.length === offered.length) return;
    const option = (value) => Object.assign(new Option("", value, false, `${value}` === chosen), { words: words(value) });
    $(id).replaceChildren(new Option("Any", ""), ...values.sort(order).map(option));
  };
  const rows = ISSUES[$("issue").value]?.rows ?? listedRows();
  const { compare } = new Intl.Collator("en", { numeric: true });
  for (const id of task ? [] : ["label", "suggested"]) {
    offer(id, rows.map(CHOICES[id]), nameOf, (a, b) => compare(nameOf(a), nameOf(b)));
  }
  if (task) offer("finding", rows.flatMap(CHOICES.finding), kindWorded, compare);
  offer("action", ["relabel", "drop", "review"], String);
  offer("state", ["open", "decided", "disputed"], String);
}

/** The rows that pass the filters. It brings the choices' counts up to date. */
function filtered() {
  offerChoices();
  const [least, typed] = [+$("least").value, $("search").value.trim().toLowerCase()];
  const words = (row) =>
    (row.searched ??= [row.id, row.split, row.text, row.words && joined(row.words), ...(row.fields ?? []).map((cell) => cell[1])].join("\n").toLowerCase());
  const found = unheld(ISSUES[$("issue").value]?.rows ?? listedRows()).filter((row) => row.score >= least && (!typed || words(row).includes(typed)));
  const chosen = Object.keys(CHOICES).map((id) => [id, $(id).value]).filter(([, value]) => value);
  const valuesOf = (id, row) => [CHOICES[id](row)].flat().map(String);
  const passing = (except) =>
    found.filter((row) => chosen.every(([id, value]) => id === except || valuesOf(id, row).includes(value)));

  for (const id of Object.keys(CHOICES)) {
    const counts = countBy(passing(id), (row) => valuesOf(id, row));
    for (const option of [...$(id).options].slice(1)) {
      const size = counts.get(option.value) ?? 0;
      if (option.size !== size) Object.assign(option, { size, text: `${option.words} (${count(size)})` });
    }
  }
  $("clear").disabled = FILTERS.every((id) => !$(id).value);
  return passing();
}
