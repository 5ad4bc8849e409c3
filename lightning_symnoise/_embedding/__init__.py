"""Texts and images as vectors, from pretrained models."""

from lightning_symnoise._embedding.cache import cache_path
from lightning_symnoise._embedding.encoders import embed_images, embed_texts
from lightning_symnoise._embedding.loading import image_settings, import_transformers
from lightning_symnoise._embedding.settings import (
    IMAGE_ENCODERS,
    TEXT_ENCODERS,
    Described,
    Embedding,
    Encoders,
)
