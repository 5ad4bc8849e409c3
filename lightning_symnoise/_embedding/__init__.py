"""Texts and images as vectors, from pretrained models."""

from lightning_symnoise._embedding.cache import cache_path
from lightning_symnoise._embedding.encoders import (
    IMAGE_MODEL,
    TEXT_MODEL,
    embed_images,
    embed_texts,
    image_settings,
    import_transformers,
)
