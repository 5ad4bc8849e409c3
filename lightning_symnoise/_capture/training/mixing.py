"""Get unmixed batches from a loader whose collate function applies mixup or CutMix."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from lightning_symnoise._capture.isolation import side_loader
from lightning_symnoise._datasets import Path, tensors

Collate = Callable[[Any], Any]

# Mixing one batch in ten goes unnoticed in one run of a thousand.
_TRIES, _SAMPLES_A_TRY = 64, 4


def without_mixing(loader: DataLoader[Any], rows: list[int]) -> Collate:
    """The loader's collate function or, if it mixes the samples of ``rows``, one that does not."""
    collate = loader.collate_fn
    if loader.batch_sampler is None or collate is default_collate:
        return collate
    (way,) = side_loader(loader, [rows], _Probe(collate))
    ways: dict[str, Collate] = {
        "own": collate,
        "default": default_collate,
        "twins": _Twins(collate),
    }
    return ways[way]


def _inputs(batch: Any) -> tuple[Path, Tensor]:
    return next((path, tensor) for path, tensor in tensors(batch) if tensor.ndim > 1)


def _same_inputs(first: Any, second: Any) -> bool:
    (path, one), (other_path, other) = _inputs(first), _inputs(second)
    alike = (path, one.shape, one.dtype) == (other_path, other.shape, other.dtype)
    return alike and one.allclose(other, rtol=1e-4, atol=1e-4, equal_nan=True)


class _Probe:
    """Runs where the loader collates. A sample that is mixed with itself stays as it is."""

    def __init__(self, collate: Collate) -> None:
        self.collate = collate

    def __call__(self, samples: Any) -> str:
        try:
            return self._way(samples)
        except Exception:  # the function needs whole batches, or its output has no tensor inputs
            return "own"

    def _way(self, samples: Any) -> str:
        collate, few, twins = self.collate, samples[:_SAMPLES_A_TRY], [samples[0]] * 2
        first, alone = collate(few), collate(twins)
        random = any(not _same_inputs(collate(few), first) for _ in range(_TRIES))
        if _only_stacked(twins, alone):
            plain = default_collate(samples)  # fails where the function is needed for padding
            return "default" if random or not _same_inputs(plain, collate(samples)) else "own"
        # Random augmentation varies the twins too, and padding gives them another shape.
        if random and all(_same_inputs(collate(twins), alone) for _ in range(_SAMPLES_A_TRY)):
            return "twins" if _inputs(alone)[1].shape[1:] == _inputs(first)[1].shape[1:] else "own"
        return "own"


def _only_stacked(samples: Any, batch: Any) -> bool:
    try:
        return _same_inputs(default_collate(samples), batch)
    except Exception:  # images or lists that only the user's function can stack
        return False


class _Twins:
    """For a function that also prepares its inputs: each sample is mixed with itself alone."""

    def __init__(self, collate: Collate) -> None:
        self.collate = collate

    def __call__(self, samples: Any) -> Any:
        return default_collate([_first_row(self.collate([sample] * 2)) for sample in samples])


def _first_row(batch: Any) -> Any:
    if isinstance(batch, Tensor):
        return batch[0] if batch.ndim else batch
    if isinstance(batch, Mapping):
        return {key: _first_row(value) for key, value in batch.items()}
    return [_first_row(value) for value in batch] if isinstance(batch, list | tuple) else batch
