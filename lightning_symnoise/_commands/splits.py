"""Which rows of a table or a folder are for training, and which for validation or testing."""

from lightning_symnoise._tables import SPLIT_NAME, Table


def split_column(table: Table, names: list[str]) -> str | None:
    """The first of these columns whose cells are all names such as "train" and "val"."""
    for name in names:
        if isinstance(cells := table.columns[name], list) and _are_splits(cells):
            return name
    return None


def splits_of(table: Table, column: str | None, ids: list[str] | None) -> list[str] | None:
    """By that column, or else by the folder that each row's id starts with."""
    if column is not None:
        return [cell.strip() for cell in table.texts(column)]
    # In train/1.jpg beside test/2.jpg, a folder of classes would be taken for splits.
    least = 2 if table.contents else 1
    folders = [one.partition("/")[0] * (one.count("/") >= least) for one in ids or ()]
    return folders if _are_splits(folders) else None


def _are_splits(cells: list[str]) -> bool:
    names = {cell.strip() for cell in set(cells)} - {""}
    return len(names) > 1 and all(map(SPLIT_NAME.fullmatch, names))
