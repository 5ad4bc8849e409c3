"""T-Finance and Clothing1M, on small files in their published layouts."""

import csv
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from examples.paper import clothing1m, tfinance
from lightning_symnoise import NoiseReport
from lightning_symnoise._embedding import embed_images
from lightning_symnoise.cli import main
from lightning_symnoise.functional import one_sided_noise
from tests.data.tiny_models import image_model

ROOT = Path(__file__).parents[2]
GRAPH, SHOP = Path("data/tfinance"), Path("data/clothing1m")
NAMES = ["T-Shirt", "Down Coat", *(f"Kind {number}" for number in range(2, 14))]
QUIET = ["--trainer.enable_progress_bar=false", "--trainer.enable_model_summary=false"]
SMALL = ["--data.side=4", "--data.batch_size=32", "--data.num_workers=0"]


@pytest.fixture(autouse=True)
def _like_a_clone(tmp_path, monkeypatch):
    """The configs lie where the docs say, and what the command sets is put back."""
    shutil.copytree(ROOT / "examples" / "paper", "examples/paper")
    Path("data").mkdir()
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home-cache"))
    monkeypatch.setenv("DGLBACKEND", "pytorch")
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        monkeypatch.setenv(name, "0")
        monkeypatch.delenv(name)


def fit(name, *options):
    """Runs the command of the docs."""
    docs = (ROOT / "docs" / "paper.md").read_text(encoding="utf-8")
    (command,) = re.findall(rf"^symnoise (.*{name}\.yaml)$", docs, re.MULTILINE)
    return main([*shlex.split(command), *QUIET, *options])


def result(name):
    (path,) = Path("lightning_logs").rglob(name)
    return path


def table(name):
    with result(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def last_logged(key):
    return [float(row[key]) for row in table("metrics.csv") if row[key]][-1]


def save_graph(sources, targets, **data):
    dgl = pytest.importorskip("dgl")
    graph = dgl.graph((sources, targets), num_nodes=len(data["feature"]))
    graph.ndata.update(data)
    dgl.save_graphs(str(GRAPH), [graph])


@pytest.mark.parametrize("one_hot", [True, False])
def test_a_node_is_its_features_and_its_neighbours_mean(one_hot):
    random = np.random.default_rng(0)
    own = random.exponential([1, 1e4, 1], (30, 3))
    own[:, 2] = 7
    sources, targets = random.integers(0, 28, (2, 90)).tolist()  # two nodes have no edge
    truth = torch.arange(30) % 5 // 4
    label = torch.eye(2).long()[truth] if one_hot else truth
    save_graph(sources, targets, feature=torch.tensor(own), label=label)
    rows = []
    for node in range(30):
        near = [one for one, other in zip(sources, targets, strict=True) if other == node]
        rows.append([*own[node], *(own[near] if near else own).mean(0)])
    expected = (rows - np.mean(rows, 0)) / np.std(rows, 0).clip(min=1e-9)

    features, labels = tfinance.read(GRAPH)
    assert (features.dtype, labels.dtype) == (torch.float32, torch.int64)
    assert np.allclose(features, expected, atol=1e-5)
    assert labels.equal(truth)


def test_the_config_finds_hidden_fraud_that_only_the_neighbours_give_away():
    torch.manual_seed(0)
    truth = (torch.arange(1000) % 10 == 0).long()
    sources, targets = torch.randint(1000, (2, 200_000))
    linked = (truth[sources] == truth[targets]) | (torch.rand(200_000) < 0.01)
    feature = torch.randn(1000, 10).double() + 0.3 * truth[:, None]
    save_graph(sources[linked], targets[linked], feature=feature, label=torch.eye(2)[truth])

    assert fit("tfinance") == 0
    report = NoiseReport.load(result("report.safetensors"))
    assert report.class_names == ("benign", "fraud")
    assert report.labels.equal(one_sided_noise(truth, 0.2, seed=0))
    hidden = report.labels != truth
    assert hidden.sum() >= 10 and truth[hidden].all()
    assert report.flagged[hidden].float().mean() > 0.8
    assert hidden[report.flagged].float().mean() > 0.8
    assert last_logged("crt/f1") > 0.8


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({}, r"a feature and a label.*\['feature'\]"),
        ({"label": torch.tensor([0, 2])}, "0, 1 or a one-hot pair"),
        ({"label": torch.tensor([[1, 0], [0, 0]])}, "0, 1 or a one-hot pair"),
        ({"label": torch.arange(2), "feature": torch.tensor([[1], [torch.nan]])}, "Node 1"),
    ],
)
def test_another_graph_is_refused(data, message):
    save_graph([0], [1], **{"feature": torch.eye(2), **data})
    with pytest.raises(OSError, match=message):
        tfinance.read(GRAPH)


