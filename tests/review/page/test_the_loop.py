"""Filter, decide, reload, download, apply and train again, as a user would."""

import lightning as L
import pandas as pd
import torch
import torch.nn.functional as F
from playwright.sync_api import expect
from sklearn.datasets import load_digits, make_blobs
from sklearn.neighbors import KNeighborsClassifier
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback, NoiseReport, Relabelled
from lightning_symnoise.cli import main
from lightning_symnoise.functional import symmetric_noise
from tests.runs import trainer


class Network(L.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))

    def training_step(self, batch):
        return F.cross_entropy(self.layers(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-2)


def fitted(dataset, *callbacks):
    network = Network()
    trainer(*callbacks, max_epochs=25).fit(network, DataLoader(dataset, 128, shuffle=True))
    return network


def test_pictures_from_the_callback_to_a_better_model(reviewer):
    digits = load_digits()
    pictures = (torch.tensor(digits.images).float()[:, None] - 5) / 6
    truth = torch.tensor(digits.target)
    noisy = symmetric_noise(truth[:900], 0.4)
    dataset, crt = TensorDataset(pictures[:900], noisy), CRTCallback(save_report=False)
    before = fitted(dataset, crt)
    report = crt.report()

    page = reviewer.open(report)
    expect(page.locator("#detail .sample img")).to_have_js_property("naturalWidth", 8)
    page.select_option("#label", "3")
    rejected = reviewer.current()
    reviewer.press("r")
    dropped = reviewer.current()
    reviewer.press("d")
    page.click("#clear")
    reviewer.settle_all("Accept")
    reviewer.reload()
    fixed = Relabelled(dataset, reviewer.download())

    labels = {int(row): int(fixed[place][1]) for place, row in enumerate(fixed.indices)}
    assert labels[rejected] == 3 and dropped not in labels
    assert sum(label != truth[row] for row, label in labels.items()) < 0.15 * len(labels)
    old, new = (
        (network.layers(pictures[900:]).argmax(1) == truth[900:]).float().mean()
        for network in (before, fitted(fixed))
    )
    assert new > old + 0.02


def test_a_table_from_the_command_to_a_better_model(reviewer, tmp_path):
    points, classes = make_blobs(500, centers=[[0, 0], [8, 0], [0, 8]], random_state=0)
    names = pd.Series(["cat", "NA", "<b>dog"])
    truth = names[classes].to_numpy()
    noisy = names[symmetric_noise(torch.tensor(classes[:300]), 0.2).numpy()].to_numpy()
    pd.DataFrame({"x": points[:300, 0], "y": points[:300, 1], "kind": noisy}).to_csv(
        "pets.csv", index=False
    )
    audit = ["audit", "pets.csv", "--label", "kind", "--out", "audit"]
    assert main(audit) == 0

    page = reviewer.visit(tmp_path / "audit" / "report.html")
    assert page.locator("#detail dt").all_inner_texts()[:2] == ["x", "y"]
    page.fill("#least", "0.5")
    reviewer.settle_all("Accept")
    page.click("#spot-tab")
    for _ in range(6):
        row = reviewer.asked()
        if truth[row] == noisy[row]:
            reviewer.press("r")
        else:
            reviewer.relabel(truth[row])
    reviewer.reload()
    fixes = str(reviewer.download())

    assert main([*audit, "--fixes", fixes]) == 0
    assert len(NoiseReport.load("audit/report.safetensors").checked) == 6
    expect(reviewer.visit(tmp_path / "audit" / "report.html").locator("#summary")).to_contain_text(
        "Spot-checked"
    )
    assert main(["apply", "pets.csv", "--fixes", fixes, "--out", "fixed.csv"]) == 0

    def accuracy(file):
        table = pd.read_csv(file, keep_default_na=False)
        model = KNeighborsClassifier(1).fit(table[["x", "y"]].to_numpy(), table["kind"])
        return model.score(points[300:], truth[300:])

    assert accuracy("pets.csv") < 0.9 and accuracy("fixed.csv") > 0.97
