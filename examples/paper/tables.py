"""Tables 1 to 8 of the paper, beside its own figures. A run that is broken off resumes.

    python examples/paper/tables.py DATA

Every cell that is cached is printed, whichever are asked for. See docs/paper.md.
"""

from pathlib import Path

import _layout
from _claims import claims
from _scores import ROWS, curves, results, write_csv
from _sets import GRID, source
from _study import parsed, parser_for, trials

EXTRAS = ("oracle", "steps", "seeds")  # the further trainings of Tables 6, 7 and 8
FIGURE_5 = ("mnist", "sym20")


def main() -> None:
    parser = parser_for(__doc__.splitlines()[0])
    names = [":".join(cell) for cell in GRID]
    parser.add_argument("--cells", nargs="+", choices=names, metavar="DATA:NOISE", help="to train")
    parser.add_argument(
        "--extras",
        nargs="*",
        choices=EXTRAS,
        default=EXTRAS,
        help="which of the further trainings for Tables 6, 7 and 8 to run, in that order",
    )
    parser.add_argument("--csv", type=Path, help="a file for every measured figure")
    arguments = parsed(parser)
    for name in arguments.cells or []:
        if not (path := source(arguments.data, name.partition(":")[0])).exists():
            parser.error(f"{name} needs {path}, which does not exist.")

    study, figure_5 = {}, {}
    for cell, name in zip(GRID, names, strict=True):
        each = trials(arguments, cell, train=name in (arguments.cells or names))
        cached = [trial.only_cached() for trial in each]
        wanted = {extra: each if extra in arguments.extras else cached for extra in EXTRAS}
        study[cell] = results(each, ROWS, arguments.rules)
        if cell in _layout.TABLE_6:
            study[cell].scores |= results(wanted["oracle"], ["oracle"], arguments.rules).scores
        if cell == FIGURE_5:
            figure_5 = curves(wanted["steps"], arguments.steps, arguments.rules)
        if cell[0] == "mnist":
            study[cell].scores |= results(wanted["seeds"], ["seeds"], arguments.rules).scores

    if arguments.csv:
        write_csv(study, arguments.csv)
    numbered = zip((1, 2, 2, 3), ("mnist", "cifar10", "cifar100", "tfinance"), strict=True)
    print(
        *(_layout.errors(study, number, name) for number, name in numbered),
        _layout.f1_scores(study),
        _layout.clothing(study),
        _layout.estimated_rates(study),
        _layout.costs(figure_5),
        _layout.seed_pools(study),
        *_layout.details(study),
        claims(study),
        sep="\n",
    )


if __name__ == "__main__":
    main()