def test_a_graph_that_is_cut_short_is_refused():
    save_graph([0], [1], feature=torch.eye(2), label=torch.eye(2))
    GRAPH.write_bytes(GRAPH.read_bytes()[:-300])
    with pytest.raises(OSError, match="cut short"):
        tfinance.read(GRAPH)


def test_a_missing_graph_or_library_is_named(monkeypatch, capsys):
    assert fit("tfinance") == 1
    assert f"error: There is no file {GRAPH}" in capsys.readouterr().err
    GRAPH.touch()
    monkeypatch.setitem(sys.modules, "dgl", None)
    with pytest.raises(ImportError, match="pip install 'dgl=="):
        tfinance.read(GRAPH)


def save_shop(rows=28):
    """Each class is a colour. As published, the noisy training list has no checked image.

    Three quarters of the rows are on that list, and the rest have both labels. Seven more images
    have only a clean one. Returns the rows' paths, noisy labels and right labels.
    """
    random = np.random.default_rng(0)
    keys = [f"images/{row % 10}/{row % 3:02}/{row},{7 * row}.jpg" for row in range(rows + 7)]
    truth = np.arange(len(keys)) % 14
    noisy = (truth + (np.arange(len(keys)) % 5 == 0) * random.integers(1, 14, len(keys))) % 14
    for key, kind in zip(keys, truth, strict=True):
        colour = 20 + 100 * np.array([kind % 3, kind // 3 % 3, 2 * (kind // 9)])
        pixels = colour + random.integers(-10, 10, (12, 9, 3))
        (SHOP / key).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(SHOP / key)
    cut = rows * 3 // 4
    lists = {
        "category_names_eng": NAMES,
        "noisy_label_kv": [f"{keys[row]} {noisy[row]}" for row in range(rows)],
        "clean_label_kv": [f"{keys[row]} {truth[row]}" for row in range(cut, len(keys))][::-1],
        "noisy_train_key_list": keys[:cut],
        "clean_train_key_list": keys[cut::3],
        "clean_val_key_list": keys[cut + 1 :: 3],
        "clean_test_key_list": keys[cut + 2 :: 3],
    }
    for name, lines in lists.items():
        (SHOP / f"{name}.txt").write_text("\n".join(lines) + "\n")
    paths = [str(SHOP / key) for key in keys[:rows]]
    return paths, torch.tensor(noisy[:rows]), torch.tensor(truth[:rows])


def test_the_config_finds_wrong_labels_and_shows_their_pictures():
    paths, noisy, truth = save_shop(280)
    assert fit("clothing1m", *SMALL, "--trainer.max_epochs=8") == 0
    report = NoiseReport.load(result("report.safetensors"))
    assert (report.ids, report.class_names) == (paths, tuple(NAMES))
    assert report.labels.equal(noisy)
    wrong = noisy != truth
    assert report.flagged[wrong].float().mean() > 0.8
    assert wrong[report.flagged].float().mean() > 0.8

    found, flags, errors = (
        one[210:].sum() for one in (report.flagged & wrong, report.flagged, wrong)
    )
    assert last_logged("crt/f1") == pytest.approx(float(2 * found / (flags + errors)))
    top = table("report.csv")[0]
    assert top["id"] == paths[int(top["index"])]
    page = result("report.html").read_text(encoding="utf-8")
    shown = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    assert len(shown["rows"]) >= report.flagged.sum()
    for row in shown["rows"]:
        assert row["image"].startswith("data:image/")
        assert row["fields"] == [["path", paths[row["index"]]]]


def test_lists_are_read_as_users_save_them():
    paths, noisy, truth = save_shop()
    (SHOP / "annotations").mkdir()
    for file in list(SHOP.glob("*.txt")):
        text = "\ufeff" + file.read_text().replace("\n", " \r\n\r\n").replace(".jpg ", ".jpg\t")
        (SHOP / "annotations" / file.name).write_bytes(text.encode())
        file.unlink()
    for folder in list((SHOP / "images").iterdir()):
        folder.rename(SHOP / folder.name)
    (SHOP / "images").rmdir()

    rows = clothing1m.read(SHOP)
    assert [Path(path).parts[-3:] for path in rows.paths] == [Path(p).parts[-3:] for p in paths]
    assert rows.classes == NAMES
    assert rows.labels.equal(noisy)
    assert rows.true_labels.tolist() == [-1] * 21 + truth[21:].tolist()


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("noisy_label_kv", b"images/a.jpg", "line 29 of noisy_label_kv.txt"),
        ("clean_label_kv", b"images/a.jpg 14", "14 classes' numbers in line 15"),
        ("noisy_label_kv", b"images/1/01/1,7.jpg 5", "1,7.jpg a second label"),
        ("noisy_train_key_list", b"images/a.jpg", "images/a.jpg, which noisy_label_kv.txt lacks"),
        ("category_names_eng", b"\xff", "not UTF-8"),
    ],
)
def test_a_bad_line_is_named(name, line, message):
    save_shop()
    with (SHOP / f"{name}.txt").open("ab") as file:
        file.write(line)
    with pytest.raises(OSError, match=message):
        clothing1m.read(SHOP)


