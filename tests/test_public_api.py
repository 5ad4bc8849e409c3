"""A program written against the release keeps working."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import lightning_symnoise

RELEASED = json.loads(Path(__file__).with_name("released_api.json").read_text(encoding="utf-8"))


def _as_released(argument, before):
    """A required argument may gain a default."""
    required = " ".join([*argument.split()[:2], "required"])
    return required if required in before else argument


def test_every_released_name_takes_the_same_arguments():
    # In a process of its own, because building the manual rewrites signatures.
    command, root = [sys.executable, "-m", "tests.public_api"], Path(__file__).parents[1]
    current = json.loads(subprocess.run(command, cwd=root, check=True, capture_output=True).stdout)
    assert not RELEASED.keys() - current.keys()
    for path, before in RELEASED.items():
        now = current[path] or []
        now = [_as_released(one, before or ()) for one in now]
        assert [one for one in now if one in (before or ())] == (before or []), path
        positional = [one for one in before or () if " POSITIONAL" in one]
        assert now[: len(positional)] == positional, path
        added = [one for one in now if one not in (before or ())]
        assert not [one for one in added if one.endswith(" required")], path


@pytest.mark.parametrize(
    "path",
    [
        "callbacks.CRTCallback",
        "callbacks.PersistenceCallback",
        "ensemble.HSTEnsemble",
        "report.NoiseReport",
        "report.Action",
    ],
)
def test_classes_stay_where_configs_name_them(path):
    module, name = path.split(".")
    found = getattr(import_module(f"lightning_symnoise.{module}"), name)
    assert found is getattr(lightning_symnoise, name)
