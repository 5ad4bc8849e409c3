"""The ``symnoise`` command. Subcommands are imported when run, so that help needs no torch."""

import argparse
import sys
import traceback
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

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
    try:
        with warnings.catch_warnings():
            # Lightning's use of torch, which no user can change.
            warnings.filterwarnings("ignore", ".*LeafSpec.*")
            _run(options, rest)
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

    text = "Plant wrong labels in scikit-learn's digits, train, and find them again."
    demo = commands.add_parser("demo", help=text, description=text, allow_abbrev=False)
    demo.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the folder for the results"
    )
    commands.add_parser(
        "fit", help="Train from a config file, and report the suspect labels.", add_help=False
    )
    return parser


def _run(options: argparse.Namespace, rest: list[str]) -> None:
    if options.command == "demo":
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
