"""Which models `model=` stands for, and all that they make of some texts or images."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_symnoise._embedding.encoders import embed_captions, embed_images, embed_texts


class Described(NamedTuple):
    """``[N, d]`` rows and ``[K, d]`` class names, in one space."""

    rows: np.ndarray
    names: np.ndarray


class Embedding(NamedTuple):
    features: np.ndarray
    described: Described | None = None


class Encoders(NamedTuple):
    """``zero_shot`` is another model than ``best``, so that the two seldom share an error."""

    default: str
    fast: str
    best: str
    zero_shot: str
    prompt: str
    of_rows: Callable[..., np.ndarray]
    of_prompts: Callable[..., np.ndarray]

    def embed(
        self,
        rows: Any,
        model: str | None = None,
        device: str | torch.device = "auto",
        class_names: Sequence[str] | None = None,
        progress: bool = True,
    ) -> Embedding:
        name = str(model or self.default)
        # A user's own model may well be saved in a folder called best.
        setting = None if Path(name, "config.json").is_file() else name
        name = {"fast": self.fast, "best": self.best}.get(setting or "", name)
        if setting != "best" or not any(map(str.isalpha, "".join(class_names or ()))):
            return Embedding(self.of_rows(rows, name, device, progress))
        prompts = [self.prompt.format(one.replace("_", " ")) for one in class_names or ()]
        names = self.of_prompts(prompts, self.zero_shot, device, progress)
        features = self.of_rows(rows, name, device, progress)
        return Embedding(
            features, Described(self.of_rows(rows, self.zero_shot, device, progress), names)
        )


TEXT_ENCODERS = Encoders(
    default="sentence-transformers/all-MiniLM-L6-v2",
    fast="sentence-transformers/all-MiniLM-L6-v2",
    best="sentence-transformers/all-mpnet-base-v2",
    zero_shot="sentence-transformers/all-MiniLM-L6-v2",
    prompt="This text is about {}.",
    of_rows=embed_texts,
    of_prompts=embed_texts,
)
IMAGE_ENCODERS = Encoders(
    default="facebook/dinov2-base",
    fast="facebook/dinov2-small",
    best="facebook/dinov2-base",
    zero_shot="google/siglip-base-patch16-224",
    prompt="a photo of a {}.",
    of_rows=embed_images,
    of_prompts=embed_captions,
)
