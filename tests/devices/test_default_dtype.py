"""Everything works after ``torch.set_default_dtype(torch.float64)``, and leaves it so."""

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import (
    CRTCallback,
    HSTEnsemble,
    NoiseReport,
    PersistenceCallback,
    Relabelled,
    detectors,
)
from tests.ensemble.made import K, blobs, mlp, quick
from tests.runs import Model, model_with, trainer

X, LABELS, TRUTH = blobs(120)
DATA = TensorDataset(X.double(), LABELS)
METHODS = ["NLS", "AUM", "ConfidentLearning", "CoTeaching", "DivideMix", "PLSLSA", "FeatureDelora"]

pytestmark = pytest.mark.filterwarnings("error:.*could not")


@pytest.fixture(autouse=True)
def _doubles():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    left = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    assert left == torch.float64


def check(report):
    assert report.flagged[LABELS != TRUTH].float().mean() > 0.7
    assert report.score.dtype == torch.float32 and report.score.isfinite().all()


def use(report):
    check(report)
    rows = report.spot_check(30)
    checked = report.calibrate(rows, TRUTH[rows]).decide([0], [None])
    checked.save("report.safetensors"), checked.save_fixes("fixes.json"), checked.to_csv("a.csv")
    assert NoiseReport.load("report.safetensors") == checked
    pooled = NoiseReport.pool([checked, report])
    for one in (report, checked, pooled, report.with_fixes("fixes.json")):
        assert one.score.dtype == torch.float32 and one.score.isfinite().all()
        assert one.transition.sum(1).tolist() == pytest.approx([1] * K, abs=1e-5)
        assert str(one) and len(one.class_noise_rates) == K
    assert checked.to_html() and len(Relabelled(DATA, checked)) < len(DATA)


def test_callbacks():
    def step(self, batch, *_):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    crt, module = CRTCallback(save_report=False), model_with(step, validation_step=step)()
    module.net = mlp(K)
    run = trainer(crt, PersistenceCallback(), max_epochs=4, check_val_every_n_epoch=4)
    run.fit(module, DataLoader(DATA, 20, shuffle=True), DataLoader(DATA, 60))
    run.save_checkpoint("last.ckpt")
    use(crt.report())
    check(crt.report(split="val"))
    assert NoiseReport.from_checkpoint("last.ckpt").score.equal(crt.report().score)


def test_a_sweep():
    crt, module = CRTCallback(sweep=True, save_report=False), Model()
    module.net = mlp(K)
    trainer(crt, max_epochs=2).fit(module, DataLoader(DATA, 20, shuffle=True))
    check(crt.report())


def test_a_pool():
    members = [getattr(detectors, name)(mlp, K, seed=0, optimizer=quick) for name in METHODS]
    trainer(max_epochs=4).fit(pool := HSTEnsemble(members, save_report=False), DataLoader(DATA, 30))
    check(pool.report())
    assert str(pool.stability(TRUTH))
