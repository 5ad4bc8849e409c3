"""A fixes file as a browser leaves it."""

import glob
from pathlib import Path

from lightning_symnoise._review import Fixes, open_fixes, read_fixes


def existing(path: Path) -> Path:
    if not path.is_file():
        raise FileNotFoundError(
            f"There is no file {path}. Give the path of the file that the review page's "
            '"Download fixes" saved, which may be in your downloads folder.'
        )
    return path


def read_download(path: Path) -> Fixes:
    """Browsers number a second download rather than replace the first, so say if there is one."""
    fixes, stem = open_fixes(existing(path)), path.stem.partition("(")[0].rstrip()
    others = path.parent.glob(f"{glob.escape(stem)}*([0-9]*).json")
    for other in sorted(others, key=lambda one: one.stat().st_mtime, reverse=True):
        if other.stat().st_mtime > path.stat().st_mtime and _revises(other, fixes):
            print(
                f"Warning: {other} is a newer download with other decisions on the same data. "
                f"This run uses only {path}.\n"
            )
            break
    return fixes


def _revises(path: Path, fixes: Fixes) -> bool:
    try:
        other = read_fixes(path)
    except (OSError, ValueError):
        return False
    known = {one.uid for one in fixes.record.decisions}
    return other.main == fixes.main and any(one.uid not in known for one in other.record.decisions)
