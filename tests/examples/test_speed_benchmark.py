"""examples/benchmarks/speed.py still runs. Its times are not judged here."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

SCRIPT = Path(__file__).parents[2] / "examples" / "benchmarks" / "speed.py"


def test_each_line_is_ours_over_a_peer_or_not_measured():
    parts = ["--parts", "callback", "pool", "persistence"]
    command = [sys.executable, SCRIPT, "--size", "0.005", "--repeats", "1", *parts]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[3:]]
    assert {"gudhi", "SciPy", "Ten separate runs", "A run without it"} <= {row[2] for row in rows}
    for what, ours, _, theirs, ratio in rows:
        if "GPU" in what and not torch.cuda.is_available():
            assert ratio == "not measured"
        else:
            first, second = (float(cell.split()[0].replace(",", "")) for cell in (ours, theirs))
            assert float(ratio) == pytest.approx(first / second, rel=0.02, abs=0.001)
