"""Run functions in processes of their own, which are forks of one that has done the imports."""

import faulthandler
import multiprocessing
import os
import signal
import socket
import tempfile
import warnings
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

import torch

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["lightning_symnoise.callbacks", "lightning_symnoise.ensemble", "torch._dynamo", "pytest"]
)
_PATIENCE = 600


def _enter(folder, environment, function, arguments):
    os.setsid()  # so that its workers can be ended with it
    Path(folder, "tmp").mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    os.environ.update(environment)
    tempfile.tempdir = os.path.abspath("tmp")
    multiprocessing.set_start_method("fork", force=True)
    torch.set_num_threads(1)
    faulthandler.enable()
    warnings.simplefilter("ignore")
    function(*arguments)


def _run(function, arguments, places):
    """The exit codes. Once one process fails, the others are not waited for."""
    processes = [
        _CONTEXT.Process(target=_enter, args=(*place, function, arguments)) for place in places
    ]
    try:
        for process in processes:
            process.start()
        running = processes
        while running and not any(process.exitcode for process in processes):
            assert wait([process.sentinel for process in running], _PATIENCE), "they hang"
            running = [process for process in running if process.is_alive()]
    finally:
        for process in (one for one in processes if one.pid):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()
    return [process.exitcode for process in processes]


def alone(function, *arguments):
    return _run(function, arguments, [(os.getcwd(), {})])[0]


def on_two_nodes(function, *arguments):
    """As two machines would: each has its own launcher, and its own folder node0 or node1."""
    with socket.socket() as reserved:
        # Bound but not listening: the first node may take the port, and nobody else is given it.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        meeting = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(reserved.getsockname()[1]),
            "GLOO_SOCKET_IFNAME": next(n for _, n in socket.if_nameindex() if n.startswith("lo")),
        }
        places = [(os.path.abspath(f"node{n}"), {**meeting, "NODE_RANK": str(n)}) for n in (0, 1)]
        codes = _run(function, arguments, places)
    assert codes == [0, 0], f"exit codes {codes}"
