"""Runs the tests in emulated/, whose device can't be taken out of a process again."""

import gc
import multiprocessing
import sys
from pathlib import Path

import pytest
import torch
from torch.utils import backend_registration

import lightning_symnoise.callbacks  # noqa: F401


def run_emulated():
    gc.freeze()
    options = [
        "-q",
        "--tb=short",
        "--show-capture=no",
        "-p",
        "no:cacheprovider",
        "--basetemp",
        Path.cwd() / "temporary",
    ]
    sys.exit(pytest.main([*map(str, options), str(Path(__file__).with_name("emulated"))]))


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot define a device in Python",
)
@pytest.mark.skipif(
    sys.platform != "linux" or torch.accelerator.is_available(),
    reason="a fork is not safe here: run pytest tests/devices/emulated",
)
def test_on_an_emulated_device():
    # A fork has torch and Lightning imported already, which takes as long as the tests do.
    process = multiprocessing.get_context("fork").Process(target=run_emulated)
    process.start()
    process.join()
    assert process.exitcode == 0
