// The filters of the list. Beside each choice stands the number of rows that it would show.

const CHOICES = {
  label: (row) => row.label,
  suggested: (row) => row.suggested,
  action: proposedFor,
  state: stateOf,
};
const FILTERS = [...Object.keys(CHOICES), "least", "search"];

function offerChoices() {
  const offer = (id, values, words) => {
    const option = (value) => Object.assign(new Option("", value), { words: words(value) });
    $(id).replaceChildren(new Option("Any", ""), ...values.map(option));
  };
  const { compare } = new Intl.Collator("en", { numeric: true });
  for (const id of ["label", "suggested"]) {
    const classes = [...new Set(allSuspects.map(CHOICES[id]))];
    offer(id, classes.sort((a, b) => compare(nameOf(a), nameOf(b))), nameOf);
  }
  offer("action", ["relabel", "drop", "review"], String);
  offer("state", ["open", "decided", "disputed"], String);
}

/** The rows that pass the filters. It brings the choices' counts up to date. */
function filtered() {
  const [least, typed] = [+$("least").value, $("search").value.trim().toLowerCase()];
  const words = (row) =>
    (row.words ??= [row.id, row.text, ...(row.fields ?? []).map((cell) => cell[1])].join("\n").toLowerCase());
  const found = visibleSuspects().filter((row) => row.score >= least && (!typed || words(row).includes(typed)));
  const chosen = Object.keys(CHOICES).map((id) => [id, $(id).value]).filter(([, value]) => value);
  const passing = (except) =>
    found.filter((row) => chosen.every(([id, value]) => id === except || `${CHOICES[id](row)}` === value));

  for (const [id, valueOf] of Object.entries(CHOICES)) {
    const counts = countBy(passing(id), (row) => `${valueOf(row)}`);
    for (const option of [...$(id).options].slice(1)) {
      const size = counts.get(option.value) ?? 0;
      if (option.size !== size) Object.assign(option, { size, text: `${option.words} (${count(size)})` });
    }
  }
  $("clear").disabled = FILTERS.every((id) => !$(id).value);
  return passing();
}