def test_missing_and_damaged_files_are_named(capsys):
    with pytest.raises(FileNotFoundError, match=r"neither .* nor .*annotations"):
        clothing1m.read(SHOP)
    paths, _, _ = save_shop()
    Path(paths[3]).write_bytes(Path(paths[3]).read_bytes()[:-20])
    assert len(clothing1m.read(SHOP).paths) == 28  # no image is opened yet
    assert fit("clothing1m", *SMALL) == 1
    assert f"error: The image {paths[3]} can't be read" in capsys.readouterr().err
    shutil.rmtree(SHOP / "images" / "9")
    with pytest.raises(FileNotFoundError, match=r"lacks 2 of the 28 .* images/9/00/9,63\.jpg"):
        clothing1m.read(SHOP)


def test_embeddings_are_kept_until_a_picture_changes(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    paths, noisy, truth = save_shop()
    model, cache = image_model(tmp_path / "model"), Path("cache")
    monkeypatch.setattr(clothing1m, "IMAGE_MODEL", model)
    features, labels, true_labels = clothing1m.embedded(SHOP, cache)
    vectors = embed_images([Path(path) for path in paths], model).astype(float)
    assert np.allclose(features, (vectors - vectors.mean(0)) / vectors.std(0), atol=1e-3)
    assert labels.equal(noisy)
    assert true_labels.tolist() == [-1] * 21 + truth[21:].tolist()

    with monkeypatch.context() as patch:
        patch.setattr(clothing1m, "embed_images", None)
        assert clothing1m.embedded(SHOP, cache)[0].equal(features)
    (kept,) = cache.iterdir()
    kept.write_bytes(kept.read_bytes()[:-1])
    with pytest.raises(OSError, match="Delete it"):
        clothing1m.embedded(SHOP, cache)
    Path(paths[3]).write_text("not an image")
    with pytest.raises(OSError, match=re.escape(paths[3])):
        clothing1m.embedded(SHOP, cache)
