// Decisions on their way into and out of this browser.

let claimDeclined = false;

function drawFiles() {
  const { size, local, stored, unapplied, unclaimed } = decisions;
  $("download").disabled = !size && !local && !unapplied;
  $("forget").disabled = !local;
  $("unsaved").hidden = stored;
  $("unapplied").hidden = !unapplied;
  $("unapplied").textContent = `The download also keeps the decisions on ${counted(unapplied, "row")} that this page does not hold.`;
  $("unclaimed").hidden = !unclaimed || claimDeclined;
  $("unclaimed").firstChild.textContent =
    `An older page left ${counted(unclaimed, "decision")} in this browser, for the same ids and labels. They may be for other data.`;
}

$("reviewer").value = decisions.reviewer ?? "";
$("reviewer").oninput = () => (decisions.reviewer = $("reviewer").value.trim());

$("claim").onclick = () => {
  const taken = counted(decisions.unclaimed, "decision");
  askFirst(`Take ${taken} from the older page as decisions on this data?`, "Take them", () => {
    decisions.claim();
    toast(`Took ${taken}.`);
  });
};

$("disown").onclick = () => {
  claimDeclined = true;
  drawFiles();
};

$("forget").onclick = () => {
  const question = "Forget the decisions and answers that only this browser holds, for this data and its other versions? Those that you have not downloaded will be gone.";
  askFirst(question, "Forget them", () => {
    toast(`Forgot ${counted(decisions.forget(), "decision")}. U takes it back.`, 12);
  });
};

$("import").onclick = () => $("file").click();

$("file").onchange = async () => {
  const [file] = $("file").files;
  if (!file) return;
  try {
    const { added, disputed, unapplied } = decisions.addFile(await file.text());
    const news = [
      `Imported ${file.name}: ${counted(added, "decision")} added.`,
      disputed && `${counted(disputed, "row")} disputed, with both views kept.`,
      unapplied && `${count(unapplied)} not applied on this page, but kept in the download.`,
    ];
    toast(news.filter(Boolean).join(" "), 12);
  } catch (error) {
    const cause = error instanceof SyntaxError ? "It is not JSON." : error.message;
    toast(`${file.name} was not imported. ${cause}`, 12);
  }
  $("file").value = "";
};

$("download").onclick = () => {
  const href = URL.createObjectURL(new Blob([decisions.toFile()], { type: "application/json" }));
  Object.assign(el("a"), { href, download: report.download }).click();
  toast(`The foot of this page says what to do with ${report.download}.`);
};
