"""The options of ``symnoise audit`` that decide its result. Reports and fixes files keep them."""

from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from lightning_symnoise._tables import Reading
from lightning_symnoise._tasks import MULTICLASS

_TYPES: dict[str, type] = {
    **dict.fromkeys(["columns", "ignore", "trusted", "unlabelled", "labels"], list),
    **dict.fromkeys(["header", "quotes", "as_classes"], bool),
    "seed": int,
}


@dataclass(frozen=True)
class AuditOptions:
    """``None`` is an option that was not given. ``digest`` is that of the table's cells.

    Once a table has been read, ``label`` is the first of ``labels``, and classes have no ``task``.
    """

    label: str | None = None
    labels: list[str] | None = None
    task: str | None = None
    id: str | None = None
    group: str | None = None
    columns: list[str] | None = None
    ignore: list[str] | None = None
    trusted: list[str] | None = None
    seed: int | None = None
    model: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    unlabelled: list[str] | None = None
    as_classes: bool | None = None
    image_root: str | None = None
    digest: str | None = None

    @property
    def reading(self) -> Reading:
        label = self.label if self.labels is None else self.labels[0]
        label = None if self.labels and "*" in self.labels[0] else label
        layout = self.sheet, self.encoding, self.header, self.quotes
        return Reading(
            label, *layout, classes=self.task in (None, MULTICLASS) and len(self.labels or ()) < 2
        )

    @classmethod
    def of(cls, values: dict[str, Any]) -> "AuditOptions":
        return cls(**{one.name: values.get(one.name) for one in fields(cls)})

    @classmethod
    def stored_in(cls, data: dict[str, Any], path: Path) -> "AuditOptions":
        table = data.get("table")
        if not isinstance(table, dict) or not {"label", "digest"} <= table.keys():
            raise ValueError(
                f"{path} doesn't come from `symnoise audit`, so it can't be matched with a table. "
                "In Python, use lightning_symnoise.Relabelled."
            )
        for name, value in table.items():
            items = value if isinstance(value, list) else []
            if not isinstance(value, _TYPES.get(name, str)) or set(map(type, items)) - {str}:
                raise ValueError(f"{path} is damaged: its option {name!r} is {value!r:.60}.")
        return cls.of(table)

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def after(self, earlier: "AuditOptions") -> "AuditOptions":
        """Options that were not given again stay as they were."""
        if self.label is not None:
            earlier = replace(earlier, labels=None)
        return replace(earlier, **self.given())
