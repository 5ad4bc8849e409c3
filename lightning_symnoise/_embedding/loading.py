"""Pretrained models of the transformers library, ready to embed."""

import hashlib
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from lightning_symnoise._maths import chosen_device, has_bfloat16, seeded

_OPTION = "model= or --model"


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


def image_settings(name: str) -> dict[str, Any]:
    """Those of the model's image processor, which itself would need torchvision."""
    return _load(name, import_transformers().ImageProcessingMixin.get_image_processor_dict)[0]


def load_tokenizer(name: str) -> Any:
    load = import_transformers().AutoTokenizer.from_pretrained
    tokenizer = _load(name, load, trust_remote_code=False)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def load_network(name: str, images: bool, device: str | torch.device) -> Any:
    """An encoder of texts or of images. For images, it may be an image-text model."""
    device, transformers = chosen_device(device), import_transformers()
    if "pretrained_cfg" in _load(name, transformers.PreTrainedConfig.get_config_dict)[0]:
        raise ValueError(
            f"{name!r} is a timm model, and {_OPTION} takes one for transformers, such as "
            "facebook/dinov2-small. To use it, compute its features yourself and audit those."
        )
    # Weights that a checkpoint lacks are drawn at random, and must not change the cache's key.
    with seeded(0):
        network = _load(name, transformers.AutoModel.from_pretrained, trust_remote_code=False)
    if images and not is_image_text(network):
        network = getattr(network, "vision_model", network)
    takes_images = is_image_text(network) or network.main_input_name == "pixel_values"
    takes_text = not takes_images and network.main_input_name == "input_ids"
    if not (takes_images if images else takes_text) or network.config.is_encoder_decoder:
        raise ValueError(
            f"The model {name!r} is not an encoder of {'images' if images else 'text'}. Choose "
            f"another with {_OPTION}."
        )
    return network.float().to(device).eval()


def is_image_text(network: Any) -> bool:
    """Whether it embeds images and texts in one space, as CLIP does."""
    return hasattr(network, "get_image_features") and hasattr(network, "get_text_features")


@contextmanager
def inference(device: torch.device) -> Iterator[None]:
    """In bfloat16 where the device has instructions for it."""
    cuda = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    halved = cuda or has_bfloat16(device)
    precision = torch.autocast(device.type, torch.bfloat16) if halved else nullcontext()
    with torch.inference_mode(), precision:
        yield


def digest(network: Any, settings: list[Any]) -> str:
    """By weights and not by name, because a folder or a name can come to hold another model."""
    found = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for tensor in network.state_dict().values():
        found.update(tensor.cpu().numpy().tobytes())
    return found.hexdigest()[:32]


def _load(name: str, load: Any, **options: Any) -> Any:
    try:
        return load(name, **options)
    except ImportError as error:
        raise ImportError(
            f"The model {name!r} needs a package that is not installed. Install it, or choose "
            f"another with {_OPTION}. {str(error).strip()}"
        ) from error
    except (OSError, ValueError) as error:
        raise OSError(
            f'The model {name!r} can\'t be loaded. {_OPTION} takes "fast", "best", a name on the '
            f"Hugging Face Hub, which needs the network once, or a folder from save_pretrained. "
            f"{error}"
        ) from error
