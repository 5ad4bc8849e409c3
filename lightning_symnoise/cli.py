"""The ``symnoise`` command. Subcommands are imported when run, so that help needs no torch."""

import argparse
import io
import sys
import traceback
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

__all__ = ["main"]

# The packages whose errors are written for users. Any other error keeps its traceback, because
# it points into the user's own model.
_EXPLAINING = ("lightning_symnoise", "lightning", "jsonargparse")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command on ``argv``, the process's arguments by default, and return its status."""
    parser = _parser()
    options, rest = parser.parse_known_args(argv)
    if rest and options.command != "fit":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A class's name that the console can't show is no reason to fail.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            # Lightning's use of torch, which no user can change.
            warnings.filterwarnings("ignore", ".*LeafSpec.*")
            _run(options, rest)
    except KeyboardInterrupt:
        print(f"symnoise {options.command}: interrupted", file=sys.stderr)
        return 130
    except SystemExit as stop:
        # Lightning turns the signal into an exit with status 0.
        if type(stop).__name__ != "SIGTERMException":
            raise
        print(f"symnoise {options.command}: terminated", file=sys.stderr)
        return 143
    except Exception as error:
        # jsonargparse buries a constructor's error in a list of the types that it tried.
        cause = (_raiser(error) == "jsonargparse" and error.__cause__) or error
        if not _explains_itself(cause):
            raise
        print(f"symnoise {options.command}: error: {cause}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="symnoise", description="Find wrong labels in training data.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=version("lightning-symnoise"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    _add_audit(commands)
    _add_apply(commands)
    text = "Plant wrong labels in scikit-learn's digits, train, and find them again."
    demo = commands.add_parser("demo", help=text, description=text, allow_abbrev=False)
    demo.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the folder for the results"
    )
    commands.add_parser(
        "fit", help="Train from a config file, and report the suspect labels.", add_help=False
    )
    return parser


def _add_audit(commands: Any) -> None:
    text = "Find the wrong labels in a table or a folder of images, and write a review page."
    limits = (
        "Limits: 1,000,000 rows or 200,000 images; 25,000 classes; 250 MB of CSV, JSON or "
        "unpacked Excel; 2,000 MB of unpacked Parquet or .npz."
    )
    parser = commands.add_parser(
        "audit", help=text, description=text, epilog=limits, allow_abbrev=False
    )
    add = parser.add_argument
    add(
        "path",
        type=Path,
        metavar="PATH",
        help="a CSV, TSV, Excel, Parquet, JSON or .npz file, or a folder of images with one "
        "subfolder for each class or split",
    )
    add("--label", metavar="COLUMN", help="the column of labels; not needed for a folder")
    add(
        "--labels",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="in its place, a column for each tag or regression output; * matches any text",
    )
    add(
        "--task",
        choices=["multiclass", "multilabel", "regression"],
        help="what the labels are (default: told from them, where they leave no doubt)",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
    add("--fixes", type=Path, metavar="FILE", help="decisions from the page, to follow and learn")
    add("--id", metavar="COLUMN", help="the column that names each row")
    add("--group", metavar="COLUMN", help="rows that share its value never judge each other")
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("--columns", **several, metavar="COLUMN", help="use these columns only")
    add("--ignore", **several, metavar="COLUMN", help="leave these columns out")
    add("--trusted", **several, metavar="CLASS", help="classes whose labels are all right")
    add(
        "--model",
        metavar="NAME",
        help="what embeds text and images: fast; best, which also reads the class "
        "names; a Hugging Face name; or a folder",
    )
    add("--seed", type=int, metavar="N", help="the random seed (default: 0)")
    add("--device", default="auto", help="cpu, mps, cuda or cuda:N (default: a GPU, if any)")
    add("--sheet", metavar="NAME", help="the Excel sheet (default: the one with the label column)")
    add("--encoding", metavar="NAME", help="a text file's encoding (default: utf-8)")
    either = argparse.BooleanOptionalAction
    add(
        "--header",
        action=either,
        help="whether a row names the columns; if not, they are 1, 2, ...",
    )
    add("--quotes", action=either, help="whether quotation marks enclose cells, or are just text")
    add("--unlabelled", **several, metavar="VALUE", help="labels that mean no label, such as -1")
    add("--as-classes", action="store_const", const=True, help="take ratings or lists as classes")
    add(
        "--image-root",
        metavar="DIR",
        help="where images' paths start (default: the table's folder)",
    )


def _add_apply(commands: Any) -> None:
    text = "Write a corrected copy of an audited table or folder."
    add = commands.add_parser("apply", help=text, description=text, allow_abbrev=False).add_argument
    add("path", type=Path, metavar="PATH", help="the file or folder that was audited")
    add(
        "--fixes",
        type=Path,
        required=True,
        metavar="FILE",
        help="your decisions from the page, or report.safetensors for the report's proposals",
    )
    add(
        "--policy",
        choices=["actions", "clean", "relabel", "drop", "decided"],
        default="actions",
        help="with a report, what happens to undecided suspects, as for Relabelled, whose default "
        "is clean (default: actions)",
    )
    add("--out", type=Path, required=True, metavar="FILE", help="the copy, which must not exist")


def _run(options: argparse.Namespace, rest: list[str]) -> None:
    if options.command == "audit":
        from lightning_symnoise._commands.audit import audit_path
        from lightning_symnoise._commands.options import AuditOptions

        settings = AuditOptions.of(vars(options))
        audit_path(options.path, options.out, settings, options.fixes, options.device)
    elif options.command == "apply":
        from lightning_symnoise._commands.apply import apply_fixes

        apply_fixes(options.path, options.fixes, options.out, options.policy)
    elif options.command == "demo":
        from lightning_symnoise._commands.demo import demo

        demo(options.out)
    else:
        from lightning_symnoise._commands.fit import fit

        fit(rest)


def _raiser(error: BaseException) -> str:
    """The package in which the error was raised."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__", "").partition(".")[0]


def _explains_itself(error: BaseException) -> bool:
    slip = isinstance(error, AssertionError | AttributeError | LookupError | NameError)
    return isinstance(error, OSError) or (_raiser(error) in _EXPLAINING and not slip)
