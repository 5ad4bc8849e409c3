import runpy
from pathlib import Path

import pytest

from tests.tasks.planted import TASKS


@pytest.mark.parametrize("task", TASKS)
def test_the_example_finds_its_planted_errors(task):
    script = runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{task}.py"))
    wrong, report = script["wrong"], script["report"]
    assert report.task == task and Path(f"{task}.html").exists()
    assert report.flagged[wrong].float().mean() > 0.7
    assert report.flagged[wrong].sum() > 0.6 * report.flagged.sum()
    assert len(script["fixed"]) > 0.7 * len(wrong)
