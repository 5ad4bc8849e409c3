"""What neural persistence costs, beside gudhi and SciPy.

    python examples/benchmarks/persistence.py

Run it on an idle machine.
"""

import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import gudhi
import numpy as np
import torch
from overhead import fit, mlp, time_hooks
from scipy import sparse
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import PersistenceCallback
from lightning_symnoise.functional import neural_persistence

ROWS, COLUMNS = 768, 3072
KINDS: dict[str, Callable[[], Tensor]] = {
    "normal": lambda: torch.randn(ROWS, COLUMNS),
    "normal, 3072 x 768": lambda: torch.randn(COLUMNS, ROWS),
    "five values": lambda: torch.randint(-2, 3, (ROWS, COLUMNS)).float(),
    "99% pruned": lambda: torch.randn(ROWS, COLUMNS) * (torch.rand(ROWS, COLUMNS) < 0.01),
    "16 diagonal blocks": lambda: torch.block_diag(*torch.randn(16, ROWS // 16, COLUMNS // 16)),
    "rank one": lambda: torch.randn(ROWS, 1) * torch.randn(1, COLUMNS),
    "one row": lambda: torch.randn(1, COLUMNS),
    "64 x 128": lambda: torch.randn(64, 128),
    "10 x 64": lambda: torch.randn(10, 64),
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
    graph = sparse.csr_array((2 - scaled, ends), shape=(vertices, vertices))
    lives = sparse.csgraph.minimum_spanning_tree(graph, overwrite=True).data - 1
    return float(np.sqrt(((lives**2).sum() + vertices - len(lives)) / (vertices - 1)))


def by_us(weight: Tensor) -> float:
    return neural_persistence([weight]).item()


def timed(method: Callable[[Tensor], float], weight: Tensor) -> tuple[float, float]:
    """The value, and the best milliseconds of at least two runs and half a second."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < 0.5:
        start = time.perf_counter()
        value = method(weight)
        times.append(time.perf_counter() - start)
    return value, 1e3 * min(times)


def peers() -> None:
    print("| Matrix | Ours, ms | gudhi, ms | SciPy, ms | gudhi / ours |\n|---|---|---|---|---|")
    for name, make in KINDS.items():
        weight = make()
        results = [timed(method, weight) for method in (by_us, by_gudhi, by_scipy)]
        values, times = zip(*results, strict=True)
        if np.ptp(values) > 1e-5:
            raise RuntimeError(f"The methods disagree on {name}: {values}")
        cells = " | ".join(f"{ms:.3g}" if ms < 100 else f"{ms:,.0f}" for ms in times)
        print(f"| {name} | {cells} | {times[1] / times[0]:.1f} |")
    if torch.cuda.is_available():
        print(f"4096 x 4096 on a GPU: {timed(by_us, torch.randn(4096, 4096).cuda())[1]:.1f} ms")
    else:
        print("4096 x 4096 on a GPU: not measured")


def extra_memory() -> float:
    """The rise in peak memory for a square layer, the worst case, as a multiple of its size."""
    by_us(torch.randn(300, 300))
    weight = torch.randn(8192, 8192)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    by_us(weight)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / weight.nbytes


def share_of_training() -> float:
    """Two whole runs differ by more than the callback costs, so its hooks are timed instead."""
    inputs, callback = torch.randn(60_000, 784), PersistenceCallback()
    loader = DataLoader(TensorDataset(inputs, inputs[:, :10].argmax(1)), 256, shuffle=True)
    hooks = time_hooks(callback)
    whole = fit(mlp(), loader, 10, "cpu", callback)
    return sum(hooks) / (whole - sum(hooks))


if __name__ == "__main__":
    torch.manual_seed(0)
    # First, because a child inherits its parent's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        print(f"Extra memory: {fresh.submit(extra_memory).result():.2f} times the layer")
    peers()
    print(f"The callback adds {share_of_training():.2%} to training an MLP 128-64 on 60,000 rows")
