"""The speed figures that need a GPU. `make gpu` runs this, and the tests that need one.

    python examples/benchmarks/gpu.py

It needs no data and no network. With `--device cpu --size 0.002` it only shows that it runs.
"""

import argparse
from collections.abc import Iterator
from functools import partial

import torch
from _common import add_results_option, set_up, table
from _speed_callback import CASES, on_device
from _speed_pool import seeds_on
from _speed_tasks import tasks_on
from _timing import TITLES, Figure, has, line, seconds

from lightning_symnoise import audit
from lightning_symnoise.functional import neural_persistence, symmetric_noise


def figures(device: str, size: float, repeats: int) -> Iterator[Figure]:
    for name in CASES:
        yield from on_device(name, device, size, repeats)
    yield from tasks_on(device, size)
    yield from seeds_on(device, size)

    side = round(4096 * size**0.5)
    weights = [torch.randn(side, side).to(where) for where in (device, "cpu")]
    times = [min(seconds(partial(neural_persistence, [w])) for _ in range(3)) for w in weights]
    yield Figure(f"Persistence, {side} by {side}", "On the CPU", *(1e3 * t for t in times), "ms")

    truth = torch.arange(round(50_000 * size)) % 10
    features = 0.2 * torch.randn(10, 384)[truth] + torch.randn(len(truth), 384)
    work = partial(audit, features, symmetric_noise(truth, 0.2), progress=False)
    times = [seconds(partial(work, device=where)) for where in (device, "cpu")]
    yield Figure(f"`audit`, {len(truth):,} rows of 384", "On the CPU", *times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--repeats", type=int, default=3, help="pairs of runs for the callback")
    parser.add_argument("--size", type=float, default=0.5, help="a share of speed.py's rows")
    add_results_option(parser)
    arguments = parser.parse_args()
    if not has(arguments.device):
        parser.error("torch finds no CUDA device, so nothing was measured.")
    set_up()
    torch.manual_seed(0)
    name = torch.cuda.get_device_name() if arguments.device == "cuda" else "the CPU"
    print(f"On {name}, with torch {torch.__version__}:")
    found = figures(arguments.device, arguments.size, arguments.repeats)
    table(TITLES, map(line, found), arguments.results, f"speed-{arguments.device}")


if __name__ == "__main__":
    main()
