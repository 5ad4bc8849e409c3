"""The samples in an earlier page, for a report that has none of its own."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Shown = dict[tuple[int, str], dict[str, Any]]

_DATA = re.compile(r'<script id="data" type="application/json">([^<]*)</script>')
# The released page has "picture".
_PARTS = {"picture": "image"} | {k: k for k in ("image", "text", "fields", "words", "masks")}


def earlier_samples(pages: Iterable[Path], header: dict[str, Any]) -> Shown:
    """By position and id, from those of the pages that are for this dataset. The first counts."""
    found: Shown = {}
    for page in dict.fromkeys(pages):
        try:
            found = _samples_in(page, header) | found
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            continue  # not there, or not a page of ours
    return found


def _samples_in(page: Path, header: dict[str, Any]) -> Shown:
    if not page.is_file() or not (match := _DATA.search(page.read_text(encoding="utf-8"))):
        return {}
    data = json.loads(match[1])
    theirs = json.loads(data["header"])
    key = "dataset" if "dataset" in theirs else "fingerprint"
    if theirs[key] != header[key]:
        return {}
    examples = [row for rows in data.get("examples", {}).values() for row in rows]
    samples = {
        (row["index"], row["id"]): {part: row[k] for k, part in _PARTS.items() if k in row}
        for row in (*examples, *data["rows"])
    }
    return {row: sample for row, sample in samples.items() if sample}
