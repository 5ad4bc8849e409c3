"""Talking to loggers without any effect on the training run."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.seed import isolate_rng

from lightning_symnoise._logging.panels import hide_details

# By id, because a user's logger need not be hashable.
_warned_about: WeakValueDictionary[int, Any] = WeakValueDictionary()


def is_wandb(logger: Any) -> bool:
    return _is_a(logger, "WandbLogger")


def _is_a(logger: Any, name: str) -> bool:
    # By name, because each Lightning namespace has its own class.
    return any(base.__name__ == name for base in type(logger).__mro__)


def run_suffix(loggers: Sequence[Any]) -> str:
    """The run's id for a folder's name, where the first logger keeps all runs in one place."""
    for logger in loggers[:1]:
        if is_wandb(logger) or _is_a(logger, "MLFlowLogger"):
            with harmless(logger):
                return f"-{logger.version}" if logger.version else ""
    return ""


def log_dir(trainer: Trainer) -> str:
    """The first logger's folder, or else the Trainer's. Every rank must call this together."""
    if _is_a(trainer.logger, "MLFlowLogger"):  # it takes each folder in its own for an experiment
        return str(trainer.default_root_dir)
    try:
        return str(trainer.log_dir or trainer.default_root_dir)
    except Exception as error:
        warnings.warn(
            f"The logger could not name its folder ({type(error).__name__}: {error}), so the "
            f"report goes to {trainer.default_root_dir}.",
            stacklevel=2,
        )
        # The other ranks wait for the broadcast that log_dir did not get to.
        return str(trainer.strategy.broadcast(trainer.default_root_dir))


def publish_curves(trainer: Trainer, values: Mapping[str, float], epoch: int, step: int) -> None:
    """To callbacks such as EarlyStopping in every process, and to the loggers in the first."""
    trainer.callback_metrics.update({key: torch.tensor(value) for key, value in values.items()})
    if trainer.is_global_zero:
        log_curves(trainer.loggers, {**values, "epoch": epoch}, step)


def log_curves(loggers: Iterable[Any], values: Mapping[str, float], step: int) -> None:
    """Send numbers to Lightning loggers of either namespace."""
    for logger in loggers:
        if is_wandb(logger):
            with harmless(logger):
                hide_details(logger.experiment, values)
        with harmless(logger):
            try:
                logger.log_metrics(dict(values), step=step)
                logger.save()
            except OSError:
                _take_back(logger, values)
                raise


def _take_back(logger: Any, values: Mapping[str, float]) -> None:
    """A CSVLogger keeps a row that it could not write, and Lightning would then fail on it."""
    if _is_a(logger, "CSVLogger"):
        waiting = logger.experiment.metrics
        if waiting and values.keys() <= waiting[-1].keys():
            waiting.pop()


@contextmanager
def harmless(logger: Any) -> Iterator[None]:
    """Put the global random streams back afterwards, and turn an error into a warning.

    A logger is warned about once, and tried again each time, as its trouble may pass.
    """
    with isolate_rng(include_cuda=False):
        try:
            yield
        except Exception as error:
            if id(logger) not in _warned_about:
                _warned_about[id(logger)] = logger
                warnings.warn(
                    f"{type(logger).__name__} failed to log the results of lightning-symnoise "
                    f"({type(error).__name__}: {error}). Training and the report are not "
                    "affected, and further failures of this logger are not shown.",
                    stacklevel=3,
                )
