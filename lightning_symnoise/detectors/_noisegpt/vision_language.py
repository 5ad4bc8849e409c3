"""A vision-language model that says whether an image shows a class, after two worked examples."""

import copy
import hashlib
import json
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lightning_symnoise._embedding import image_settings, import_transformers

_ARCHITECTURES = ("idefics3", "smolvlm")
_OPEN, _CLOSE = "<fake_token_around_image><global-img>", "<fake_token_around_image>"
_QUESTION = "Does this image show a {}?<end_of_utterance>\nAssistant:"
_NEXT = "<end_of_utterance>\nUser:"
_ANSWERS = " Yes", " No"
_MOST_PICTURES, _MOST_PREFIXES = 256, 64


class VisionLanguageModel:
    """Not a module, so that no optimiser or checkpoint finds it. Weights load at first use.

    Args:
        name: On the Hugging Face Hub, or a folder.
        side: Images are stretched to a square of this side. By default, the model's own.
    """

    def __init__(self, name: str, side: int | None, device: torch.device) -> None:
        self._name, self._device = name, device
        self._config = self._load(
            import_transformers().AutoConfig.from_pretrained, trust_remote_code=False
        )
        if self._config.model_type not in _ARCHITECTURES:
            raise ValueError(
                f"NoiseGPT takes models of the Idefics3 and SmolVLM architectures, but {name!r} "
                f"is a {self._config.model_type}."
            )
        vision = self._config.vision_config
        self._side = side or vision.image_size
        if self._side % (step := vision.patch_size * self._config.scale_factor):
            raise ValueError(f"image_size must be a multiple of {step} for {name!r}, not {side}.")
        self._file = Path(
            self._load(import_transformers().utils.cached_file, filename="config.json")
        )
        self._settings = self._load(image_settings)
        self._encoded: OrderedDict[Any, Tensor] = OrderedDict()
        self._prefixes: OrderedDict[Any, Any] = OrderedDict()

    @cached_property
    def identity(self) -> str:
        """A digest of all that decides an answer, but for the images and the class."""
        folder = self._file.parent
        parts = [self._side, _OPEN, _QUESTION, _NEXT, _ANSWERS]
        if Path(self._name).is_dir():  # a folder can come to hold another model
            kinds = ".json", ".safetensors", ".bin"
            for path in sorted(one for one in folder.iterdir() if one.suffix in kinds):
                with path.open("rb") as file:
                    chunks = iter(lambda file=file: file.read(2**24), b"")  # type: ignore[misc]
                    parts += [hashlib.sha256(chunk).hexdigest() for chunk in chunks]
        else:  # the Hub's folders are named by commit
            parts += [self._name, folder.name]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def encode(self, image: Image.Image) -> Tensor:
        """``[T, d]`` the vision encoder's tokens."""

        def encode() -> Tensor:
            settings = self._settings
            mean, spread = (np.array(settings.get(key, 0.5)) for key in ("image_mean", "image_std"))
            square = np.asarray(image.resize((self._side,) * 2, Image.Resampling.LANCZOS))
            pixels = torch.from_numpy((square / 255 - mean) / spread).permute(2, 0, 1)[None]
            encoder = self._network.model.vision_model
            return encoder(pixels.float().to(self._device)).last_hidden_state[0]

        return _remember(self._encoded, digest(image), encode, _MOST_PICTURES)

    def ask(self, name: str, shows: Image.Image, lacks: Image.Image, queries: Tensor) -> Tensor:
        """``[n]`` the chance of yes against no, for the ``[n, T, d]`` tokens of some images."""
        model, question = self._network.model, _CLOSE + _QUESTION.format(name)

        def read_examples() -> Any:
            parts = [self._words(f"{self._tokenizer.bos_token or ''}User:{_OPEN}")]
            for image, answer in zip((shows, lacks), _ANSWERS, strict=True):
                parts += [model.connector(self.encode(image)[None])]
                parts += [self._words(question + answer + _NEXT + _OPEN)]
            past = import_transformers().DynamicCache()
            self._read(parts, past)
            return past

        key = name, digest(shows), digest(lacks)
        # A copy, because the model appends to the keys and values that it is given.
        past = copy.deepcopy(_remember(self._prefixes, key, read_examples, _MOST_PREFIXES))
        past.batch_repeat_interleave(len(queries))
        rest = [model.connector(queries), self._words(question).expand(len(queries), -1, -1)]
        answers = [self._ids(answer)[0] for answer in _ANSWERS]
        logits = self._read(rest, past) @ self._network.lm_head.weight[answers].T
        return logits.softmax(1)[:, 0]

    def _read(self, parts: list[Tensor], past: Any) -> Tensor:
        """``[n, d]`` the state at the last position. ``past`` grows by what was read."""
        # By position, because versions of transformers name this argument differently.
        read = self._network.model.text_model(
            None, None, None, past, inputs_embeds=torch.cat(parts, 1), use_cache=True
        )
        return read.last_hidden_state[:, -1]

    @cached_property
    def _network(self) -> Any:
        load = import_transformers().AutoModelForImageTextToText.from_pretrained
        network = self._load(load, trust_remote_code=False)
        return network.to(self._device, torch.float32).eval().requires_grad_(False)

    @cached_property
    def _tokenizer(self) -> Any:
        return self._load(
            import_transformers().AutoTokenizer.from_pretrained, trust_remote_code=False
        )

    def _ids(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _words(self, text: str) -> Tensor:
        ids = torch.tensor([self._ids(text)], device=self._device)
        return self._network.get_input_embeddings()(ids)

    def _load(self, load: Any, **options: Any) -> Any:
        try:
            return load(self._name, **options)
        except (OSError, ValueError) as error:
            raise OSError(
                f"The model {self._name!r} can't be loaded. model= takes a name on the Hugging "
                f"Face Hub, which needs the network once, or a folder. {error}"
            ) from error


def digest(image: Image.Image) -> str:
    return hashlib.sha256(str(image.size).encode() + image.tobytes()).hexdigest()


def _remember(memory: OrderedDict[Any, Any], key: Any, make: Callable[[], Any], most: int) -> Any:
    if key not in memory:
        memory[key] = make()
    memory.move_to_end(key)
    if len(memory) > most:
        memory.popitem(last=False)
    return memory[key]
