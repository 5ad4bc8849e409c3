"""examples/tutorial.py, on a stand-in for CIFAR-10N and with a tiny encoder."""

import runpy
from pathlib import Path

from tests.examples import public_sources as public

SCRIPT = str(Path(__file__).parents[2] / "examples" / "tutorial.py")


def test_it_finds_the_wrong_labels_and_follows_a_review(tmp_path, monkeypatch, capsys):
    public.cut_network(monkeypatch)
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        monkeypatch.setenv(name, "0")  # so that what seed_everything sets is put back
    Path("data").mkdir()
    public.cifar10(Path("data"), 500)
    public.encoders(tmp_path)

    first = runpy.run_path(SCRIPT)
    report, printed = first["report"], capsys.readouterr().out
    assert first["wrong"].sum() == 100
    assert first["found"].sum() > 90 and report.flagged.sum() < 110
    # So short a run memorises nothing, so the gain shows in the labels and not in the accuracy.
    fixed, truth = first["fixed"], first["data"].true_labels
    assert (fixed.targets != truth[fixed.indices]).sum() < 10 and len(fixed) > 380
    assert first["after"] > 0.9
    assert str(report) in printed and f"{first['after']:.1%} with the fixed ones" in printed
    page = Path("report.html").read_text(encoding="utf-8")
    assert page.count("data:image/") >= report.flagged.sum() and "thing3" in page

    # Row 1 has the right label, so only a reviewer would drop it.
    assert 1 in fixed.indices
    report.decide([1], [None]).save_fixes("fixes.json")
    assert 1 not in runpy.run_path(SCRIPT)["fixed"].indices
