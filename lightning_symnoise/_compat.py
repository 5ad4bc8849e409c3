"""Every use of a private part of torch or Lightning. `check` tries them before a run begins."""

import copyreg
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from lightning_symnoise._errors import RecordingError

# Autograd's nodes: whether a loss takes class logits, a single logit or a probability.
LOSS_NODES = {
    "NllLossBackward0": "classes",
    "NllLoss2DBackward0": "classes",
    "BinaryCrossEntropyWithLogitsBackward0": "logit",
    "BinaryCrossEntropyBackward0": "probability",
}
REGRESSION_NODES = ("MseLossBackward0", "SmoothL1LossBackward0", "HuberLossBackward0")
# The names under which a linear node saves its input and its weight, and that input's place.
LINEAR_NODES = {
    "AddmmBackward0": ("mat1", "mat2", 1),
    "MmBackward0": ("self", "mat2", 0),
    "LinearBackward0": ("input", "weight", 0),
}
# The parts of a hand-written loss: where each keeps logits or probabilities, or maybe a target.
SOFTMAX_NODES = {
    "LogSoftmaxBackward0": ("result", "classes"),
    "LogsumexpBackward0": ("self", "classes"),
    "SoftmaxBackward0": ("result", "probabilities"),
    "LogSigmoidBackward0": ("self", "logit"),
    "SigmoidBackward0": ("result", "probability"),
}
TARGET_NODES = {
    "GatherBackward0": ("index",),
    "IndexBackward0": ("indices",),
    "MulBackward0": ("self", "other"),
    "WhereBackward0": ("condition",),
    "MaskedFillBackward0": ("mask",),
    "MseLossBackward0": ("target",),
    "MultiMarginLossBackward0": ("target",),
}
# A fresh key at each step, as register_forward_hook makes, would recompile a compiled caller.
_HOOK_KEY = -7_041


def override(owner: object, name: str, method: Any) -> Callable[[], None]:
    """Replace one object's method, such as a strategy's. Returns what undoes that."""
    shadowed = {key: value for key, value in vars(owner).items() if key == name}
    # Two callbacks replace the same method, and undo that in the order in which they did it.
    method.shadowed = shadowed = getattr(shadowed.get(name), "shadowed", shadowed)
    vars(owner)[name] = method

    def undo() -> None:
        vars(owner).pop(name, None)
        vars(owner).update(shadowed)

    return undo


def logging_step(trainer: Trainer) -> int:
    """The x-axis of Lightning's own curves. ``global_step`` counts each optimiser's steps."""
    return trainer.fit_loop.epoch_loop._batches_that_stepped


def is_ending_step(trainer: Trainer) -> bool:
    """Whether the ``on_train_batch_end`` hooks are running."""
    progress: Any = trainer.fit_loop.epoch_loop.batch_progress.current
    return progress.processed > progress.completed


def is_spawned(trainer: Trainer) -> bool:
    """Whether this is a copy of the user's process, whose callbacks Lightning throws away."""
    return type(trainer.strategy.launcher).__name__ == "_MultiProcessingLauncher"


def to_device(trainer: Trainer, batch: Any) -> Any:
    """What Lightning does to a batch between the loader and the step."""
    batch = trainer.precision_plugin.convert_input(batch)
    batch = trainer.lightning_module._on_before_batch_transfer(batch, dataloader_idx=0)
    return trainer.strategy.batch_to_device(batch, dataloader_idx=0)


def new_train_loader(trainer: Trainer) -> Any:
    """For ``setup``, when Lightning has not made its own yet."""
    return trainer.fit_loop._data_source.dataloader()


def active_loop(trainer: Trainer) -> Any:
    return trainer._active_loop


def loaders_of(loop: Any) -> list[Any]:
    """The same list for as long as Lightning does not load the data anew."""
    return loop._data_fetcher.combined_loader.flattened


def is_sequential(loop: Any) -> bool:
    return loop._data_fetcher.combined_loader._mode == "sequential"


def has_length(loop: Any) -> bool:
    return loop._data_fetcher.length is not None


def takes_iterator(loop: Any) -> bool:
    """Whether the step is given a ``dataloader_iter``, and not a batch."""
    return type(loop._data_fetcher).__name__ != "_PrefetchDataFetcher"


def current_indices(loop: Any) -> Any:
    """What a tapped loader's sampler gave for the current batch: a list, or a single key."""
    iterator = loop._data_fetcher.combined_loader._iterator.iterators[0]
    # Without a length, Lightning fetches ahead to learn which batch is the last.
    return iterator._sampler_iter.batch(iterator._num_yielded - len(loop._data_fetcher.batches))


