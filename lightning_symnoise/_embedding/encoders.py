"""Texts and images as vectors, from a pretrained model of the transformers library."""

import hashlib
import json
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from tqdm.auto import tqdm

from lightning_symnoise._datasets import ImageSource, image_digest, open_image
from lightning_symnoise._embedding.cache import cached
from lightning_symnoise._maths import chosen_device, seeded

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_MODEL = "facebook/dinov2-small"
_MOST_TOKENS = 256


def embed_texts(texts: list[str], name: str, device: str | torch.device = "auto") -> np.ndarray:
    """``[N, d]`` the mean over each text's first tokens, and NaN for an empty text."""
    network = _network(name, "input_ids", "text", device)
    tokenizer = _load(
        name, import_transformers().AutoTokenizer.from_pretrained, trust_remote_code=False
    )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    room = getattr(network.config, "max_position_embeddings", _MOST_TOKENS)
    most = min(_MOST_TOKENS, tokenizer.model_max_length, room)
    encoded = [text.encode(errors="replace") for text in texts]

    @torch.inference_mode()
    def embed(rows: list[int]) -> np.ndarray:
        batch = [encoded[row].decode() for row in rows]
        tokens = tokenizer(
            batch, padding=True, truncation=True, max_length=most, return_tensors="pt"
        ).to(network.device)
        mask = tokens["attention_mask"][..., None]
        total = (network(**tokens).last_hidden_state * mask).sum(1)
        return (total / mask.sum(1).clamp(min=1)).cpu().numpy()

    model = _digest(network, [most, sorted(tokenizer.get_vocab().items())])
    # Texts of one length waste no time on padding.
    order = sorted((row for row, text in enumerate(texts) if text), key=lambda r: -len(texts[r]))
    return cached(model, [hashlib.sha256(text).hexdigest() for text in encoded], order, embed)


def embed_images(
    images: Sequence[ImageSource], name: str, device: str | torch.device = "auto"
) -> np.ndarray:
    """``[N, d]`` each image's class token, and NaN for one that can't be read."""
    network = _network(name, "pixel_values", "images", device)
    settings = _load(name, image_settings)
    keys = [_key(one) for one in tqdm(images, "Checking", delay=1, leave=False, disable=None)]
    if not (order := [row for row, key in enumerate(keys) if key]):
        raise ValueError("None of the images can be read.")
    side = _side(settings)
    mean, spread = (np.array(settings.get(key, 0.5)) for key in ("image_mean", "image_std"))

    @torch.inference_mode()
    def embed(rows: list[int]) -> np.ndarray:
        squares = [
            np.asarray(ImageOps.fit(open_image(images[r]), (side, side), Image.Resampling.BICUBIC))
            for r in rows
        ]
        pixels = torch.from_numpy((np.stack(squares) / 255 - mean) / spread).permute(0, 3, 1, 2)
        states = network(pixel_values=pixels.float().to(network.device)).last_hidden_state
        # A convolutional network has a map of features, and no class token.
        return (states.mean((2, 3)) if states.ndim == 4 else states[:, 0]).cpu().numpy()

    return cached(_digest(network, [side, settings]), keys, order, embed)


def image_settings(name: str) -> dict[str, Any]:
    """Those of the model's image processor, which itself would need torchvision."""
    return import_transformers().ImageProcessingMixin.get_image_processor_dict(name)[0]


def import_transformers() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise ImportError(
            "Text and images need a pretrained model. In your clone of lightning-symnoise, run "
            "pip install '.[embed]'. `symnoise audit` can also --ignore a column of text."
        ) from error
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    return transformers


def _load(name: str, load: Any, **options: Any) -> Any:
    try:
        return load(name, **options)
    except ImportError as error:
        raise ImportError(
            f"The model {name!r} needs a package that is not installed. Install it, or choose "
            f"another --model. {str(error).strip()}"
        ) from error
    except (OSError, ValueError) as error:
        raise OSError(
            f"The model {name!r} can't be loaded. --model takes a name on the Hugging Face Hub, "
            f"which needs the network once, or a folder from save_pretrained. {error}"
        ) from error


def _network(name: str, takes: str, what: str, device: str | torch.device) -> Any:
    device = chosen_device(device)
    if "pretrained_cfg" in _load(name, import_transformers().PreTrainedConfig.get_config_dict)[0]:
        raise ValueError(
            f"{name!r} is a timm model, and --model takes one for transformers, such as "
            f"{IMAGE_MODEL}. To use it, compute its features yourself and audit those."
        )
    # Weights that a checkpoint lacks are drawn at random, and must not change the cache's key.
    with seeded(0):
        network = _load(
            name, import_transformers().AutoModel.from_pretrained, trust_remote_code=False
        )
    if takes == "pixel_values":
        network = getattr(network, "vision_model", network)
    if network.main_input_name != takes or network.config.is_encoder_decoder:
        raise ValueError(f"The model {name!r} is not an encoder of {what}. Choose another --model.")
    return network.float().to(device).eval()


def _digest(network: Any, settings: list[Any]) -> str:
    """By weights and not by name, because a folder or a name can come to hold another model."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:32]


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
