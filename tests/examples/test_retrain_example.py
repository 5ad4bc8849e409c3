import runpy
from pathlib import Path

from lightning_symnoise._review import read_fixes


def test_retraining_on_fixed_labels_gives_a_better_model():
    script = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "retrain.py"))
    assert script["after"] > script["before"] + 0.03
    assert len(read_fixes("fixes.json").record.decisions) == len(script["rows"]) > 50
