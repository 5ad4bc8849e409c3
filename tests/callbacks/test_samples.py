"""Each route's report finds the samples and ids of its rows."""

import copy
import csv
import gc
import os
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset

from lightning_symnoise import CRTCallback, HSTEnsemble, NoiseReport, Relabelled, audit
from lightning_symnoise._logging import publishing
from lightning_symnoise._samples import viewable
from tests.callbacks.test_held_out import Judged
from tests.images import Folder, shade
from tests.runs import K, N, Scripted, index_of, loader, rows, script, trainer

PART = list(range(N - 1, 5, -1))


def wrong_about_some():
    """A script that always gives every fifth row another class."""
    labels = rows()[1]
    return torch.where(torch.arange(N) % 5 == 0, (labels + 1) % K, labels).expand(6, -1)


def fit(data, val=None, model=None, **options):
    crt = CRTCallback("all", **options)
    model = model or Judged(wrong_about_some())
    trainer(crt).fit(model, loader(data), val and DataLoader(val, 8))
    return crt


def fit_pool(data, **options):
    pool = HSTEnsemble([nn.Linear(5, K), nn.Linear(5, K)], 0.2, **options)
    trainer(max_epochs=1).fit(pool, loader(data))
    return pool


def samples_of(report):
    return [viewable(report._samples(row)) for row in range(len(report))]


def test_pictures_and_paths_reach_the_page_with_no_argument():
    folder = Folder()
    crt = fit(Subset(folder, PART), Subset(Folder(root="held"), [3, 1, 2]))
    report = crt.report()
    assert report.ids.tolist() == PART
    assert list(map(shade, samples_of(report))) == PART
    val = samples_of(crt.report(split="val"))
    assert [one.values["path"] for one in val] == ["held/3.png", "held/1.png", "held/2.png"]
    for page in (report.to_html(), Path(crt.report_dir, "report.html").read_text("utf-8")):
        assert "data:image/" in page
        assert report.flagged.any()
        assert all(f"images/{k}.png" in page for k in report.ids[report.flagged].tolist())
    assert "held/" in Path(crt.report_dir, "val-report.html").read_text("utf-8")
    assert list(map(shade, samples_of(fit_pool(Subset(folder, PART)).report()))) == PART


def test_rows_named_by_the_step_keep_their_own_pictures():
    class Named(Scripted):
        def training_step(self, batch, batch_idx):
            ids = [f"n{k}" for k in index_of(batch[0]).tolist()]
            return {"loss": super().training_step(batch, batch_idx), "symnoise": {"ids": ids}}

    report = fit(Subset(Folder(), PART), model=Named(script())).report()
    assert [f"n{shade(one)}" for one in samples_of(report)] == report.ids


def test_the_function_gets_ids_and_only_those_of_the_training_data():
    folder = Folder()
    shared = fit(Subset(folder, PART), Subset(folder, [4, 2]), samples="row {}".format)
    assert [one.text for one in samples_of(shared.report())] == [f"row {k}" for k in PART]
    assert [one.text for one in samples_of(shared.report(split="val"))] == ["row 4", "row 2"]
    apart = fit(folder, Folder(5, "held"), samples="row {}".format)
    assert list(map(shade, samples_of(apart.report(split="val")))) == [0, 1, 2, 3, 4]
    pool = fit_pool(folder, samples=str.upper, ids="path")
    assert pool.report()._samples(3) == "IMAGES/3.PNG"


def test_own_ids_reach_the_report_and_the_csv():
    folder = Folder()
    crt = fit(Subset(folder, PART), Folder(2, "held"), ids="path")
    paths = [f"images/{k}.png" for k in PART]
    assert crt.report().ids == paths
    assert crt.report(split="val").ids == ["held/0.png", "held/1.png"]
    with Path(crt.report_dir, "report.csv").open(newline="") as file:
        assert {int(r["index"]): r["id"] for r in csv.DictReader(file)} == dict(enumerate(paths))
    folder.keys = np.arange(N) + 100
    for ids in ("keys", folder.keys, [k + 100 for k in PART]):
        assert (fit(Subset(folder, PART), ids=ids).report().ids - 100).tolist() == PART


def test_a_second_round_on_fixed_data_keeps_paths_and_pictures():
    folder = Folder()
    first = fit(folder, ids="path").report()
    kept = (~first.flagged).nonzero()[:, 0].tolist()
    second = fit(Relabelled(folder, first, policy="drop"), ids="path").report()
    assert list(map(shade, samples_of(second))) == kept != list(range(N))
    assert second.ids == [f"images/{k}.png" for k in kept]


