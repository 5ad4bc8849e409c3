from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

from lightning_symnoise import NoiseReport, Relabelled
from lightning_symnoise._audit.inputs import Inputs
from lightning_symnoise._datasets import digests
from lightning_symnoise._embedding import IMAGE_ENCODERS, TEXT_ENCODERS, embed_images, embed_texts
from lightning_symnoise.cli import main
from tests.audit.test_audit import rows, run
from tests.data import tiny_models

pytest.importorskip("transformers")

TRUTH = np.arange(90) % 3
WRONG = {4, 41, 66}
LABELS = [int(k + (row in WRONG)) % 3 for row, k in enumerate(TRUTH)]
NAMES = ["cat", "dog", "the"]
_RANDOM = np.random.default_rng(0)
TEXTS = [" ".join([NAMES[k]] * 12 + [*_RANDOM.choice(tiny_models.WORDS, 4)]) for k in TRUTH]
PIXELS = (
    180 * np.eye(3)[TRUTH][:, None, None] + _RANDOM.integers(70, size=(90, 12, 12, 3))
).astype(np.uint8)


@pytest.fixture(autouse=True)
def _stand_ins(tmp_path, monkeypatch):
    """A folder with a model's name spares the download."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    tiny_models.text_model(Path(TEXT_ENCODERS.default))
    tiny_models.image_model(Path(IMAGE_ENCODERS.default))


def save_images():
    paths = [Path("images", NAMES[k], f"{row:02}.png") for row, k in enumerate(LABELS)]
    for path, image in zip(paths, PIXELS, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return paths


class Folder(Dataset):
    """As torchvision's ImageFolder, with a transform that would spoil an embedding."""

    classes = NAMES

    def __init__(self):
        self.samples, self.targets = [*zip(map(str, save_images()), LABELS, strict=True)], LABELS

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, row):
        return torch.rand(3, 12, 12), self.samples[row][1]


@pytest.mark.parametrize("holder", [list, np.array, pd.Series])
def test_texts_give_the_report_of_their_embeddings(holder):
    report = run(holder(TEXTS), LABELS)
    assert rows(report.flagged) == WRONG
    assert report.score.equal(run(embed_texts(TEXTS, TEXT_ENCODERS.default), LABELS).score)
    report.to_html("page.html")
    assert TEXTS[41] in Path("page.html").read_text()


def test_images_give_one_report_whatever_holds_them():
    paths = save_images()
    expected = run(embed_images(paths, IMAGE_ENCODERS.default), LABELS)
    assert rows(expected.flagged) == WRONG
    for images in paths, [*map(str, paths)], [*map(Image.fromarray, PIXELS)], Folder():
        assert torch.allclose(run(images, LABELS).score, expected.score, atol=1e-4)
    assert torch.allclose(
        run(PIXELS, LABELS, model=IMAGE_ENCODERS.default).score, expected.score, atol=1e-4
    )


def test_an_image_that_cannot_be_read_is_skipped_whatever_holds_it():
    paths = save_images()[:20]
    paths[1].write_bytes(paths[1].read_bytes()[:80])

    class Decoded(Dataset):
        def __len__(self):
            return len(paths)

        def __getitem__(self, row):
            return Image.open(paths[row]).convert("RGB"), 0

    lost = [(str(path) if row != 1 else "lost.png", 0) for row, path in enumerate(paths)]
    with ExitStack() as stack:
        opened = [stack.enter_context(Image.open(path)) for path in paths]
        for images in opened, Decoded(), Subset(lost, range(20)):
            features = Inputs.read(images, LABELS[:20], None).embedded(20).features
            assert np.flatnonzero(np.isnan(features[:, 0])).tolist() == [1]
        assert (digests(opened[:3]).keys != 0).tolist() == [True, False, True]


def test_a_dataset_gives_its_labels_and_names_and_takes_the_fixes():
    dataset = Subset(Folder(), range(89, 2, -1))
    report = run(dataset)
    assert report.class_names == tuple(NAMES)
    assert Relabelled(dataset, report, policy="relabel").targets == TRUTH[89:2:-1].tolist()
    turned = Subset(dataset.dataset, range(3, 90))
    assert Relabelled(turned, report, policy="relabel").targets == TRUTH[3:].tolist()


def test_the_labels_are_those_that_a_dataset_serves():
    class Turned(Folder):
        def __getitem__(self, row):
            image, label = super().__getitem__(row)
            return image, 2 - label

    assert run(Turned()).labels.tolist() == [2 - label for label in LABELS]


