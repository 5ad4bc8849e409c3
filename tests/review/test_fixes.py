import copy
import json
import pickle
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from lightning_symnoise._report import PredictionHistory
from lightning_symnoise._report.types import COLUMNS
from lightning_symnoise.report import Action, NoiseReport
from tests.report.made import posterior_report, small_report

SAMPLE = Path(__file__).parent / "samples" / "fixes-v1.json"
SAMPLE_2 = SAMPLE.with_name("fixes-v2.json")


def reviewed():
    """A report, and one with a spot check and with decisions that contradict it."""
    report, truth = posterior_report(1_500)
    asked = report.spot_check(100)
    checked = report.calibrate(asked, truth[asked])
    top = [row for row in report.cut().rows.tolist() if row not in asked][:3]
    classes = [int(report.labels[top[0]]), int(truth[top[1]]), None]
    return report, checked.decide(top, classes), top


def rows_of(report, rows, **changes):
    columns = {name: getattr(report, name)[rows] for name in ["ids", *COLUMNS]}
    return replace(report, **columns | changes)


def test_version_1_is_read():
    report = small_report().with_fixes(SAMPLE)
    assert (report.checked.tolist(), report.answers.tolist()) == ([0], [0])
    assert (report.decided.tolist(), report.decisions.tolist()) == ([1, 2, 5], [1, 1, -1])
    assert report.corrected.tolist() == [0, 1, 1, -1, -1, 1]
    assert report.action[[1, 2, 5]].tolist() == [Action.KEEP, Action.RELABEL, Action.DROP]
    assert report.score[[1, 2, 5]].tolist() == [0, 1, 1]
    assert "Decided by a person: 1 kept, 1 relabelled, 1 dropped" in str(report)


def test_version_2_is_read_and_written():
    report = small_report().with_fixes(SAMPLE_2)
    assert (report.checked.tolist(), report.answers.tolist()) == ([0], [0])
    assert (report.decided.tolist(), report.decisions.tolist()) == ([1], [1])
    assert report.disputed.tolist() == [2]
    assert report.decision_log().query("stands and id == '12'")["by"].tolist() == ["Ana", "Ben"]
    report.save_fixes("fixes.json")
    assert json.loads(Path("fixes.json").read_bytes()) == json.loads(SAMPLE_2.read_bytes())