def iterates_as_usual(loader: DataLoader[Any]) -> bool:
    kind = type(loader)
    return (kind.__iter__, kind._get_iterator) == (DataLoader.__iter__, DataLoader._get_iterator)


def is_tapped(loader: Any) -> bool:
    return hasattr(loader, "_untapped_class")


def set_tapped(loader: Any, tapped: bool) -> None:
    """Swap the loader's class for a subclass whose sampler remembers its indices, or back."""
    original: Any = getattr(loader, "_untapped_class", type(loader))
    loader.__class__ = _tapped_class(original) if tapped else original
    if loader._iterator is not None:  # of persistent workers, which keep their first sampler
        loader._iterator._index_sampler = loader._index_sampler


class _IndexStream:
    """One pass over a sampler. Workers prefetch, so indices wait here for their batch."""

    def __init__(self, sampler: Iterable[Any]) -> None:
        self._iterator = iter(sampler)
        self._waiting: deque[Any] = deque()
        self._issued = 0

    def __iter__(self) -> "_IndexStream":
        return self

    def __next__(self) -> Any:
        indices = next(self._iterator)
        # A sampler may refill the same list or tensor for its next batch.
        if isinstance(indices, list | tuple | range):
            self._waiting.append(list(indices))
        else:
            self._waiting.append(indices.tolist() if hasattr(indices, "tolist") else indices)
        self._issued += 1
        return indices

    def batch(self, number: int) -> Any:
        """The indices of the ``number``-th batch, from 1. Those before it are forgotten."""
        while len(self._waiting) > self._issued - number + 1:
            self._waiting.popleft()
        return self._waiting[0]


class _TappedSampler:
    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler

    def __iter__(self) -> Iterator[Any]:
        return _IndexStream(self.sampler)

    def __len__(self) -> int:
        return len(self.sampler)


@cache
def _tapped_class(original: Any) -> type:
    class Tapped(original):
        _untapped_class = original

        @property
        def _index_sampler(self) -> _TappedSampler:
            return _TappedSampler(super()._index_sampler)

        def __reduce_ex__(self, protocol: Any) -> Any:
            return copyreg._reconstructor, (original, object, None), vars(self)  # type: ignore[attr-defined]

    Tapped.__name__, Tapped.__qualname__ = original.__name__, original.__qualname__
    return Tapped


def saved_tensor(node: Any, name: str) -> Tensor | None:
    """What an autograd node has saved, or None if someone's hook guards it.

    Reading through a hook would rerun a checkpointed forward pass, and its side effects.
    """
    raw = getattr(node, f"_raw_saved_{name}")
    if name == "indices":  # one for each dimension, of which the last picks the class
        return None if getattr(raw[-1], "unpack_hook", None) else node._saved_indices[-1]
    if getattr(raw, "unpack_hook", None) is not None:
        return None
    # torch 2.6 tells only by refusing a second pair of hooks. Ours leave the tensor as it is.
    if not hasattr(raw, "unpack_hook") and (__name__, name) not in node.metadata:
        try:
            raw.register_hooks(lambda tensor: tensor.detach(), lambda tensor: tensor)
        except RuntimeError:
            return None
        node.metadata[__name__, name] = True  # a retained graph is walked again
    return getattr(node, f"_saved_{name}")


def saved_target(node: Any) -> tuple[Tensor, int]:
    """A loss node's target, and the index that it ignores."""
    ignored = node._saved_ignore_index if type(node).__name__.startswith("Nll") else -100
    return node._saved_target.detach(), (ignored + 2**63) % 2**64 - 2**63  # it comes unsigned


def saved_axis(node: Any) -> int | None:
    """The one that a softmax is along; None for a sigmoid."""
    axis = getattr(node, "_saved_dim", None)
    return None if axis is None else (axis + 2**63) % 2**64 - 2**63


def has_compiled_step(module: LightningModule) -> bool:
    """Whether the whole step is compiled, which hides its loss from the autograd graph."""
    return module._compiler_ctx is not None


def is_compiled_in_place(module: nn.Module) -> bool:
    return module._compiled_call_impl is not None


def is_compiled(module: nn.Module) -> bool:
    return is_compiled_in_place(module) or uncompiled(module) is not module


def uncompiled(module: nn.Module) -> nn.Module:
    return dict(module.named_children()).get("_orig_mod", module)


