"""A folder of images with one subfolder for each class, or of such splits, as a table."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tqdm.auto import tqdm

from lightning_symnoise._datasets import image_digest, is_image_name
from lightning_symnoise._tables.table import Column, Edits, Table, listing

MOST_FILES = 200_000
SPLIT_NAME = re.compile(
    r"(?i)(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval)[\W_]?(set|data|images|\d*)"
)


def read_folder(root: Path) -> Table:
    files = _files(root)
    images, contents = [], []
    splits, others = _splits([one for one in files if is_image_name(one.name) and not _hidden(one)])
    depth = int(bool(splits))
    notes = [f"Read the splits {listing(splits)} together."] * depth
    notes += [f"Skipped {listing(others)}: no split with a folder for each class."] * bool(others)
    for file in tqdm(files, "Reading", unit="file", delay=1, leave=False, disable=None):
        if file.parts[0] in others:
            continue
        try:
            if _hidden(file):
                raise ValueError("hidden")
            if len(file.parts) <= 1 + depth:
                raise ValueError("not in a class's folder")
            contents.append(image_digest(root / file))
            images.append(file)
        except ValueError as error:
            notes.append(f"Skipped {file.as_posix()!r}: {error}.")
    labels = [file.parts[depth] for file in images]
    if not labels:
        raise ValueError(
            f"{root} has no images in subfolders. Give it one subfolder for each class, or "
            "name a table's file."
        )

    def write(edits: Edits, out: Path) -> None:
        moved = {images[row]: labels[donor] for row, donor in edits.donors.items()}
        dropped = {images[row] for row in edits.dropped}
        out.mkdir()
        for file in sorted(set(files) - dropped):
            target = out / file
            if file in moved:
                # Not even the name of an image that has left, as decisions go by names.
                target = out / next(
                    home
                    for home in homes(file, moved[file], depth)
                    if not os.path.lexists(root / home) and not os.path.lexists(out / home)
                )
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(root / file, target, follow_symlinks=(root / file).exists())

    columns: dict[str, Column] = {"file": [one.as_posix() for one in images], "label": labels}
    return Table(columns, write, notes, contents=contents)


def homes(file: Path, label: str, depth: int = 0) -> Iterator[Path]:
    """The paths that a relabelled image can take, the best first. It stays in its split."""
    home = Path(*file.parts[:depth], label, *file.parts[depth + 1 :])
    while True:
        yield home
        home = home.with_stem(f"{home.stem}-from-{file.parts[depth]}")


def _hidden(file: Path) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in file.parts)


def _splits(images: list[Path]) -> tuple[list[str], list[str]]:
    """The splits that hold classes, and the folders beside them. A folder of classes has none."""
    inside: dict[str, set[str]] = defaultdict(set)
    for top, *middle, _ in (one.parts for one in images if len(one.parts) > 1):
        inside[top].update(middle[:1])
    named = list(filter(SPLIT_NAME.fullmatch, inside))
    if len(named) < min(2, len(inside)):  # a train beside a bus is a class
        return [], []
    # Unlabelled images often lie in one subfolder, such as test/unknown.
    classes = {one for top in named if len(inside[top]) > 1 for one in inside[top]}
    splits = [top for top in named if inside[top] & classes or (inside[top] and not classes)]
    return splits, [top for top in inside if splits and top not in splits]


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
