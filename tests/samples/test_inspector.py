import gc
import random
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, Subset

from lightning_symnoise._samples import DatasetInspector, Text, viewable
from lightning_symnoise._samples.items import content
from tests.images import Folder, shade


class Blurred(Dataset):
    """A wrapper that leaves nothing of the images."""

    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        x, y = self.inner[index]
        return 0 * x, y


def test_files_are_found_through_subsets_wrappers_and_joins():
    folder = Folder(12)
    parts = [Blurred(Subset(folder, [7, 2, 9])), Subset(Subset(folder, range(4, 12)), [-1, 0])]
    inspector = DatasetInspector(ConcatDataset(parts))
    for row, original in enumerate([7, 2, 9, 11, 4]):
        shown = viewable(inspector.sample(row))
        assert shade(shown) == original
        path = folder.samples[original][0]
        assert shown.values == {"path": path}
        assert inspector.field(row, "path") == path


def test_a_data_set_that_permutes_its_files_is_asked_itself():
    class Reversed(Folder):
        def __getitem__(self, index):
            return Image.open(self.samples[len(self) - 1 - index][0]), 0

    inspector = DatasetInspector(Reversed(9))
    assert [shade(viewable(inspector.sample(row))) for row in range(9)] == list(range(8, -1, -1))


def test_stored_pixels_and_texts_are_preferred_to_what_is_made_of_them():
    class Stored(Dataset):
        def __init__(self, **columns):
            vars(self).update(columns, names=["cat", "dog", "cat"], targets=[0, 1, 0])

        def __len__(self):
            return 3

        def __getitem__(self, index):
            return torch.zeros(9), self.targets[index]

    pixels = np.arange(3, dtype=np.uint8).repeat(48).reshape(3, 4, 4, 3)
    assert shade(viewable(DatasetInspector(Stored(data=pixels)).sample(2))) == 2
    assert DatasetInspector(Stored(texts=["a", "b", "c"])).sample(1) == "b"
    assert DatasetInspector(Stored()).sample(1).equal(torch.zeros(9))


def test_hugging_face_columns_are_read_behind_formats_and_transforms():
    datasets = pytest.importorskip("datasets")
    texts = datasets.Dataset.from_dict(
        {"text": ["one", "two"], "input_ids": [[1], [2]], "label": [0, 1]}
    ).with_format("torch", columns=["input_ids", "label"])
    assert DatasetInspector(texts).sample(1) == "two"
    assert set(texts[0]) == {"input_ids", "label"}
    pictures = [Image.new("L", (5, 5), k) for k in range(3)]
    data = datasets.Dataset.from_dict({"img": pictures, "key": list("abc")}).select([2, 0])
    inspector = DatasetInspector(data.with_transform(lambda batch: 1 / 0))
    assert shade(viewable(inspector.sample(0))) == 2
    assert [inspector.field(row, "key") for row in (0, 1)] == ["c", "a"]


TOKENS = torch.arange(100, 170)


@pytest.mark.parametrize(
    ("item", "text"),
    [
        ({"input_ids": TOKENS, "attention_mask": TOKENS, "review": "so good", "y": 1}, "so good"),
        ({"input_ids": TOKENS[:2], "attention_mask": TOKENS, "labels": 1}, "100 101"),
        (({"input_ids": [5, 6]}, 1), "5 6"),
        ((TOKENS, TOKENS, 1, "so good"), "so good"),
        ((TOKENS, 1), " ".join(map(str, range(100, 170)))),
        ((["two", "words"], 1), "two words"),
        ((1, "label first"), "label first"),
    ],
)
def test_token_ids_show_only_where_there_is_no_text(item, text):
    assert viewable(content(item)) == Text(text)


def test_a_path_in_a_tuple_stands_with_its_picture():
    shown = viewable(content((torch.randn(3, 8, 8), 1, Path("gone/1.png"))))
    assert (shown.thumbnail.image.size, shown.values) == ((8, 8), {"path": "gone/1.png"})


def test_reading_leaves_no_trace():
    opened = []

    class Restless(Dataset):
        def __init__(self):
            self.generator, self.reads = np.random.default_rng(0), 0

        def __len__(self):
            return 5

        def __getitem__(self, index):
            if not hasattr(self, "file"):
                self.file = opened.append(index)
            self.reads += 1
            self.generator.random(), random.random(), np.random.rand(), torch.rand(1)
            return f"row {index}", 0

    def state():
        streams = random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()
        return streams, dict(vars(data)), data.generator.bit_generator.state

    data = Restless()
    before, inspector = state(), DatasetInspector(data)
    assert [inspector.sample(row) for row in (3, 1)] == ["row 3", "row 1"]
    assert state() == before
    assert opened == [3]


def test_the_dataset_is_not_touched_even_during_a_read():
    seen, closed = [], []

    class Watched(Dataset):
        def __init__(self):
            self.texts, self.load = ["a", "b", "c"], self._load

        def __len__(self):
            return 3

        def __getitem__(self, index):
            self.load()
            seen.append((type(data.texts), hasattr(data, "file")))
            return self.texts[index], 0

        def _load(self):
            self.file = "open"

        def __del__(self):
            closed.append(self)

    data = Watched()
    assert DatasetInspector(data).sample(1) == "b"
    gc.collect()
    assert set(seen) == {(list, False)} and not closed


class Lazy:
    __slots__ = ()

    def __len__(self):
        return 3

    def __getitem__(self, index):
        self.file = "open"
        return f"row {index}", 0


@pytest.mark.parametrize(
    ("base", "body", "wrapped"),
    [
        *((base, {}, False) for base in (Dataset, list, tuple, dict, deque)),
        *((base, {"__slots__": ["file"]}, False) for base in (object, Dataset)),
        (Dataset, {}, True),
    ],
)
def test_no_kind_of_dataset_gets_what_a_read_assigns(base, body, wrapped):
    data = type("Data", (Lazy, base), body)()
    assert DatasetInspector(Blurred(data) if wrapped else data).sample(1) == "row 1"
    assert not hasattr(data, "file")
