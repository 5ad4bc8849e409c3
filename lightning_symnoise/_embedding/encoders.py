"""Texts and images as vectors, from a pretrained model of the transformers library."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from tqdm.auto import tqdm

from lightning_symnoise._datasets import ImageSource, image_digest, open_image
from lightning_symnoise._embedding.cache import cached
from lightning_symnoise._embedding.loading import (
    digest,
    image_settings,
    inference,
    is_image_text,
    load_network,
    load_tokenizer,
)

_MOST_TOKENS = 256
_Device = str | torch.device


def embed_texts(
    texts: list[str], name: str, device: _Device = "auto", progress: bool = True
) -> np.ndarray:
    """``[N, d]`` the mean over each text's first tokens, and NaN for an empty text."""
    network, tokenizer = load_network(name, False, device), load_tokenizer(name)
    room = getattr(network.config, "max_position_embeddings", _MOST_TOKENS)
    most = min(_MOST_TOKENS, tokenizer.model_max_length, room)
    encoded = [text.encode(errors="replace") for text in texts]

    def embed(rows: list[int]) -> np.ndarray:
        batch = [encoded[row].decode() for row in rows]
        tokens = tokenizer(
            batch, padding=True, truncation=True, max_length=most, return_tensors="pt"
        ).to(network.device)
        with inference(network.device):
            states = network(**tokens).last_hidden_state.float()
        mask = tokens["attention_mask"][..., None]
        return ((states * mask).sum(1) / mask.sum(1).clamp(min=1)).cpu().numpy()

    settings = digest(network, [most, sorted(tokenizer.get_vocab().items())])
    # Texts of one length waste no time on padding.
    order = sorted((row for row, one in enumerate(encoded) if one), key=lambda r: -len(encoded[r]))
    keys = [hashlib.sha256(text).hexdigest() for text in encoded]
    return cached(settings, keys, order, embed, progress)


def embed_images(
    images: Sequence[ImageSource], name: str, device: _Device = "auto", progress: bool = True
) -> np.ndarray:
    """``[N, d]`` each image's class token or joint embedding, and NaN if it can't be read."""
    network, settings = load_network(name, True, device), image_settings(name)
    checked = tqdm(images, "Checking", delay=1, leave=False, disable=None if progress else True)
    keys = list(map(_key, checked))
    if not (order := [row for row, key in enumerate(keys) if key]):
        raise ValueError("None of the images can be read.")
    side = _side(settings)
    mean, spread = (np.array(settings.get(key, 0.5)) for key in ("image_mean", "image_std"))

    def embed(rows: list[int]) -> np.ndarray:
        squares = [
            np.asarray(ImageOps.fit(open_image(images[r]), (side, side), Image.Resampling.BICUBIC))
            for r in rows
        ]
        pixels = torch.from_numpy((np.stack(squares) / 255 - mean) / spread).permute(0, 3, 1, 2)
        with inference(network.device):
            return _pooled(network, pixels.float().to(network.device)).float().cpu().numpy()

    return cached(digest(network, [side, settings]), keys, order, embed, progress)


def embed_captions(
    captions: list[str], name: str, device: _Device = "auto", progress: bool = True
) -> np.ndarray:
    """``[K, d]`` in the space in which `embed_images` puts images with this image-text model."""
    network, tokenizer = load_network(name, True, device), load_tokenizer(name)
    # SigLIP reads the last position, and so needs the length that it was trained on.
    length = network.config.text_config.max_position_embeddings
    options = {"padding": "max_length", "truncation": True, "max_length": length}

    def embed(rows: list[int]) -> np.ndarray:
        tokens = tokenizer([captions[row] for row in rows], return_tensors="pt", **options)
        with inference(network.device):
            found = network.get_text_features(**tokens.to(network.device))
        return found.pooler_output.float().cpu().numpy()

    keys = [hashlib.sha256(one.encode(errors="replace")).hexdigest() for one in captions]
    return cached(digest(network, [length]), keys, list(range(len(keys))), embed, progress)


def _pooled(network: Any, pixels: torch.Tensor) -> torch.Tensor:
    if is_image_text(network):
        return network.get_image_features(pixel_values=pixels).pooler_output
    states = network(pixel_values=pixels).last_hidden_state
    # A convolutional network has a map of features, and no class token.
    return states.mean((2, 3)) if states.ndim == 4 else states[:, 0]


def _key(image: ImageSource) -> str:
    try:
        return image_digest(image)
    except ValueError as error:
        tqdm.write(f"Skipped the image {str(image)!r}: {error}.")
        return ""


def _side(settings: dict[str, Any]) -> int:
    size = (settings.get("do_center_crop") and settings.get("crop_size")) or settings.get("size")
    if isinstance(size, dict):
        size = size.get("height") or size.get("shortest_edge")
    return size or 224
