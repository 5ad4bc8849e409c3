"""A folder of pictures with one subfolder for each class, as a table of paths and labels."""

import shutil
import tempfile
from pathlib import Path

from tqdm.auto import tqdm

from lightning_symnoise.data._pictures import picture_digest
from lightning_symnoise.data._tables._table import Column, Edits, Table

MOST_FILES = 200_000
_SPLITS = {"train", "test", "val", "valid", "validation"}


def read_folder(root: Path) -> Table:
    files = _files(root)
    pictures, contents, notes = [], [], []
    for file in tqdm(files, "Reading", unit="file", delay=1, leave=False):
        try:
            if any(part.startswith((".", "__MACOSX")) for part in file.parts):
                raise ValueError("hidden")
            if len(file.parts) == 1:
                raise ValueError("not in a class's folder")
            contents.append(picture_digest(root / file))
            pictures.append(file)
        except ValueError as error:
            notes.append(f"Skipped {file.as_posix()!r}: {error}.")
    labels = [file.parts[0] for file in pictures]
    if not labels:
        raise ValueError(
            f"{root} has no pictures in subfolders. Give it one subfolder for each class, or "
            "name a table's file."
        )
    if set(map(str.lower, labels)) <= _SPLITS and all(len(one.parts) > 2 for one in pictures):
        raise ValueError(f"{root} holds splits, not classes. Name one: {root / labels[-1]}.")

    def write(edits: Edits, out: Path) -> None:
        if out.resolve().is_relative_to(root.resolve()):
            raise ValueError(f"{out} lies inside {root}. Put the copy beside it.")
        moved = {pictures[row]: labels[donor] for row, donor in edits.donors.items()}
        dropped = {pictures[row] for row in edits.dropped}
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=out.parent) as scratch:
            draft = Path(scratch, "copy")
            draft.mkdir()
            # The pictures that stay go first, and so keep their names.
            for file in sorted(set(files) - dropped, key=lambda one: (one in moved, one)):
                target = draft.joinpath(moved.get(file, file.parts[0]), *file.parts[1:])
                while target.exists():
                    target = target.with_stem(f"{target.stem}-from-{file.parts[0]}")
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(root / file, target, follow_symlinks=(root / file).exists())
            draft.rename(out)

    columns: dict[str, Column] = {"file": [one.as_posix() for one in pictures], "label": labels}
    return Table(columns, write, notes, contents=contents)


def _files(root: Path) -> list[Path]:
    files = []
    for child in root.iterdir():
        for file in child.rglob("*") if child.is_dir() else [child]:
            if not file.is_dir():
                files.append(file.relative_to(root))
            if len(files) > MOST_FILES:
                raise ValueError(
                    f"{root} has more than {MOST_FILES:,} files, which is the limit. Audit it in "
                    "parts."
                )
    return sorted(files, key=lambda file: file.parts)
