"""A folder of images with one subfolder for each class, as a table of paths and labels."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tqdm.auto import tqdm

from lightning_symnoise._datasets import image_digest
from lightning_symnoise._tables.table import Column, Edits, Table

MOST_FILES = 200_000
_SPLITS = {"train", "test", "val", "valid", "validation"}


def read_folder(root: Path) -> Table:
    files = _files(root)
    images, contents, notes = [], [], []
    for file in tqdm(files, "Reading", unit="file", delay=1, leave=False, disable=None):
        try:
            if any(part.startswith((".", "__MACOSX")) for part in file.parts):
                raise ValueError("hidden")
            if len(file.parts) == 1:
                raise ValueError("not in a class's folder")
            contents.append(image_digest(root / file))
            images.append(file)
        except ValueError as error:
            notes.append(f"Skipped {file.as_posix()!r}: {error}.")
    labels = [file.parts[0] for file in images]
    if not labels:
        raise ValueError(
            f"{root} has no images in subfolders. Give it one subfolder for each class, or "
            "name a table's file."
        )
    if set(map(str.lower, labels)) <= _SPLITS and all(len(one.parts) > 2 for one in images):
        raise ValueError(f"{root} holds splits, not classes. Name one: {root / labels[-1]}.")

    def write(edits: Edits, out: Path) -> None:
        if out.resolve().is_relative_to(root.resolve()):
            raise ValueError(f"{out} lies inside {root}. Put the copy beside it.")
        moved = {images[row]: labels[donor] for row, donor in edits.donors.items()}
        dropped = {images[row] for row in edits.dropped}
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=out.parent) as scratch:
            draft = Path(scratch, "copy")
            draft.mkdir()
            for file in sorted(set(files) - dropped):
                target = draft / file
                if file in moved:
                    # Not even the name of an image that has left, as decisions go by names.
                    target = draft / next(
                        home
                        for home in homes(file, moved[file])
                        if not os.path.lexists(root / home) and not os.path.lexists(draft / home)
                    )
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(root / file, target, follow_symlinks=(root / file).exists())
            draft.rename(out)

    columns: dict[str, Column] = {"file": [one.as_posix() for one in images], "label": labels}
    return Table(columns, write, notes, contents=contents)


def homes(file: Path, label: str) -> Iterator[Path]:
    """The paths that a relabelled image can take, the best first."""
    home = Path(label, *file.parts[1:])
    while True:
        yield home
        home = home.with_stem(f"{home.stem}-from-{file.parts[0]}")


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
