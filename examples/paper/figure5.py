"""Figure 5: error and spread as an ensemble gains members, and as a run gets longer and slower.

    python examples/paper/figure5.py DATA

It shares its trainings with tables.py.
"""

from pathlib import Path

import numpy as np
from _layout import figure, table
from _scores import curves
from _script import band, panels
from _study import parsed, parser_for, trials
from _trials import epochs_at


def main() -> None:
    parser = parser_for(__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("lightning_logs/paper"), help="a folder")
    arguments = parsed(parser)
    found = curves(trials(arguments, ("mnist", "sym20")), arguments.steps, arguments.rules)
    if len(found) < 2 or min(len(curve.errors) for curve in found.values()) < 2:
        parser.error(f"A spread needs {arguments.data / 'mnist.npz'} and --seeds 2 or more.")

    drawing, grid = panels(2, 2)
    axes = {
        "HST": ("Members", np.arange(found["HST"].errors.shape[1]) + 1),
        "CRT": ("Epochs", np.array([epochs_at(step) for step in arguments.steps])),
    }
    for (top, bottom), (name, (label, x)) in zip(grid.T, axes.items(), strict=True):
        errors = found[name].errors
        band(top, x, errors, marker="o")
        bottom.plot(x, errors.std(0, ddof=1), marker="o")
        top.set(title=f"{name}, {len(errors)} seeds", ylabel="Error, %")
        bottom.set(xlabel=label, ylabel="Standard deviation, points", ylim=(0, None))
        print(table(name, [label, *map(str, x)], [["Error, %", *map(figure, errors.T)]]))
    arguments.out.mkdir(parents=True, exist_ok=True)
    suffix = "" if arguments.rules == "default" else "-paper-rules"
    drawing.savefig(path := arguments.out / f"paper-figure5{suffix}.png", dpi=80)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
