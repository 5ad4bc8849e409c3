"""A text file, which may be compressed. A copy is encoded and compressed in the same way."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from lightning_symnoise._files import atomic_write
from lightning_symnoise._tables.table import listing

MOST_TEXT_MB = 250
DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat")
JSON = (".json", ".jsonl", ".ndjson")
_CODECS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}


class Text(NamedTuple):
    """``name`` is that of the file once unpacked, and ``mark`` is its byte-order mark, if any."""

    path: Path
    name: str
    encoding: str
    mark: str
    body: str

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()

    def save(self, body: str, out: Path) -> None:
        content, packing = (self.mark + body).encode(self.encoding), self.path.suffix.lower()
        with atomic_write(out) as file:
            if packing == ".zip":
                with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                    archive.writestr(self.name, content)
            else:
                file.write(_CODECS[packing].compress(content) if packing in _CODECS else content)


def ending(path: Path) -> str:
    """The end of a name that tells its format, such as ``.csv`` or ``.csv.gz``."""
    inner = Path(path.stem).suffix
    packed = path.suffix.lower() in (*_CODECS, ".zip") and inner.lower() in DELIMITED + JSON
    return inner * packed + path.suffix


def is_text(path: Path) -> bool:
    return ending(path).lower().startswith((*DELIMITED, *JSON, ".zip")) and (
        path.suffix.lower() in (*DELIMITED, *JSON, *_CODECS, ".zip")
    )


def read_text(path: Path, encoding: str) -> Text:
    try:
        name, content = _unpacked(path, MOST_TEXT_MB * 10**6 + 1)
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as bad:
        raise ValueError(f"{path} can't be opened or unpacked ({bad}).") from bad
    if len(content) > MOST_TEXT_MB * 10**6:
        raise ValueError(
            f"{path} holds too much text, as the limit is {MOST_TEXT_MB:,} MB. Audit it in parts, "
            "or call lightning_symnoise.audit from Python."
        )
    try:
        text = content.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} can't be read as {encoding} text ({error}). Save it as UTF-8, or name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from error
    body = text.removeprefix("\ufeff")
    return Text(path, name, encoding, text[: len(text) - len(body)], body)


def _unpacked(path: Path, most: int) -> tuple[str, bytes]:
    if codec := _CODECS.get(path.suffix.lower()):
        with codec.open(path) as file:
            return path.stem, file.read(most)
    if path.suffix.lower() != ".zip":
        with path.open("rb") as file:
            return path.name, file.read(most)
    with zipfile.ZipFile(path) as archive:
        names = [one for one in archive.namelist() if not one.startswith("__MACOSX")]
        names = [one for one in names if not one.endswith("/")]
        if len(names) != 1 or not names[0].lower().endswith(DELIMITED + JSON):
            raise ValueError(
                f"{path} holds {listing(names, 5) or 'nothing'}, not one CSV or JSON file. Unpack "
                "it, and name a file or a folder."
            )
        with archive.open(names[0]) as file:
            return names[0], file.read(most)
