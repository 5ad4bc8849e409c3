import re
import subprocess
import sys
from pathlib import Path

import pytest

import lightning_symnoise
from lightning_symnoise.models import MLP
from tests.runs import Model, N, loader

ROOT = Path(__file__).parents[1]


def test_every_public_name_exists():
    for name in dir(lightning_symnoise):
        assert getattr(lightning_symnoise, name).__name__.endswith(name)


def test_the_command_starts_without_torch():
    code = "import sys, lightning_symnoise.cli; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


def test_the_readmes_code_runs():
    first, *rest = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    features, labels = next(iter(loader()))
    names = {"model": Model(), "loader": loader(), "network": MLP}
    exec(first, names)
    names["report"].decide([0], [-1]).save_fixes("fixes.json")  # as the page would
    exec("".join(rest), names := names | {"features": features, "labels": labels})
    assert 0 not in names["fixed"].indices
    assert len(Path("suspects.csv").read_text().splitlines()) == N + 1


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