def uncompiled_name(path: str) -> str:
    return ".".join(part for part in path.split(".") if part != "_orig_mod")


def has_hooks(module: nn.Module) -> bool:
    hooks = module._forward_hooks, module._forward_pre_hooks
    return any((*hooks, module._backward_hooks, module._backward_pre_hooks))


@contextmanager
def forward_hook(module: nn.Module, hook: Callable[..., None]) -> Iterator[None]:
    key = min([_HOOK_KEY, *module._forward_hooks]) - 1
    module._forward_hooks[key] = hook
    try:
        yield
    finally:
        module._forward_hooks.pop(key, None)


def stand_in(module: LightningModule) -> LightningModule:
    """A module with the same networks, whose own attributes can be changed without harm."""
    other = object.__new__(type(module))
    for key, value in vars(module).items():
        vars(other)[key] = copy(value) if isinstance(value, list | dict | set) else value
    return other


def check(trainer: Trainer, *parts: str) -> None:
    """Raise a `RecordingError` if one of ``parts``, or by default any, no longer works."""
    for part in parts or _PROBES:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of deprecations, which the run itself will give
                works, cause = _PROBES[part](trainer), "it gives another result"
        except Exception as error:
            works, cause = False, f"{type(error).__name__}: {error}"
        if not works:
            version = _lightning(trainer).__version__
            raise RecordingError(
                f"With torch {torch.__version__} and Lightning {version}, lightning-symnoise "
                f"cannot reach {part} ({cause}). Upgrade it, or install earlier versions of those."
            )


def _lightning(trainer: Trainer, path: str = "") -> Any:
    """A module of the Trainer's own namespace."""
    old = any(one.__module__.startswith("pytorch_lightning.") for one in type(trainer).__mro__)
    return import_module(("pytorch_lightning" if old else "lightning.pytorch") + path)


def _probe_loops(trainer: Trainer) -> bool:
    loops: list[Any] = [trainer.fit_loop, trainer.validate_loop, trainer.test_loop]
    _ = [loop._data_fetcher for loop in loops], trainer.fit_loop._data_source.dataloader
    _ = active_loop(trainer), is_ending_step(trainer)
    _ = _lightning(trainer, ".strategies.launchers")._MultiProcessingLauncher
    return callable(trainer.lightning_module._on_before_batch_transfer)


def _probe_indices(trainer: Trainer) -> bool:
    loader: Any = DataLoader([0] * 6, batch_size=2, generator=torch.Generator())  # type: ignore[arg-type]
    set_tapped(loader, True)
    fetcher = _lightning(trainer, ".loops.fetchers")._PrefetchDataFetcher()
    fetcher.setup(_lightning(trainer, ".utilities").CombinedLoader(loader, "sequential"))
    loop = SimpleNamespace(_data_fetcher=iter(fetcher))
    next(fetcher), next(fetcher)
    usual = iterates_as_usual(loader) and is_sequential(loop) and has_length(loop)
    return usual and loaders_of(loop) == [loader] and current_indices(loop) == [2, 3]


def _probe_graph(_: Trainer) -> bool:
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        one = torch.ones(1, 1, dtype=torch.float32, device="cpu", requires_grad=True)
        losses = F.binary_cross_entropy(one, one), F.binary_cross_entropy_with_logits(one, one)
        nodes: list[Any] = [loss.grad_fn for loss in (F.nll_loss(one, 0 * one[0].long()), *losses)]
        linear = F.linear(one, one, one[0]).grad_fn
    saved = [(node, name) for node in nodes for name in ("self", "target")]
    saved.append((linear, LINEAR_NODES[type(linear).__name__][0]))
    known = all(type(node).__name__ in LOSS_NODES for node in nodes)
    return (
        known
        and all(saved_target(node)[1] == -100 for node in nodes)
        and all(
            hasattr(type(node), f"{raw}_saved_{name}")
            for node, name in saved
            for raw in ("", "_raw")
        )
    )


def _probe_modules(trainer: Trainer) -> bool:
    has_compiled_step(trainer.lightning_module)
    with forward_hook(layer := nn.Identity(), lambda *_: None):
        return has_hooks(layer) and not is_compiled(layer)


LOGGING_STEP = "the loggers' step"
_PROBES: dict[str, Callable[[Trainer], bool]] = {
    LOGGING_STEP: lambda trainer: logging_step(trainer) >= 0,
    "Lightning's loops": _probe_loops,
    "a batch's row indices": _probe_indices,
    "the autograd graph's saved tensors": _probe_graph,
    "a module's hooks": _probe_modules,
}
