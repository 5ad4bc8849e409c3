"""What a person does with the review page."""

import re
from pathlib import Path

from playwright.sync_api import Page, expect

from lightning_symnoise._report import settled

# Chromium can lose what any file:// page stores in the instant before it is left.
_STORING_MS = 200


class Reviewer:
    def __init__(self, page: Page, folder: Path):
        self.page, self.folder = page, folder
        self.url, self.errors, self.requests = None, [], []
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self, report, samples=None, **options) -> Page:
        self.report = report
        report.to_html(self.folder / "report.html", samples, samples_by="position", **options)
        return self.visit(self.folder / "report.html")

    def visit(self, path: Path) -> Page:
        if self.url:
            self.page.wait_for_timeout(_STORING_MS)
        self.url = path.as_uri()
        self.page.goto(self.url)
        return self.page

    def reload(self) -> None:
        self.page.wait_for_timeout(_STORING_MS)
        self.page.reload()

    def press(self, *keys: str) -> None:
        for key in keys:
            self.page.keyboard.press(key)

    def relabel(self, name: str) -> None:
        self.press("l")
        self.page.keyboard.type(name)
        self.press("Enter")

    def settle_all(self, verb: str) -> None:
        self.page.get_by_role("button", name=f"{verb} all").click()
        self.agree()

    def agree(self) -> None:
        self.page.locator("#ask-yes").press("Enter")

    def take(self, report) -> None:
        """Import a colleague's decisions."""
        report.save_fixes(self.folder / "theirs.json")
        self.page.set_input_files("#file", self.folder / "theirs.json")
        expect(self.page.locator("#toast")).to_contain_text("theirs.json")

    def expect_decisions(self, number: int) -> None:
        expect(self.page.locator("#tally")).to_have_text(re.compile(f"^{number:,} decisions?$"))

    def listed(self) -> list[int]:
        """The positions of the rows that are in the document, from the top."""
        script = "rows => rows.sort((a, b) => a.offsetTop - b.offsetTop).map(r => +r.dataset.index)"
        return self.page.locator(".row").evaluate_all(script)

    def current(self) -> int:
        return int(self.page.get_attribute('.row[aria-selected="true"]', "data-index"))

    def asked(self) -> int:
        return int(self.page.get_attribute("#question", "data-index"))

    def download(self) -> Path:
        with self.page.expect_download() as started:
            self.page.click("#download")
        path = self.folder / started.value.suggested_filename
        started.value.save_as(path)
        return path

    def decisions(self) -> dict[int, str | int]:
        """By position, the new class or else the action that stands in a downloaded file."""
        rows, classes = settled(self.report.with_fixes(self.download()))
        found = zip(rows.tolist(), self.report.labels[rows].tolist(), classes.tolist(), strict=True)
        return {row: {label: "keep", -1: "drop"}.get(to, to) for row, label, to in found}
