import subprocess
import sys
from pathlib import Path

import lightning_symnoise

ROOT = Path(__file__).parents[1]


def test_every_public_name_exists():
    for name in dir(lightning_symnoise):
        assert getattr(lightning_symnoise, name).__name__.endswith(name)


def test_the_command_starts_without_torch():
    code = "import sys, lightning_symnoise.cli; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
