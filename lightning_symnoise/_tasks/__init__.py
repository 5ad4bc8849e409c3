"""Targets with several parts for each sample: tags, tokens, a mask's classes or numbers.

Evidence is kept and scored for *units*, each a part of one row. A `Task` holds all that differs.
"""

from lightning_symnoise._tasks.base import (
    Edit,
    Edits,
    Evidence,
    Observed,
    Task,
    UnitScores,
    name_of,
    number_of,
)
from lightning_symnoise._tasks.multilabel import MultiLabel
from lightning_symnoise._tasks.pixels import Pixels
from lightning_symnoise._tasks.regression import Regression
from lightning_symnoise._tasks.tokens import Tokens
from lightning_symnoise._tasks.units import Units

MULTICLASS = "multiclass"
TASKS: dict[str, type[Task]] = {one.name: one for one in (MultiLabel, Tokens, Pixels, Regression)}


def checked_task(task: object) -> str:
    if task not in ("auto", MULTICLASS, *TASKS):
        names = ", ".join(f'"{name}"' for name in ("auto", MULTICLASS, *TASKS))
        raise ValueError(f"task must be one of {names}, not {task!r}.")
    return str(task)
