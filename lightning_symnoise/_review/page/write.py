"""Put the template, the style, the scripts and a report's data into one file."""

import base64
import hashlib
import json
import os
from functools import cache
from importlib.resources import files
from numbers import Integral
from pathlib import Path
from typing import Any

from lightning_symnoise._files import PathLike, atomic_write
from lightning_symnoise._report import BaseReport
from lightning_symnoise._review.page.data import page_data
from lightning_symnoise._review.page.overview import overview
from lightning_symnoise._samples import for_task, lookup

PAGE_ROWS = 500


# They become one script, and each uses only those before it.
_SCRIPTS = (
    *("report", "parts", "range", "record", "matching", "decisions", "state", "draw", "slips"),
    *("picker", "editor", "tags", "tokens", "values", "masks", "duplicates", "filters"),
    *("suspects", "grid", "narrowing", "spot", "summary", "files", "main"),
)


def write_html(
    report: BaseReport, path: PathLike | None, samples: Any = None, *, max_rows: int = 10_000
) -> str:
    """Return the page and, given a path, write it there atomically."""
    if not isinstance(max_rows, Integral) or max_rows < 1:
        raise ValueError(f"max_rows must be a number of rows, at least 1, but is {max_rows!r}.")
    target = None if path is None else Path(path)
    loaded = None if report._file is None else Path(report._file)
    pages = [page for page in (target, loaded and loaded.with_suffix(".html")) if page]
    data = page_data(report, for_task(report, lookup(report, samples)), int(max_rows), pages)
    style, script = _read("page.css"), "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    page = _template().render(
        overview(report),
        data=data,
        snippet=_snippet(target, loaded, data["download"]),
        style=style,
        script=script,
        style_hash=_hash(style),
        script_hash=_hash(script),
    )
    encoded = page.encode(errors="replace")  # a class named after a folder may not be Unicode
    if path is not None:
        with atomic_write(path) as file:
            file.write(encoded)
    return encoded.decode()


def _snippet(page: Path | None, loaded: Path | None, download: str) -> str:
    """What to run in the page's folder. It needs a ``report`` only if we know of no saved one."""
    name = "report.html" if page is None else page.name
    update = f"report = report.with_fixes({_quoted(download)})\nreport.to_html({_quoted(name)})"
    known = () if page is None else (page.with_suffix(".safetensors"), loaded)
    saved = next((file for file in known if file and file.is_file()), None)
    if page is None or saved is None:
        return update
    try:
        source = os.path.relpath(saved.resolve(), page.parent.resolve())
    except ValueError:  # on another drive
        source = str(saved.resolve())
    load = f"report = NoiseReport.load({_quoted(source)})"
    return f"from lightning_symnoise import NoiseReport\n\n{load}\n{update}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


@cache
def _template() -> Any:
    import jinja2

    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return templates.from_string(_read("page.html"))


def _read(name: str) -> str:
    return files("lightning_symnoise._review.page").joinpath(name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    """The page's security policy lets the browser run only what has this digest."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