def test_a_saved_report_brings_its_record():
    report = NoiseReport.load(SAMPLE_2.with_name("report-v1-record.safetensors"))
    assert report == small_report().with_fixes(SAMPLE_2)
    assert report.decision_log().equals(small_report().with_fixes(SAMPLE_2).decision_log())
    assert small_report().with_fixes(SAMPLE_2.with_name("report-v1-record.safetensors")) == report


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("]}\n", "", "cut short"),
        ("symnoise/fixes", "other", "not a fixes file"),
        ('"version": 1', '"version": 3', "Upgrade"),
        ('"version": 1', '"version": "1"', '"version" is'),
        ('"index": 5', '"index": 6', "decision 3.*out of range"),
        ('"drop"', '"burn"', '"action" must be'),
        (', "to": 1', "", '"to" is missing'),
        ('"to": 1', '"to": 3', "has 3 classes"),
        ('"id": "15"', '"id": "14"', "damaged"),
        ('[0, "10", 0]', "7", "witnesses"),
        ('"dog"', '"fox"', "other classes"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(old, new, message):
    Path("bad.json").write_text(SAMPLE.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(ValueError, match=message):
        small_report().with_fixes("bad.json")


def test_fixes_and_saved_reports_bring_back_the_same_report():
    report, done, _ = reviewed()
    done.save_fixes("fixes.json")
    assert report.with_fixes("fixes.json") == done
    assert report.with_fixes("fixes.json").with_fixes("fixes.json") == done
    replace(done, _data={"table": {"label": "é"}}).save("saved")
    assert NoiseReport.load("saved") == done
    assert NoiseReport.load("saved")._data == {"table": {"label": "é"}}


def test_decisions_teach_the_calibration_nothing():
    report, truth = posterior_report(1_500)
    asked = report.spot_check(100)
    top = report.cut().rows
    top = top[~torch.isin(top, asked)]
    plain = report.calibrate(asked, truth[asked])
    first = report.decide(top, report.labels[top]).calibrate(asked, truth[asked])
    assert first == plain.decide(top, report.labels[top])
    assert first.score.equal(plain.score.index_fill(0, top, 0))
    assert not first.flagged[top].any()
    assert first.noise_rate == pytest.approx(float(first.score.mean()), abs=1e-6)
    assert not torch.isin(first.spot_check(1_500), top).any()


def test_the_newest_word_on_a_row_counts():
    report = small_report().decide([1], ["cat"])
    assert report.decide([1], ["dog"]).action[1] == Action.KEEP
    assert report.calibrate([1], ["émeu"]).corrected[1] == 2
    assert report.calibrate([1], ["émeu"]).decide([1], [None]).action[1] == Action.DROP


def test_a_decision_outranks_trust_and_fills_a_blank():
    report = small_report(trusted_classes=[0]).decide([0, 3], [1, 2])
    assert report.corrected[[0, 3]].tolist() == [1, 2]


def test_decisions_outvote_a_pool():
    report, done, top = reviewed()
    pooled = NoiseReport.pool([done, report, report])
    for rows in (top, done.checked):
        assert pooled.action[rows].equal(done.action[rows])
        assert pooled.corrected[rows].equal(done.corrected[rows])


def test_fixes_follow_ids_into_a_report_on_the_fixed_data():
    report, done, top = reviewed()
    done.save_fixes("fixes.json")
    stay = (done.action != Action.DROP).nonzero()[:, 0].flip(0)
    later = rows_of(
        report, stay, labels=done.corrected[stay], flagged=torch.ones(len(stay), dtype=torch.bool)
    ).with_fixes("fixes.json")
    settled = torch.isin(stay, torch.cat([done.checked, torch.tensor(top)]))
    assert later.flagged.equal(~settled)
    assert later.noise_rate_interval is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: replace(r, labels=r.labels.roll(1)), "reordered"),
        (lambda r: replace(r, ids=r.ids + len(r)), "none of their ids"),
    ],
)
def test_fixes_for_other_data_are_refused(change, message):
    report, _ = posterior_report(1_500)
    report.decide([0], [None]).save_fixes("fixes.json")
    with pytest.raises(ValueError, match=message):
        change(report).with_fixes("fixes.json")


def test_places_are_no_ids_once_rows_were_cut_out():
    labels = torch.arange(1_000) // 500
    chances = torch.eye(2)[labels] * 0.8 + 0.1
    NoiseReport.from_probabilities(chances, labels).decide([0, 5], [None, 1]).save_fixes("fixes")
    with pytest.raises(ValueError, match="places among 999"):
        NoiseReport.from_probabilities(chances[1:], labels[1:]).with_fixes("fixes")
    later = NoiseReport.from_probabilities(chances[1:], labels[1:], ids=range(1, 1_000))
    assert later.with_fixes("fixes").decided.tolist() == [4]


def test_a_table_has_the_rows_in_order_and_keeps_blanks():
    table = small_report(ids=["=a", "007", "c", "d", "e", "f"]).to_pandas()
    assert table["id"].tolist()[:2] == ["=a", "007"]
    assert table["label"].fillna(-1).tolist() == [0, 1, 2, -1, -1, 1]
    assert table["label_name"].dropna().tolist() == ["cat", "dog", "émeu", "dog"]
    assert table.query("flagged")["action"].tolist() == ["relabel", "drop", "review"]


def test_a_notebook_gets_no_live_markup():
    html = small_report(class_names=["<img src=x>", "<b>", "c"])._repr_html_()
    assert "&lt;img src=x&gt;" in html and "<img" not in html and "<b>" not in html


def test_samples_do_not_stop_a_copy_and_trails_are_compared():
    trail = PredictionHistory(
        *torch.tensor([[1], [0]]), torch.tensor([[2]]), torch.tensor([[torch.nan]])
    )
    report = small_report(_samples=lambda row: row, _prediction_history=trail)
    assert pickle.loads(pickle.dumps(report)) == copy.deepcopy(report) == report
    assert report._samples(3) == 3
    assert report != replace(
        report, _prediction_history=trail._replace(classes=torch.tensor([[1]]))
    )
