"""The command line that tables.py and figure5.py share."""

import argparse
import logging
from pathlib import Path

from _scores import RULES
from _script import quieten
from _sets import Cell, load, source
from _trials import EPOCHS, Trial, usual_epochs

PAPER_SEEDS = 5


def parser_for(about: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about)
    add = parser.add_argument
    add("data", type=Path, help="the folder of mnist.npz and the other sets")
    add("--cache", type=Path, default=Path("lightning_logs/paper/cache"))
    add("--seeds", type=int, default=PAPER_SEEDS, help="to train; 0 only scores what is cached")
    add("--epochs", type=int, help=f"the most for a member: {EPOCHS}, and more on small sets")
    add("--rules", choices=RULES, default="default", help="of the verdicts; trains nothing new")
    add("--steps", type=int, nargs="+", default=range(0, 25, 4), help="of 1.1 each, for Figure 5")
    return parser


def parsed(parser: argparse.ArgumentParser) -> argparse.Namespace:
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"{arguments.data} is not a folder.")
    quieten()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("paper").setLevel(logging.INFO)
    return arguments


def trials(arguments: argparse.Namespace, cell: Cell, train: bool = True) -> list[Trial]:
    """Seeds beyond ``--seeds`` count where they are cached. Without its data, a cell has none."""
    if not source(arguments.data, cell[0]).exists():
        return []
    try:
        task = load(arguments.data, cell, arguments.cache)
    except (OSError, ImportError, ValueError) as error:
        raise SystemExit(f"Cannot read {cell[0]}: {error}") from error
    epochs = arguments.epochs or usual_epochs(task)
    return [
        Trial(task, seed, epochs, arguments.cache, train and seed < arguments.seeds)
        for seed in range(max(arguments.seeds, PAPER_SEEDS))
    ]
