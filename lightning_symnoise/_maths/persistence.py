"""Neural persistence (Rieck et al., 2019), by contracting a layer's graph until nothing is left.

A layer is a complete bipartite graph, and its persistence needs only the weights of a maximum
spanning tree. Each vertex's heaviest edge is in that tree, so all vertices of the larger side can
be merged into the smaller one in a single pass. Boruvka's rounds finish on what remains, which is
square and at least halves each time. The work is the same whatever the values.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_CELLS_IN_CACHE = 1 << 17
_FEW_VERTICES = 100  # for so few, calling the operations of a round costs more than their work


def neural_persistence(weights: Sequence[Tensor]) -> Tensor:
    """Each layer's normalised neural persistence, exactly, on the weights' own device.

    Magnitudes are divided by the largest in all the layers. With S the sum of (1 - w)² over a
    layer's maximum spanning tree and n its inputs plus outputs, its value is √(S + 1) / √(n - 1),
    as in the original authors' code.

    Args:
        weights: One 2-D tensor for each layer. To count a bias, append it as a column.

    Returns:
        ``[layers]``, all NaN if a weight is not finite or every weight is zero.

    >>> neural_persistence([torch.tensor([[1.0, 0.5], [0.25, 0.75]])])
    tensor([0.6614])
    """
    if isinstance(weights, Tensor) and weights.ndim < 3:
        raise TypeError("Expected a sequence of layers. For a single one, pass [weight].")
    layers = list(weights)
    for number, layer in enumerate(layers):
        if layer.ndim != 2 or not layer.numel():
            raise ValueError(
                f"Layer {number} must be 2-D and not empty, but is {list(layer.shape)}."
            )
    if not layers:
        return torch.empty(0)
    trees = [spanning_tree(layer).to(layers[0].device) for layer in layers]
    return of_trees(trees, largest(trees))


def convolution_persistence(weight: Tensor, inputs: int, outputs: int) -> Tensor:
    """The mean over a convolution's filters of the authors' approximation (their Algorithm 3).

    Each filter is scaled by its own maximum. Its tree is taken to hold each corner weight once,
    and then the weights from the largest down, each as often as the filter is applied.

    Args:
        weight: ``[out channels, in channels, *kernel]``.
        inputs, outputs: The number of positions in one channel of the input and of the output.
    """
    corner = torch.zeros(weight.shape[2:], dtype=torch.bool)
    corner[torch.meshgrid(*(torch.tensor([0, n - 1]) for n in corner.shape), indexing="ij")] = True
    corner = corner.flatten()
    left = max(0, inputs + outputs - 1 - int(corner.sum()))
    corner = corner.to(weight.device)
    filters = weight.detach().flatten(0, 1).flatten(1)
    values = []
    for piece in filters.split(max(1, len(filters) // 32, 256)):
        piece = piece.abs().float()
        gaps = (1 - piece / piece.amax(1, keepdim=True).clamp(min=1e-30)).square()
        ordered, order = gaps.sort(dim=1, stable=True)
        repeats = outputs - corner[order].long()
        taken = (left - repeats.cumsum(1) + repeats).clamp(min=0).minimum(repeats)
        squares = 1 + (gaps * corner).sum(1) + (ordered * taken).sum(1)
        values.append((squares / (corner.sum() + taken.sum(1))).sqrt())
    return torch.cat(values).mean()


def diagram(tree: Tensor, scale: Tensor) -> Tensor:
    """``[n, 2]`` births and deaths, with vertices at 0 and edges at 1 - w. The last never dies."""
    deaths = torch.cat([(1 - tree / scale).sort().values, tree.new_full((1,), torch.inf)])
    return torch.stack([torch.zeros_like(deaths), deaths], 1).cpu()


def largest(trees: Sequence[Tensor]) -> Tensor:
    """The largest magnitude in some layers, which is always in one of their trees."""
    return torch.cat(list(trees)).max()


def of_trees(trees: Sequence[Tensor], scale: Tensor) -> Tensor:
    scale = scale + 0 * scale  # infinity becomes NaN, which then reaches every layer
    sums = [((1 - tree / scale).square().sum() + 1) / len(tree) for tree in trees]
    return torch.stack(sums).sqrt()


def spanning_tree(weight: Tensor) -> Tensor:
    """The magnitudes on a maximum spanning tree of a layer, in no order. NaN spreads to them."""
    graph, edges = _merge_larger_side(weight.detach())
    found = [edges]
    sound = math.isfinite(edges.max())
    while sound and len(graph) > 1:
        if graph.is_cpu and len(graph) <= _FEW_VERTICES:
            found.append(_prim(graph))
            break
        graph.fill_diagonal_(-1)
        groups, count, edges = _round(graph)
        found.append(edges)
        if count == 1:
            break
        graph = _merge_columns(_merge_rows(graph, groups, count), groups, count)
    return torch.cat(found).to(torch.promote_types(weight.dtype, torch.float32))


def _merge_larger_side(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The graph on the smaller side, in which an edge may be stored in either direction."""
    tall = weight if weight.shape[0] >= weight.shape[1] else weight.T
    rows, size = tall.shape
    graph = tall.new_zeros(size, size)
    edges = tall.new_empty(rows)
    # Pieces bound the memory. On a CPU they also stay in cache from one operation to the next.
    step = max(64, _CELLS_IN_CACHE // size) if tall.is_cpu else -(-rows // 4)
    for start in range(0, rows, step):
        piece = tall[start : start + step]
        # With a third dimension torch transposes by its general copy, which is the faster one.
        magnitudes = piece.abs()[None].contiguous()[0]
        edges[start : start + step], owners = _row_max(magnitudes)
        graph.scatter_reduce_(0, owners[:, None].expand_as(piece), magnitudes, "amax")
    return graph, edges


def _round(graph: Tensor) -> tuple[Tensor, int, Tensor]:
    """Join each vertex to its heaviest neighbour: their groups, how many, and the edges used."""
    heaviest, partners = _row_max(graph)
    down, above = graph.max(0)
    # Ties go to the lowest vertex, so that no circle of choices is longer than two.
    better = (down > heaviest) | ((down == heaviest) & (above < partners))
    heaviest, partners = heaviest.maximum(down), torch.where(better, above, partners)
    vertices = torch.arange(len(graph), device=graph.device)
    roots = (partners[partners] == vertices) & (vertices < partners)
    partners = torch.where(roots, vertices, partners)
    for _ in range((len(graph) - 1).bit_length()):
        partners = partners[partners]
    edges = heaviest[~roots]
    return (roots.cumsum(0) - 1)[partners], len(graph) - len(edges), edges


def _prim(graph: Tensor) -> Tensor:
    """The edges of a small graph's tree, grown from one vertex."""
    edges = graph.double().numpy()
    edges = np.maximum(edges, edges.T)
    reach, vertex, tree = np.zeros(len(edges)), 0, np.empty(len(edges) - 1)
    for step in range(len(tree)):
        reach[vertex] = edges[:, vertex] = -1
        vertex = np.maximum(reach, edges[vertex], out=reach).argmax()
        tree[step] = reach[vertex]
    return torch.from_numpy(tree).to(graph.dtype)


def _merge_rows(graph: Tensor, groups: Tensor, count: int) -> Tensor:
    merged = graph.new_zeros(count, graph.shape[1])
    return merged.scatter_reduce_(0, groups[:, None].expand_as(graph), graph, "amax")


def _merge_columns(graph: Tensor, groups: Tensor, count: int) -> Tensor:
    merged = graph.new_zeros(len(graph), count)
    return merged.scatter_reduce_(1, groups.expand_as(graph), graph, "amax")


def _row_max(values: Tensor) -> tuple[Tensor, Tensor]:
    if values.is_cpu and values.dtype in (torch.float32, torch.float64):
        places = torch.from_numpy(values.numpy().argmax(1))  # vectorised, unlike torch's
        return values.gather(1, places[:, None])[:, 0], places
    return values.max(1)