def test_a_hugging_face_dataset_is_read_by_its_texts():
    datasets = pytest.importorskip("datasets")
    dataset = datasets.Dataset.from_dict({"idx": range(90), "sentence": TEXTS, "label": LABELS})
    report = run(dataset.cast_column("label", datasets.ClassLabel(names=NAMES)))
    assert report.score.equal(run(TEXTS, LABELS).score)
    assert report.class_names == tuple(NAMES)
    with pytest.raises(TypeError, match="one split"):
        run(datasets.DatasetDict(train=dataset), None)


def test_a_hugging_face_datasets_columns_are_read_as_lists():
    datasets = pytest.importorskip("datasets")
    paths = [*map(str, save_images())]
    dataset = datasets.Dataset.from_dict({"text": TEXTS, "path": paths, "label": LABELS})
    assert rows(run(dataset["text"], dataset["label"]).flagged) == WRONG
    assert Inputs.read(dataset["path"], LABELS, None).values == [*map(Path, paths)]


def test_a_datasets_categories_are_never_embedded():
    """One of them may be the label spelt out, and none may displace the numbers."""

    def dataset(**columns):
        records = pd.DataFrame({**columns, "label": LABELS}).to_dict("records")
        return Subset(records, range(90))

    spelt = [f"a {NAMES[k]}" for k in LABELS]
    texts = dataset(idx=range(90), text=TEXTS, label_text=spelt)
    assert Inputs.read(texts, None, None).values == TEXTS
    assert "not its fields ['label_text']" in str(run(texts, None).warnings)
    table = Inputs.read(
        dataset(size=PIXELS[:, 0, 0, 0], town=["New York", "Bonn"] * 45), None, None
    )
    assert list(table.values) == ["size", "town"] and not table.warnings()


def test_one_odd_cell_does_not_change_what_a_list_holds():
    paths = save_images()
    paths[0] = paths[0].rename(paths[0].with_suffix(".jfif"))
    assert Inputs.read([*map(str, paths)], LABELS, "fast").values == paths
    cells = [1984, None, np.nan, pd.NA, *TEXTS[4:]]
    assert Inputs.read(cells, LABELS, None).values == ["1984", "", "", "", *TEXTS[4:]]


def test_a_dataset_of_numbers_needs_no_encoder():
    features = torch.tensor(PIXELS[:, 0, 0]).float()
    report = run(TensorDataset(features, torch.tensor(LABELS)), None)
    assert report.score.equal(run(features, LABELS).score)


def test_best_reads_the_class_names_with_a_second_model(monkeypatch):
    tiny_models.image_text_model(Path(IMAGE_ENCODERS.zero_shot))
    paths, seen = save_images(), []
    monkeypatch.setattr(
        "lightning_symnoise._scoring.scorer.by_consensus",
        lambda evidence, chance, ends, _: seen.append(evidence.zero_shot) or (chance, ends),
    )
    assert rows(run(paths, LABELS, model="best", class_names=NAMES).flagged) == WRONG
    run(paths, LABELS, model="best"), run(paths, LABELS, class_names=NAMES)
    assert main(["audit", "images", "--model", "best", "--out", "out"]) == 0
    assert [one is not None for one in seen] == [True, False, False, True]
    order = [int(Path(name).stem) for name in NoiseReport.load("out/report.safetensors").ids]
    assert torch.allclose(seen[3].own, seen[0].own[order], atol=1e-4)


def test_a_folder_called_best_is_a_model():
    tiny_models.text_model(Path("best"), seed=1)
    assert np.array_equal(TEXT_ENCODERS.embed(TEXTS, "best").features, embed_texts(TEXTS, "./best"))


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (TEXTS[1:], {}, "89 rows for 90 labels"),
        ([f"lost/{row}.png" for row in range(90)], {}, "90 of the 90 images were not found"),
        ("news.csv", {}, "symnoise audit"),
        (np.eye(90), {"model": "best"}, "neither"),
        (TEXTS, {"class_names": ["cat", "dog"]}, "only 2 class names"),
        (TEXTS, {"class_names": set(NAMES)}, "a set has none"),
        (DataLoader(TEXTS), {}, "a loader's dataset"),
        (TEXTS, {"labels": None}, "needs labels"),
        (TensorDataset(torch.eye(90)), {"labels": None}, "Pass labels="),
        (TensorDataset(torch.eye(90).long(), torch.tensor(LABELS)), {}, "tokens"),
    ],
)
def test_what_cannot_work_says_why(features, options, message):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        run(features, **{"labels": LABELS, **options})
