"""NoiseGPT (Wang et al., 2024): a vision-language model judges each label."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm.auto import tqdm

from lightning_symnoise._capture import NetworkFactory, OptimizerFactory
from lightning_symnoise._datasets import open_image
from lightning_symnoise._embedding import cache_path
from lightning_symnoise.detectors._noisegpt.cache import answered
from lightning_symnoise.detectors._noisegpt.in_context import InContext, mix
from lightning_symnoise.detectors._noisegpt.vision_language import VisionLanguageModel, digest
from lightning_symnoise.detectors._types import Batch, Sweep

Exemplar = tuple[int, Image.Image]


class NoiseGPT(InContext):
    """Asks a vision-language model whether each image shows its class, and trains on the result.

    Args:
        class_names: What the model is asked about, in the order of the labels.
        model: An Idefics3 or SmolVLM model: its name on the Hugging Face Hub, or a folder.
        exemplars: For each class name, images that surely show it, as files or arrays of bytes.
            By default, the rows with the lowest losses after the warm-up.
        pictures: Each row's image, as a file or an array of bytes. By default, the inputs.
        cache: The folder for the answers. By default, ``~/.cache/lightning-symnoise``.
        image_size: The side at which the model sees an image. By default, its own.
        per_class: The most exemplars to pick of a class, if none are given.
        perturbations: How many mixtures an answer is compared with.
        threshold: A label whose in-context discrepancy is below this is flagged.

    The other arguments are those of `Detector`.
    """

    def __init__(
        self,
        network: NetworkFactory,
        num_classes: int,
        *,
        class_names: Sequence[str],
        model: str | Path = "HuggingFaceTB/SmolVLM-256M-Instruct",
        exemplars: Mapping[str, Sequence[Any]] | None = None,
        pictures: Sequence[Any] | None = None,
        cache: str | Path | None = None,
        image_size: int | None = None,
        per_class: int = 12,
        perturbations: int = 5,
        threshold: float = 1.0,
        seed: int | None = None,
        optimizer: OptimizerFactory | None = None,
    ) -> None:
        names = [str(name) for name in class_names]
        if isinstance(class_names, str) or not len(names) == len(set(names)) == num_classes:
            raise ValueError(f"class_names must be {num_classes} different names, not {names}.")
        if image_size is not None and image_size < 1:
            raise ValueError(f"image_size must be positive, not {image_size}.")
        if exemplars is not None and (
            odd := set(names) ^ {name for name, some in exemplars.items() if len(some)}
        ):
            raise ValueError(
                f"exemplars must have images of each of class_names and no other: {sorted(odd)}."
            )
        super().__init__(
            network,
            num_classes,
            seed=seed,
            optimizer=optimizer,
            per_class=per_class,
            perturbations=perturbations,
            threshold=threshold,
        )
        self._names, self._images = names, pictures
        self._model_name, self._side = str(model), image_size
        self._cache = cache_path().parent if cache is None else Path(cache).expanduser()
        self._given = [
            (names.index(name), _open(one))
            for name in exemplars or ()
            for one in (exemplars or {})[name]
        ]
        self._model: VisionLanguageModel | None = None
        self._exemplars: list[Exemplar] = []

    def start(self, rows: int) -> None:
        if self._images is not None and len(self._images) != rows:
            raise ValueError(f"There are {len(self._images)} images for {rows} rows.")
        # Reads no weights, and refuses a wrong model before the warm-up is spent.
        VisionLanguageModel(self._model_name, self._side, torch.device("cpu"))
        super().start(rows)

    def end_epoch(self, sweep: Sweep) -> None:
        self._model, self._exemplars = None, []
        super().end_epoch(sweep)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_model": None}

    def _samples(self, batch: Batch) -> Tensor:
        if self._images is not None:
            return batch.index
        inputs = batch.inputs
        if not isinstance(inputs, Tensor) or inputs.ndim != 4 or inputs.shape[1] not in (1, 3):
            raise ValueError(
                "NoiseGPT needs inputs of shape [B, 3, H, W] or [B, 1, H, W], or pictures= with "
                "each row's image. For features alone there is NoiseGPTStandIn."
            )
        if inputs.dtype == torch.uint8:
            return inputs
        # Values from 0 to 1 stay as they are, and normalised ones are brought into that range.
        low = inputs.float().amin((1, 2, 3), keepdim=True).clamp(max=0)
        high = inputs.float().amax((1, 2, 3), keepdim=True).clamp(min=1)
        return (255 * (inputs - low) / (high - low)).round().to(torch.uint8)

    def _image(self, sample: Tensor) -> Image.Image:
        if self._images is not None:
            return _open(self._images[int(sample)])
        return _open(sample.expand(3, -1, -1))

    def _adopt(self, samples: Tensor, labels: Tensor) -> None:
        if not self._given:
            super()._adopt(samples, labels)

    def _judge(self, samples: Tensor, labels: Tensor, logits: Tensor) -> Tensor:
        if self._model is None:
            self._model = VisionLanguageModel(self._model_name, self._side, labels.device)
            self._exemplars = self._given or [
                (int(label), self._image(sample))
                for label, sample in zip(
                    self.state["exemplar_labels"], self.state["exemplars"], strict=True
                )
            ]
        # Row by row, so that an image's tokens are still at hand for its other candidates.
        rows = list(zip(samples.split(1), labels.split(1), logits.split(1), strict=True))
        bar = tqdm(rows, "Asking about a batch", unit="image", delay=5, leave=False, disable=None)
        return torch.cat([InContext._judge(self, *row) for row in bar])

    def _answers(self, samples: Tensor, classes: Tensor) -> Tensor:
        pairs = zip(samples, classes.tolist(), strict=True)
        chances = [self._answer(self._image(sample), label) for sample, label in pairs]
        return torch.tensor(chances, dtype=torch.float32, device=classes.device)

    def _answer(self, image: Image.Image, label: int) -> list[float]:
        assert self._model is not None
        name, own = self._names[label], digest(image)
        # From the label's own exemplars round to those of the class before it.
        ordered = sorted(self._exemplars, key=lambda one: (one[0] - label) % self.num_classes)
        alike = [one for kind, one in ordered if kind == label]
        others = [one for kind, one in ordered if kind != label]
        if not alike:  # a class that no row is labelled with
            return [0.0] * (1 + self._perturbations)
        # An exemplar must not vouch for itself.
        shows = next((one for one in alike if digest(one) != own), alike[0])
        # Seeded by content, so that the question is the same in any batch, process or run.
        generator = torch.Generator().manual_seed(int(own[:12], 16) + label)
        drawn = torch.randint(len(others), (self._perturbations,), generator=generator)
        hosts = [others[place] for place in drawn.tolist()]
        question = [
            self._model.identity,
            name,
            label,
            own,
            *map(digest, [shows, others[0], *hosts]),
        ]
        key = hashlib.sha256(json.dumps(question).encode()).hexdigest()
        return answered(
            self._cache, key, lambda: self._ask(name, image, shows, others[0], hosts, generator)
        )

    def _ask(
        self,
        name: str,
        image: Image.Image,
        shows: Image.Image,
        lacks: Image.Image,
        hosts: list[Image.Image],
        generator: torch.Generator,
    ) -> list[float]:
        assert self._model is not None
        tokens = self._model.encode(image)[None]
        mixed = mix(tokens, torch.stack([self._model.encode(host) for host in hosts]), generator)
        chances = self._model.ask(name, shows, lacks, torch.cat([tokens, mixed]))
        if not chances.isfinite().all():
            raise ValueError(f"The model {self._model_name!r} answers with NaN.")
        return chances.tolist()


def _open(image: Any) -> Image.Image:
    if isinstance(image, str | os.PathLike):
        try:
            return open_image(Path(image))
        except ValueError as error:
            raise ValueError(f"The image {str(image)!r} can't be used: {error}.") from error
    if isinstance(image, Image.Image):
        return image.convert("RGB")
    array = np.asarray(image.cpu() if isinstance(image, Tensor) else image)
    if array.dtype != np.uint8 or array.ndim not in (2, 3):
        raise ValueError(
            f"An image must be a file or an array of bytes, not {array.dtype} {list(array.shape)}."
        )
    return open_image(array)
