"""What a row holds, as an image, a text or fields that a person can look at."""

from lightning_symnoise._samples.inputs import dataset_content
from lightning_symnoise._samples.inspector import DatasetInspector, is_hugging_face
from lightning_symnoise._samples.masks import colour, layers, masks, side_by_side
from lightning_symnoise._samples.parts import for_task
from lightning_symnoise._samples.sentences import find_tokenizer
from lightning_symnoise._samples.texts import kept, texts_of
from lightning_symnoise._samples.thumbnails import (
    Fields,
    Masks,
    Sentence,
    Text,
    Thumbnail,
    Viewable,
    as_image,
    lookup,
    lookup_by,
    viewable,
    viewables,
)
