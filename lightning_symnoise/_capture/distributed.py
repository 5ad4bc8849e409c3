"""Share records between processes, and bring them back from spawned ones."""

import io
import os
import shutil
import tempfile
import uuid
import weakref
from pathlib import Path
from typing import Any, TypeVar

import torch
from lightning.pytorch import Trainer

from lightning_symnoise._compat import is_ending_step
from lightning_symnoise._files import atomic_write

T = TypeVar("T")


def from_all_ranks(trainer: Trainer, value: T) -> list[T]:
    """Every rank's value, by rank. Every rank must call this at the same point."""
    if trainer.world_size == 1:
        return [value]
    values = [value] * trainer.world_size
    torch.distributed.all_gather_object(values, value)
    return values


def ranks_save_together(trainer: Trainer, validated: bool) -> bool:
    """Whether every rank is making the checkpoint under way, and at the same step.

    That is so at the end of a step, or of a validation that has been through its batches. After an
    error or in a signal handler, one rank may be alone and would wait for ever.
    """
    at_an_end = is_ending_step(trainer) or (validated and trainer.validating)
    return at_an_end and not trainer.interrupted


class Mailbox:
    """A temporary folder through which a spawned process returns state to the user's process.

    Its name is fixed at construction, because a fork copies the callback without telling it.
    """

    def __init__(self) -> None:
        self._path = Path(tempfile.gettempdir(), f"symnoise-{uuid.uuid4().hex}", "state.pt")
        self._owner = os.getpid()
        self._collected = b""
        weakref.finalize(self, _remove, self._path, self._owner)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["_owner"] == os.getpid():  # a deep copy must not read the original's mail
            Mailbox.__init__(self)
        else:
            vars(self).update(state)

    def post(self, state: dict[str, Any]) -> None:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        # Not the file's inode and time: two posts in quick succession can share both.
        stamp = uuid.uuid4().bytes
        with atomic_write(self._path) as file:
            file.write(stamp)
            torch.save(state, file)
        self._collected = stamp

    def collect(self) -> dict[str, Any] | None:
        """What another process has posted since the last call, if anything."""
        if not self._path.exists():
            return None
        with self._path.open("rb") as file:
            if (stamp := file.read(16)) == self._collected:
                return None
            self._collected = stamp
            return torch.load(io.BytesIO(file.read()), weights_only=True)


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker exits with a copy of this finaliser
        shutil.rmtree(path.parent, ignore_errors=True)
