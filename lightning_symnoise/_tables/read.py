"""Chooses the reader for a path."""

from pathlib import Path

from lightning_symnoise._tables.formats.arrays import read_arrays
from lightning_symnoise._tables.formats.delimited import read_delimited
from lightning_symnoise._tables.formats.folder import read_folder
from lightning_symnoise._tables.formats.records import read_records
from lightning_symnoise._tables.formats.text import JSON, is_text, read_text
from lightning_symnoise._tables.table import Reading, Table, check_rows


def read_table(path: Path, reading: Reading) -> Table:
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    table = read_folder(path) if path.is_dir() else _read(path, reading)
    if not len(table):
        raise ValueError(f"{path} has no rows of data.")
    check_rows(len(table), path)
    return table


def _read(path: Path, reading: Reading) -> Table:
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        from lightning_symnoise._tables.formats.excel import read_excel

        return read_excel(path, reading)
    if reading.sheet is not None:
        raise ValueError(f"--sheet is for Excel workbooks, and {path} isn't one.")
    if suffix in (".parquet", ".pq"):
        from lightning_symnoise._tables.formats.parquet import read_parquet

        return read_parquet(path)
    if suffix == ".npz":
        return read_arrays(path, reading.label, reading.classes)
    if not is_text(path):
        raise ValueError(
            f"Can't read {path}. Save it as .csv, .tsv, .xlsx, .parquet, .json, .jsonl or .npz, or "
            "name a folder of images."
        )
    text = read_text(path, reading.encoding or "utf-8")
    return read_records(text) if text.suffix in JSON else read_delimited(text, reading)
