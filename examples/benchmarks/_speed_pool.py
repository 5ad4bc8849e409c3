"""What ten MLP seeds cost in one HSTEnsemble, against separate Trainer runs."""

import statistics
from collections.abc import Iterator

from _timing import Figure, Model, has, loader, mlp, run
from torch.utils.data import DataLoader

from lightning_symnoise import HSTEnsemble

SEEDS, EPOCHS = 10, 3


def ten_seeds(size: float, _: int) -> Iterator[Figure]:
    for device in ("cpu", "cuda"):
        yield from seeds_on(device, size)


def seeds_on(device: str, size: float) -> Iterator[Figure]:
    what = "Ten MLP seeds in a pool" + " on a GPU" * (device == "cuda")
    if not has(device):
        yield Figure(what, "Ten separate runs")
        return
    data = loader(60_000 * size, (784,), 256)
    run(Model(mlp()), data, 1, device)
    apart = sum(run(Model(mlp()), data, EPOCHS, device) for _ in range(SEEDS))
    for batched, how in (True, ""), (False, ", `batched=False`"):
        together = statistics.median(_state(data, device, batched) for _ in range(3))
        yield Figure(what + how, "Ten separate runs", together, apart)


def _state(data: DataLoader, device: str, batched: bool) -> float:
    pool = HSTEnsemble.from_seeds(lambda _: mlp(), 10, SEEDS, batched=batched, save_report=False)
    taken = run(pool, data, EPOCHS, device)
    if any(len(member.errors) < EPOCHS for member in pool._state.members):
        raise RuntimeError("A member stopped early, which would flatter the pool.")
    return taken
