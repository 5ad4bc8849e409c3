"""What neural persistence costs, beside gudhi and SciPy."""

import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

import gudhi
import numpy as np
import torch
from _timing import Figure, Model, has, loader, mlp, run, time_hooks
from scipy import sparse
from torch import Tensor

from lightning_symnoise import PersistenceCallback
from lightning_symnoise.functional import neural_persistence


def matrices(rows: int) -> dict[str, Tensor]:
    columns = 4 * rows
    return {
        f"{rows} by {columns}": torch.randn(rows, columns),
        "transposed": torch.randn(columns, rows),
        "five values": torch.randint(-2, 3, (rows, columns)).float(),
        "99% pruned": torch.randn(rows, columns) * (torch.rand(rows, columns) < 0.01),
        "16 diagonal blocks": torch.block_diag(*torch.randn(16, rows // 16, columns // 16)),
        "rank one": torch.randn(rows, 1) * torch.randn(1, columns),
        "one row": torch.randn(1, columns),
        "64 by 128": torch.randn(64, 128),
        "10 by 64": torch.randn(10, 64),
    }


def edges(weight: Tensor) -> tuple[np.ndarray, np.ndarray, int]:
    """The ends and scaled magnitudes of the edges. Peers are spared those of weight zero."""
    magnitudes = weight.abs().numpy()
    rows, columns = magnitudes.nonzero()
    scaled = magnitudes[rows, columns].astype(float) / magnitudes.max()
    return np.stack([rows, columns + len(weight)]), scaled, sum(weight.shape)


def by_gudhi(weight: Tensor) -> float:
    ends, scaled, vertices = edges(weight)
    tree = gudhi.SimplexTree()
    tree.insert_batch(np.arange(vertices)[None], np.zeros(vertices))
    tree.insert_batch(ends, 1 - scaled)
    tree.compute_persistence()
    lives = tree.persistence_intervals_in_dimension(0)[:, 1].clip(max=1)
    return float(np.sqrt((lives**2).sum() / (vertices - 1)))


def by_scipy(weight: Tensor) -> float:
    ends, scaled, vertices = edges(weight)
    graph = sparse.csr_array((2 - scaled, ends.astype(np.int32)), shape=(vertices, vertices))
    lives = sparse.csgraph.minimum_spanning_tree(graph, overwrite=True).data - 1
    return float(np.sqrt(((lives**2).sum() + vertices - len(lives)) / (vertices - 1)))


def by_us(weight: Tensor) -> float:
    return neural_persistence([weight]).item()


def timed(method: Callable[[Tensor], float], weight: Tensor, least: float) -> tuple[float, float]:
    """The value, and the best milliseconds of at least two runs and ``least`` seconds."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < least:
        start = time.perf_counter()
        value = method(weight)
        times.append(time.perf_counter() - start)
    return value, 1e3 * min(times)


def against_peers(size: float, _: int) -> Iterator[Figure]:
    least = size / 2
    for name, weight in matrices(round(768 * size**0.5)).items():
        results = [timed(method, weight, least) for method in (by_us, by_gudhi, by_scipy)]
        values, (ours, *peers) = zip(*results, strict=True)
        if np.ptp(values) > 1e-5:
            raise RuntimeError(f"The methods disagree on {name}: {values}")
        for peer, theirs in zip(("gudhi", "SciPy"), peers, strict=True):
            yield Figure(f"Persistence, {name}", peer, ours, theirs, "ms")
    times = []
    if has("cuda"):
        weight = torch.randn(4096, 4096)
        times = [timed(by_us, weight.to(device), least)[1] for device in ("cuda", "cpu")]
    yield Figure("Persistence, 4096 by 4096 on a GPU", "Ours on the CPU", *times, unit="ms")


def share_of_training(size: float, _: int) -> Iterator[Figure]:
    """Two whole runs differ by more than the callback costs, so its hooks are timed instead."""
    callback = PersistenceCallback()
    hooks = time_hooks(callback)
    whole = run(Model(mlp()), loader(60_000 * size, (784,), 256), 10, "cpu", callback)
    what = "`PersistenceCallback`, MLP 128-64"
    yield Figure(what, "The same run outside its hooks", whole, whole - sum(hooks))


def layer_memory(size: float, _: int) -> Iterator[Figure]:
    """The rise in peak memory for a square layer, which is the worst case."""
    side = round(8192 * size**0.5)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        rise = fresh.submit(_rise_in_megabytes, side).result()
    what = f"Persistence, extra memory for {side} by {side}"
    yield Figure(what, "The layer's size", rise, 4 * side**2 / 1e6, "MB")


def _rise_in_megabytes(side: int) -> float:
    by_us(torch.randn(300, 300))
    weight = torch.randn(side, side)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    by_us(weight)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6
