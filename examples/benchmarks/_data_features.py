"""Images and texts as features from pretrained encoders, in the form that the benchmarks read."""

import numpy as np
import torch
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import interpolate
from tqdm.auto import trange
from transformers import AutoModel, AutoTokenizer

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_BATCH, _MAX_TOKENS = 64, 128
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_STEP = np.float32(1 / 8)


@torch.inference_mode()
def embed_images(images: np.ndarray, encoder: str, side: int) -> np.ndarray:
    """The class token of each image, from bytes ``[N, H, W, 3]`` enlarged to ``side`` pixels."""
    model = AutoModel.from_pretrained(encoder).to(_DEVICE)
    mean, std = torch.tensor([_IMAGENET_MEAN, _IMAGENET_STD], device=_DEVICE)[..., None, None]
    features = np.empty((len(images), model.config.hidden_size), np.float32)
    for start in trange(0, len(images), _BATCH, unit="batch", leave=False):
        rows = slice(start, start + _BATCH)
        pixels = torch.tensor(images[rows], device=_DEVICE).permute(0, 3, 1, 2) / 255
        # Pillow's bicubic filter is not torch's, and gives features unlike the published ones.
        pixels = (interpolate(pixels, side, mode="bicubic") - mean) / std
        features[rows] = model(pixel_values=pixels).last_hidden_state[:, 0].cpu().numpy()
    return features


@torch.inference_mode()
def embed_texts(texts: list[str], encoder: str) -> np.ndarray:
    """The mean over each text's tokens."""
    model = AutoModel.from_pretrained(encoder).to(_DEVICE)
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    features = np.empty((len(texts), model.config.hidden_size), np.float32)
    for start in trange(0, len(texts), _BATCH, unit="batch", leave=False):
        rows = slice(start, start + _BATCH)
        tokens = tokenizer(
            texts[rows], padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
        ).to(_DEVICE)
        mask = tokens["attention_mask"].unsqueeze(2)
        states = model(**tokens).last_hidden_state
        features[rows] = ((states * mask).sum(1) / mask.sum(1)).cpu().numpy()
    return features


def quantised(**splits: np.ndarray) -> dict[str, np.ndarray]:
    """Each split, standardised by the columns of ``x`` and counted in steps of ``x_scale``."""
    # Two of MiniLM's columns are near 1e-33, whose square is 0 in single precision.
    scaler = StandardScaler().fit(splits["x"].astype(np.float64))
    steps = {key: scaler.transform(x.astype(np.float64)) / _STEP for key, x in splits.items()}
    stored = {key: x.round().clip(-127, 127).astype(np.int8) for key, x in steps.items()}
    return {**stored, "x_scale": _STEP}
