"""Chooses the reader for a path."""

from pathlib import Path

from lightning_symnoise._tables.formats.arrays import read_arrays
from lightning_symnoise._tables.formats.delimited import read_delimited
from lightning_symnoise._tables.formats.folder import read_folder
from lightning_symnoise._tables.formats.json_lines import read_json_lines
from lightning_symnoise._tables.table import Table, check_rows, check_size

MOST_TEXT_MB = 250


def read_table(
    path: Path, label: str | None, sheet: str | None = None, encoding: str | None = None
) -> Table:
    """``label`` helps to find the header, the sheet or the arrays."""
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    table = read_folder(path) if path.is_dir() else _read(path, label, sheet, encoding or "utf-8")
    if not len(table):
        raise ValueError(f"{path} has no rows of data.")
    check_rows(len(table), path)
    return table


def _read(path: Path, label: str | None, sheet: str | None, encoding: str) -> Table:
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        from lightning_symnoise._tables.formats.excel import read_excel

        return read_excel(path, label, sheet)
    if sheet is not None:
        raise ValueError(f"--sheet is for Excel workbooks, and {path} isn't one.")
    if suffix in (".parquet", ".pq"):
        from lightning_symnoise._tables.formats.parquet import read_parquet

        return read_parquet(path)
    if suffix == ".npz":
        return read_arrays(path, label)
    if suffix not in (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json"):
        raise ValueError(
            f"Can't read {path}. Save it as .csv, .tsv, .xlsx, .parquet, .jsonl or .npz, or name "
            "a folder of images."
        )
    check_size(path.stat().st_size, MOST_TEXT_MB, str(path))
    if "json" in suffix:
        return read_json_lines(path, encoding)
    return read_delimited(path, label, encoding)
