"""Each speed figure of the project as a ratio to its peer. Prints the table of docs/results.md.

    python examples/benchmarks/speed.py

It needs no data, and an idle machine. Where there is a GPU, it adds that one's figures.
"""

import argparse

import torch
from _common import add_results_option, set_up, table
from _speed_audit import against_cleanlab
from _speed_callback import memory, overhead
from _speed_own import against_libraries
from _speed_persistence import against_peers, layer_memory, share_of_training
from _speed_pool import ten_seeds
from _speed_tasks import state_sizes, task_overhead
from _timing import TITLES, line

PARTS = {
    "memory": [memory, layer_memory],  # first, because a child inherits its parent's peak
    "callback": [overhead],
    "tasks": [task_overhead, state_sizes],
    "pool": [ten_seeds],
    "persistence": [share_of_training, against_peers],
    "audit": [against_cleanlab],
    "libraries": [against_libraries],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=5, help="pairs of runs for the callback")
    parser.add_argument("--size", type=float, default=1.0, help="a share of the usual rows")
    add_results_option(parser)
    arguments = parser.parse_args()
    set_up()
    torch.manual_seed(0)
    parts = [part for name in PARTS if name in arguments.parts for part in PARTS[name]]
    figures = (one for part in parts for one in part(arguments.size, arguments.repeats))
    table(TITLES, map(line, figures), arguments.results, "speed")


if __name__ == "__main__":
    main()
