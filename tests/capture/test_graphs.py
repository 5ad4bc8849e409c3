"""PyTorch Geometric: a label for each node of one graph, or for each of many graphs."""

import lightning as L
import pytest
import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader

from lightning_symnoise import CRTCallback, Relabelled
from tests.runs import seed, trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*", "ignore:Trying to infer")
NODES, CLASSES = 900, 3


@pytest.fixture
def pyg():
    return pytest.importorskip("torch_geometric")


def planted(count):
    seed()
    truth = torch.arange(count) % CLASSES
    wrong = torch.rand(count) < 0.15
    return truth, torch.where(wrong, (truth + torch.randint(1, CLASSES, (count,))) % CLASSES, truth)


def citations(pyg):
    truth, labels = planted(NODES)
    sources = torch.arange(NODES).repeat(4)
    edges = torch.stack([sources, (sources + CLASSES * torch.randint(300, sources.shape)) % NODES])
    x, part = torch.randn(NODES, 8) + 2 * F.one_hot(truth, 8), torch.rand(NODES)
    masks = {"train_mask": part < 0.6, "val_mask": part >= 0.6}
    return pyg.data.Data(x, edges, y=labels, **masks), truth


class Graphs(L.LightningModule):
    def __init__(self, pyg, step, validate=None):
        super().__init__()
        self.first, self.second = pyg.nn.GCNConv(8, 16), pyg.nn.GCNConv(16, CLASSES)
        self.step, self.validate = step, validate or step

    def forward(self, graph):
        return self.second(self.first(graph.x, graph.edge_index).relu(), graph.edge_index)

    def training_step(self, graph, batch_idx):
        return self.step(self(graph), graph, graph.get("train_mask"))

    def validation_step(self, graph, batch_idx):
        self.validate(self(graph), graph, graph.get("val_mask"))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.03)


def masked(logits, graph, mask):
    return F.cross_entropy(logits[mask], graph.y[mask])


def assert_finds(report, labels, truth):
    assert report.labels.equal(labels[report.ids])
    wrong = (labels != truth)[report.ids]
    assert 2 * (report.flagged & wrong).sum() / (report.flagged.sum() + wrong.sum()) > 0.85


@pytest.mark.parametrize("indices", [False, True])
def test_nodes_under_a_mask(pyg, indices):
    graph, truth = citations(pyg)
    expected = [graph[name].nonzero()[:, 0] for name in ("train_mask", "val_mask")]
    if indices:
        graph.train_mask, graph.val_mask = (ids.flip(0) for ids in expected)
    crt, data = CRTCallback(), pyg.loader.DataLoader([graph])
    module = Graphs(pyg, masked, None if indices else lambda logits, *_: logits.argmax(1))
    trainer(crt, max_epochs=40).fit(module, data, data)
    for split, ids in zip(("train", "val"), expected, strict=True):
        report = crt.report(split=split)
        assert report.ids.equal(ids) and "node numbers" in str(report)
        assert_finds(report, graph.y, truth)
    assert crt.state_dict()["history"]["features"] is not None
    with pytest.raises(ValueError, match="nodes"):
        Relabelled([graph], crt.report())


def test_sampled_neighbourhoods(pyg):
    graph, truth = citations(pyg)

    def sample(seeds):
        seeds = torch.tensor(seeds)
        near = graph.edge_index[1, torch.isin(graph.edge_index[0], seeds)].unique()
        nodes = torch.cat([seeds, near[~torch.isin(near, seeds)]])
        edges = pyg.utils.subgraph(nodes, graph.edge_index, relabel_nodes=True)[0]
        return pyg.data.Data(graph.x[nodes], edges, y=graph.y[nodes], n_id=nodes, seeds=len(seeds))

    crt, module = CRTCallback(), Graphs(pyg, lambda z, part, _: masked(z, part, slice(part.seeds)))
    data = DataLoader(list(range(100, NODES)), 100, shuffle=True, collate_fn=sample)
    trainer(crt, max_epochs=8).fit(module, data)
    assert crt.report().ids.tolist() == list(range(100, NODES))
    assert_finds(crt.report(), graph.y, truth)


def test_whole_graphs_are_found_and_relabelled(pyg):
    truth, labels = planted(400)
    ring = torch.tensor([[0, 1, 2], [1, 2, 0]])
    graphs = [
        pyg.data.Data(torch.randn(3, 8) + 2 * F.one_hot(one, 8), ring, y=label[None])
        for one, label in zip(truth, labels, strict=True)
    ]
    pooled = pyg.nn.global_mean_pool
    module = Graphs(pyg, lambda z, batch, _: F.cross_entropy(pooled(z, batch.batch), batch.y))
    crt = CRTCallback()
    trainer(crt, max_epochs=8).fit(module, pyg.loader.DataLoader(graphs, 40, shuffle=True))
    assert_finds(report := crt.report(), labels, truth)
    fixed = Relabelled(graphs, report, policy="relabel")
    assert next(iter(pyg.loader.DataLoader(fixed, 400))).y.equal(report.suggested)
    assert torch.cat([one.y for one in graphs]).equal(labels)
    weighted = next(iter(pyg.loader.DataLoader(Relabelled(graphs, report, policy="weight"), 400)))
    torch.testing.assert_close(weighted.weight.flatten(), 1 - report.score, atol=1e-3, rtol=0)
