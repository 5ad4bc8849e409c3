"""Node and graph classification with PyTorch Geometric."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch_geometric import nn as gnn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader, NodeLoader
from torch_geometric.sampler import BaseSampler, SamplerOutput

from tests.modules.harness import D, H, K, Pattern, check, hits, jitter, mlp, planted


class OneGraph(Pattern):
    """A graph in which every node has two neighbours of its true class."""

    def build(self):
        self.nodes = x, y, true = planted(400)
        order, part = true.argsort(), torch.arange(400) % 10
        edges = torch.stack([torch.cat([order.roll(1), order.roll(-1)]), order.repeat(2)])
        masks = {"train_mask": part < 6, "val_mask": part > 6, "test_mask": part == 6}
        self.graph = Data(x=x, y=y, edge_index=edges, **masks)

    def answers(self, split, name):
        return self.nodes.y.where(self.graph[f"{split}_mask"], -1), self.nodes.true


class NodeMasks(OneGraph):
    """Lightning-AI/tutorials, course_UvA-DL/06-graph-neural-networks/GNN_overview.py, for nodes."""

    epochs = 20

    def build(self):
        super().build()
        self.model = gnn.GCN(D, H, 2, K, dropout=0.1)

    def loader(self, split):
        return DataLoader([self.graph], batch_size=1)

    def forward(self, graph, mode):
        scores, mask = self.model(graph.x, graph.edge_index), graph[f"{mode}_mask"]
        return F.cross_entropy(scores[mask], graph.y[mask]), hits(scores[mask], graph.y[mask])

    def training_step(self, batch, batch_idx):
        return self.forward(batch, "train")[0]

    def validation_step(self, batch, batch_idx):
        self.log("accuracy", self.forward(batch, "val")[1], batch_size=1)


class Neighbours(BaseSampler):
    """Stands in for NeighborSampler, which needs a compiled extension."""

    def __init__(self, edges):
        self.edges = edges

    def sample_from_edges(self, index, neg_sampling=None):
        raise NotImplementedError

    def sample_from_nodes(self, index):
        edges = self.edges[:, torch.isin(self.edges[1], index.node)]
        others = edges[0][~torch.isin(edges[0], index.node)].unique()
        nodes = torch.cat([index.node, others])
        row, col = (edges[..., None] == nodes).long().argmax(-1)
        return SamplerOutput(nodes, row, col, None, metadata=(index.input_id, None))


class GraphSage(OneGraph):
    """pyg-team/pytorch_geometric, examples/pytorch_lightning/graph_sage.py"""

    def build(self):
        super().build()
        self.model = gnn.GraphSAGE(D, H, 2, K, dropout=0.2, norm="batch_norm")

    def loader(self, split):
        seeds, sampler = self.graph[f"{split}_mask"], Neighbours(self.graph.edge_index)
        return NodeLoader(self.graph, sampler, seeds, batch_size=50, shuffle=split == "train")

    def forward(self, x, edges):
        return self.model(x, edges)

    def seeds(self, graph):
        return self(graph.x, graph.edge_index)[: graph.batch_size], graph.y[: graph.batch_size]

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(*self.seeds(batch))

    def validation_step(self, batch, batch_idx):
        scores, labels = self.seeds(batch)
        self.log("accuracy", hits(scores.softmax(-1), labels), batch_size=len(labels))


class Gin(Pattern):
    """pyg-team/pytorch_geometric, examples/pytorch_lightning/gin.py"""

    sizes, epochs = (160, 80), 6

    def build(self):
        self.conv = gnn.GINConv(mlp(H), train_eps=True)
        self.classifier = nn.Sequential(nn.BatchNorm1d(H), nn.Dropout(0.1), nn.Linear(H, K))

    def item(self, x, y, index, train):
        ring = torch.arange(3 + index % 2)
        edges = torch.stack([ring, ring.roll(1)])
        return Data(x=jitter(x.repeat(len(ring), 1)), edge_index=edges, y=y[None])

    def loader(self, split):
        return DataLoader(self.items(split), batch_size=32, shuffle=split == "train")

    def forward(self, x, edges, graph_of):
        return self.classifier(gnn.global_add_pool(self.conv(x, edges), graph_of))

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch.x, batch.edge_index, batch.batch), batch.y)

    def validation_step(self, batch, batch_idx):
        scores = self(batch.x, batch.edge_index, batch.batch)
        self.log("accuracy", hits(scores.softmax(-1), batch.y), batch_size=len(scores))


class Molecules(Gin):
    """Lightning-AI/tutorials, course_UvA-DL/06-graph-neural-networks/GNN_overview.py, for graphs.

    It has one logit, and replaces the batch's labels with floats.
    """

    classes = 2

    def build(self):
        self.conv, self.head = gnn.GraphConv(D, H), nn.Linear(H, 1)

    def forward(self, graphs):
        pooled = gnn.global_mean_pool(self.conv(graphs.x, graphs.edge_index), graphs.batch)
        score = self.head(pooled).squeeze(-1)
        graphs.y = graphs.y.float()
        loss = F.binary_cross_entropy_with_logits(score, graphs.y)
        return loss, ((score > 0) == graphs.y).float().mean()

    def training_step(self, batch, batch_idx):
        return self.forward(batch)[0]

    def validation_step(self, batch, batch_idx):
        self.log("accuracy", self.forward(batch)[1], batch_size=len(batch))


@pytest.mark.parametrize("pattern", [NodeMasks, GraphSage, Gin, Molecules])
def test_unchanged(pattern):
    check(pattern)
