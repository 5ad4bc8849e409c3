"""What CRTCallback costs: time with it over without, and peak memory."""

import multiprocessing
import resource
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

import torch
from _common import set_up
from _timing import Figure, Model, cnn, has, loader, mlp, resnet18, run, time_hooks
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback

CASES = {  # network, rows, their shape, batch size, epochs, accelerator
    "MLP 128-64": (mlp, 60_000, (784,), 256, 10, "cpu"),
    "small CNN": (cnn, 8_000, (3, 32, 32), 128, 5, "cpu"),
    "ResNet-18": (resnet18, 50_000, (3, 32, 32), 256, 5, "cuda"),
}
SHORT_RUN, LONG_RUN = 3, 50


def overhead(size: float, repeats: int) -> Iterator[Figure]:
    for name, (*_, device) in CASES.items():
        yield from on_device(name, device, size, repeats)
    # The report is made once, and curves get rarer, so a longer run pays less.
    data = loader(60_000 * size, (784,), 256)

    def short(watch: bool) -> float:
        return run(Model(mlp()), data, SHORT_RUN, "cpu", *[CRTCallback()] * watch)

    pairs = [_pair(short, turn) for turn in range(repeats)]
    what = f"`CRTCallback`, MLP 128-64 for {SHORT_RUN} epochs"
    yield Figure(what, "A run without it", *_median_pair(pairs))
    crt = CRTCallback()
    inside = time_hooks(crt)
    whole = run(Model(mlp()), data, LONG_RUN, "cpu", crt)
    what = f"`CRTCallback`, MLP 128-64 for {LONG_RUN} epochs"
    yield Figure(what, "The same run outside its hooks", whole, whole - sum(inside))


def on_device(name: str, device: str, size: float, repeats: int) -> Iterator[Figure]:
    network, rows, shape, batch_size, epochs, _ = CASES[name]
    name += " on a GPU" * (device == "cuda")
    if not has(device):
        yield Figure(f"`CRTCallback`, {name}", "No callback")
        return
    data, hooks = loader(rows * size, shape, batch_size), []

    def fit(watch: bool) -> float:
        if not watch:
            return run(Model(network()), data, epochs, device)
        crt = CRTCallback()
        inside = time_hooks(crt)
        whole = run(Model(network()), data, epochs, device, crt)
        if crt.report_dir is None:
            raise RuntimeError("The watched run saved no report.")
        hooks.append((whole, whole - sum(inside)))
        return whole

    def validate(watch: bool) -> float:
        callbacks = [CRTCallback()] * watch
        in_order = DataLoader(data.dataset, batch_size)
        return run(Model(network()), in_order, 1, device, *callbacks, stage="validate")

    run(Model(network()), data, 1, device, CRTCallback())  # imports, and a warm allocator
    whole = _median_pair([_pair(fit, turn) for turn in range(repeats)])
    yield Figure(f"`CRTCallback`, {name}", "The same run outside its hooks", *_median_pair(hooks))
    yield Figure(f"`CRTCallback`, {name}", "A run without it", *whole)
    passes = _median_pair([_pair(validate, turn) for turn in range(repeats)])
    yield Figure(f"`CRTCallback`, validating the {name}", "A pass without it", *passes)


def _pair(work: Callable[[bool], float], turn: int) -> tuple[float, float]:
    """With the callback and without, in an order that alternates."""
    found = {}
    for watch in (False, True) if turn % 2 else (True, False):
        torch.manual_seed(turn)
        found[watch] = work(watch)
    return found[True], found[False]


def _median_pair(pairs: list[tuple[float, float]]) -> tuple[float, float]:
    by_ratio = {ours / theirs: (ours, theirs) for ours, theirs in pairs}
    return by_ratio[statistics.median_high(by_ratio)]


def memory(size: float, _: int) -> Iterator[Figure]:
    rows, peaks = round(200_000 * size), []
    for watch in (True, False):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            peaks.append(fresh.submit(_peak_megabytes, rows, watch).result())
    what = f"`CRTCallback`, peak memory for {rows:,} rows of 5,000 classes"
    yield Figure(what, "A run without it", *peaks, unit="MB")


def _peak_megabytes(rows: int, watch: bool) -> float:
    set_up()
    data = TensorDataset(torch.randn(rows, 8), torch.randint(5_000, (rows,)))
    callbacks = [CRTCallback()] * watch
    run(Model(nn.Linear(8, 5_000)), DataLoader(data, 256, shuffle=True), 2, "cpu", *callbacks)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
