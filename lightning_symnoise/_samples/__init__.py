"""What a row holds, as an image, a text or fields that a person can look at."""

from lightning_symnoise._samples.inputs import dataset_content
from lightning_symnoise._samples.inspector import DatasetInspector
from lightning_symnoise._samples.texts import kept, texts_of
from lightning_symnoise._samples.thumbnails import (
    Fields,
    Text,
    Thumbnail,
    Viewable,
    lookup,
    lookup_by,
    viewable,
    viewables,
)
