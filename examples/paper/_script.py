"""What the scripts share: their command line, their figures and their printed numbers."""

import argparse
import logging
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from _settings import SETTINGS, Setting
from _sources import mnist
from _training import Trainings
from matplotlib.axes import Axes
from matplotlib.figure import Figure

CLEAN, NOISY = "tab:green", "tab:red"
NOISY_SHADES = {1: "tab:orange", 2: "tab:red", 3: "tab:purple"}  # by period of injection


def main(name: str, about: str, draw: Callable[[Trainings, Setting], Figure]) -> None:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("mnist", type=Path, help="mnist.npz, with its test rows")
    parser.add_argument("--setting", choices=SETTINGS, default="quick")
    parser.add_argument("--cache", type=Path, default=Path("lightning_logs/paper/cache"))
    parser.add_argument("--out", type=Path, default=Path("lightning_logs/paper"), help="a folder")
    args = parser.parse_args()
    quieten()
    try:
        figure = draw(mnist(args.mnist, args.cache), SETTINGS[args.setting])
    except (FileNotFoundError, ValueError) as error:
        parser.error(str(error))
    args.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(path := args.out / f"paper-{name}.png", dpi=80)
    print(f"Wrote {path}")


def quieten() -> None:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", ".*(many workers|LeafSpec)")
    torch.set_flush_denormal(True)  # a fitted network's tiny gradients would slow the CPU


def panels(rows: int, columns: int) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(11, 0.6 + 3 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns)


def band(axes: Axes, x: np.ndarray, by_seed: np.ndarray, **style: str) -> None:
    """The mean of ``[seeds, len(x)]`` values, over a band from the lowest seed to the highest."""
    (line,) = axes.plot(x, by_seed.mean(0), **style)
    axes.fill_between(x, by_seed.min(0), by_seed.max(0), color=line.get_color(), alpha=0.12, lw=0)


def show(what: str, by_seed: np.ndarray, form: str = ".3f") -> None:
    each = ", ".join(format(value, form) for value in by_seed)
    print(f"{what}: {np.mean(by_seed):{form}} ({each})")
