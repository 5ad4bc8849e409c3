// Near-duplicates and outliers, which are listed whether or not their labels are suspect.

const [duplicateRows, outlierRows] = [report.duplicates, report.outliers].map((list) => list.map((index) => rowAt.get(index)));
const groupRows = new Map(duplicateRows.map((row) => [row.group, []]));
for (const row of duplicateRows) groupRows.get(row.group).push(row);

const ISSUES = {
  duplicates: { words: "Near-duplicates", rows: duplicateRows },
  labels_differ: { words: "… whose labels differ", rows: duplicateRows.filter((row) => row.labels_differ) },
  across_splits: { words: "… across splits", rows: duplicateRows.filter((row) => row.across_splits) },
  copies: { words: "… but the first of each", rows: duplicateRows.filter((row) => groupRows.get(row.group)[0] !== row) },
  outliers: { words: "Outliers", rows: outlierRows },
};

/** What to say above one of these lists. */
function issueNote(issue) {
  const list = issue === "outliers" ? issue : "duplicates";
  const [here, all] = [report[list].length, report.sizes[list]];
  const order = list === "outliers" ? "The least like the rest come first." : "The rows of a group stand together.";
  return here < all ? `${order} The page holds ${count(here)} of ${count(all)}, and the CSV marks them all.` : order;
}

function badges(row) {
  const group = [`group ${row.group}`, row.split, row.labels_differ && "labels differ"].filter(Boolean).join(" · ");
  const parts = [row.group >= 0 && group, row.outlier && `outlier ${row.outlier.toFixed(2)}`].filter(Boolean);
  return parts.length > 0 && el("span", "badges", ...parts.map((text) => el("bdi", "", text)));
}

/** The other rows of a row's group, to compare it with. */
function twins(row) {
  const others = groupRows.get(row.group)?.filter((one) => one !== row) ?? [];
  const twin = (one) => el("figure", "", el("figcaption", "", [`id ${one.id}`, !task && nameOf(one.label), one.split].filter(Boolean).join(" · ")), el("div", "", glimpse(one)));
  const title = el("p", "id", `${counted(others.length, "near-duplicate")}${others.length > 2 ? ", such as" : ""}`);
  return others.length > 0 && el("div", "examples twins", title, ...others.slice(0, 2).map(twin));
}