@pytest.mark.parametrize(
    ("ids", "words"),
    [("name", "has no 'name'"), ([1, 2], "2 ids for 37"), ([1] * N, "only 1 different")],
)
def test_unusable_ids_cost_only_the_ids(ids, words):
    with pytest.warns(UserWarning, match=words):
        crt = fit(Folder(), ids=ids)
    assert NoiseReport.load(f"{crt.report_dir}/report.safetensors").ids.tolist() == list(range(N))


@pytest.mark.parametrize("options", [{"samples": [1]}, {"ids": 3}, {"log_samples": "no"}])
def test_bad_arguments_are_refused(options):
    with pytest.raises(TypeError, match=f"{next(iter(options))} must be"):
        CRTCallback(**options)


def test_a_failing_function_costs_only_pictures():
    with pytest.warns(UserWarning, match="could not be loaded.*ZeroDivisionError"):
        crt = fit(Folder(), samples=lambda _: 1 / 0)
    assert Path(crt.report_dir, "report.html").exists()


def test_slow_storage_does_not_hold_up_the_end(monkeypatch):
    monkeypatch.setattr(publishing, "_SECONDS_OF_READING", 0)
    asked = []
    with pytest.warns(UserWarning, match="some are left out"):
        fit(Folder(), samples=asked.append)
    assert len(asked) == 1


def test_ctrl_c_reads_no_sample_but_the_report_still_can():
    class Impatient(Judged):
        def on_train_epoch_start(self):
            if self.current_epoch == 2:
                raise RuntimeError("as Ctrl-C does, through on_exception")

    asked = []
    crt = CRTCallback(samples=asked.append)
    with pytest.raises(RuntimeError, match="Ctrl-C"):
        trainer(crt).fit(Impatient(wrong_about_some()), loader())
    assert sorted(os.listdir(crt.report_dir)) == ["report.csv", "report.safetensors"]
    assert not asked
    crt.report().to_html()
    assert asked


@pytest.mark.parametrize("route", [fit, fit_pool])
def test_copies_do_not_carry_the_data(route):
    class Unmovable(Folder):
        def __reduce_ex__(self, protocol):
            raise AssertionError("the dataset was copied")

    data = Unmovable()
    for samples in (None, data.__getitem__, lambda k: data[k]):
        reporter = route(data, samples=samples)
        assert pickle.loads(pickle.dumps(reporter.report())) == reporter.report()
        for twin in (pickle.loads(pickle.dumps(reporter)), copy.deepcopy(reporter)):
            assert twin.report() == reporter.report()
        assert pickle.loads(pickle.dumps(reporter)).report()._samples is None


def test_a_restored_history_does_not_show_the_pictures_of_other_data():
    crt = fit(Folder())
    crt.load_state_dict(fit(Subset(Folder(), range(N - 1, -1, -1))).state_dict())
    assert crt.report()._samples is None


SCRIPT = """
from torch import nn
from torch.utils.data import DataLoader, Subset
from lightning_symnoise import CRTCallback, HSTEnsemble
from tests.images import Folder, shade
from tests.runs import K, loader, trainer

if __name__ == "__main__":
    crt = CRTCallback(ids="path")
    pool = HSTEnsemble([nn.Linear(5, K), nn.Linear(5, K)], 0.2)
    part, held = list(range(30, 4, -1)), DataLoader(Folder(9, "held"), 4)
    fitter = trainer(crt, strategy="ddp_fork", devices=2, max_epochs=2)
    fitter.fit(pool, loader(Subset(Folder(), part)), held)
    assert crt.report().ids == [f"images/{k}.png" for k in part]
    for report, ids in (crt.report(), part), (pool.report(), part), (crt.report(split="val"), None):
        found = [shade(report._samples(row)) for row in range(len(report))]
        assert found == (ids or list(range(9))), found
"""


def test_spawned_processes_hand_samples_and_ids_back():
    Path("train.py").write_text(SCRIPT)
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "train.py"], env=environment, check=True, timeout=240)


def test_an_audit_shows_pictures_and_rows_and_lets_embeddings_go():
    labels = np.arange(20) % 2
    pictures = np.arange(20, dtype=np.uint8).repeat(16).reshape(20, 4, 4)
    assert list(map(shade, samples_of(audit(pictures, labels, progress=False)))) == list(range(20))

    table = pd.DataFrame({"age": range(20), "town": ["Ur", "Kish"] * 5 + ["Ur"] * 10})
    report = audit(table, labels, progress=False)
    table.sort_values("age", ascending=False, inplace=True)
    assert samples_of(report)[3].values == {"age": "3", "town": "Kish"}

    embeddings = np.random.default_rng(0).random((20, 100))
    report, alive = audit(embeddings, labels, progress=False), weakref.ref(embeddings)
    del embeddings
    gc.collect()
    assert alive() is None
