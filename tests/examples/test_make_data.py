"""examples/benchmarks/make_data.py on stand-ins, read back by the benchmarks' own loaders."""

import os
import shutil
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_symnoise.data import NPZDataModule
from tests.examples import public_sources as public

EXAMPLES = Path(__file__).parents[2] / "examples"
NO_ENCODER = ["mnist", "shuttle", "tables", "topics_african"]


@pytest.fixture(scope="module", autouse=True)
def _offline_with_the_scripts():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES / "benchmarks")
        patch.syspath_prepend(EXAMPLES / "paper")
        public.cut_network(patch)
        yield


def make(*arguments):
    return import_module("make_data").main([str(argument) for argument in arguments])


def source(built, name):
    return import_module("_random_data").source(built.data, name)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    downloads = home / "data" / "downloads"
    downloads.mkdir(parents=True)
    for write in (public.mnist, public.adbench, public.music, public.news, public.topics):
        write(downloads)
    labels = {"cifar10": public.cifar10(downloads, 100), "cifar100": public.cifar100(downloads)}
    public.encoders(home)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        assert make("data") == 0
    return SimpleNamespace(home=home, data=home / "data", downloads=downloads, **labels)


@pytest.fixture
def downloads(built):
    """A copy that a test may spoil."""
    return Path(shutil.copytree(built.downloads, "downloads"))


def test_the_random_benchmark_reads_its_datasets(built):
    # The blobs are generated, and its JPEG images begin at row 10,000.
    for name in import_module("_random_data").WEIGHTS.keys() - {"blobs", "cifar10_jpeg"}:
        found = source(built, name)
        assert len(found.x) == len(found.y) >= 24, name
        assert all(labels.shape == found.y.shape for labels in found.people), name
        assert np.isfinite(found.x).all() and found.x.std() > 0, name


def test_lossless_images_keep_every_byte(built):
    assert np.array_equal(source(built, "cifar10_pixels").x, public.images(built.cifar10))
    with np.load(built.data / "mnist.npz") as ours, np.load(built.downloads / "mnist.npz") as real:
        for key, theirs in {"x": "x_train", "y": "y_train", "x_test": "x_test"}.items():
            assert ours[key].dtype == np.uint8 and np.array_equal(ours[key], real[theirs])


@pytest.mark.parametrize(
    ("name", "noise", "every"),
    [
        ("cifar10", "aggregate", 10),
        ("cifar10", "random1", 5),
        ("cifar10", "worst", 2),
        ("news", "human", 5),
    ],
)
def test_crowd_labels_and_features_stay_with_their_rows(built, name, noise, every):
    task = import_module("_common").load(built.data, name, noise, seed=0)
    assert torch.equal(task.labels != task.truth, torch.arange(len(task.truth)) % every == 0)
    assert task.features.mean(0).abs().max() < 0.07
    assert (task.features.std(0) - 1).abs().max() < 0.07
    features, truth = NPZDataModule(built.data / f"{name}.npz").test_dataloader().dataset[:]
    assert torch.equal(task.truth[torch.cdist(features, task.features).argmin(1)], truth)


def test_the_papers_tables_read_the_files(built, tmp_path):
    load = import_module("_sets").load
    assert load(built.data, ("cifar10", "worst"), tmp_path).true_rate == 0.5
    for name, noise, shape in [
        ("mnist", "asym40", (30, 784)),
        ("cifar100", "sym20", (100, public.WIDTH)),
        ("annthyroid", "hidden30", (50, 2)),
    ]:
        assert load(built.data, (name, noise), tmp_path).features.shape == shape


def test_the_deep_runs_get_the_right_images_and_texts(built, monkeypatch):
    deep = import_module("deep")
    dataset, rows = deep.cnn_run(built.data)[1].dataset, deep.sample(100, 100)
    decoded = np.stack([image[:, 4:-4, 4:-4] for image in dataset.pictures]).mean((2, 3))
    assert np.abs(decoded - public.images(built.cifar10)[rows].mean((2, 3))).max() < 3

    monkeypatch.chdir(built.home)
    given = [row["labels"] for row in deep.text_run(built.data)[1].dataset]
    assert given == source(built, "news").people[0][deep.sample(80, 80)].tolist()
    assert source(built, "news").texts[1] == '"goal", again '


def test_the_part_of_cifar100n_points_at_its_images(built):
    with np.load(built.data / "cifar100n_part.npz") as part:
        assert len(set(part["y"])) == 25
        assert np.array_equal(source(built, "cifar100").y[part["row"]], part["y"])
        assert np.array_equal(part["given"], public.shifted(built.cifar100, 3, 100)[part["row"]])


def test_a_long_table_is_sampled_from_end_to_end(built):
    skin = source(built, "skin")
    assert len(skin.y) == 8000 and skin.y.mean() == pytest.approx(0.1, abs=0.01)
    assert np.array_equal(skin.x[:, 0] > 1, skin.y == 1)


def test_a_song_gets_the_answer_of_a_worker_who_heard_it(built):
    with np.load(built.data / "annotators_music.npz") as music:
        truth, given, answers = music["y"], music["given"], music["answers"]
        assert music["classes"].tolist() == public.GENRES and music["x"].shape == (24, 2)
    assert truth.tolist() == answers[:, 0].tolist() == [2, 1, 0] * 8
    assert answers[:, 1].tolist() == [2, -1] * 12
    assert (given[:, None] == answers).any(1).all() and given.min() >= 0 and any(given != truth)


@pytest.mark.parametrize("language", ["hausa", "yoruba"])
def test_headlines_get_both_their_labels(built, language):
    found = source(built, language)
    assert found.y.tolist() == [0, 1, 2] * 20
    assert np.flatnonzero(found.people[0] != found.y).tolist() == [*range(0, 60, 4)]
    assert all(text.startswith(f'"{language}" ') for text in found.texts)


def test_tiny_and_constant_columns_are_standardised_safely():
    x = np.float32([[-1, -1e-33, 5], [1, 1e-33, 5]])
    stored = import_module("_data_features").quantised(x=x, x_test=np.float32([[99, 0, 5]]))
    assert stored["x"].tolist() == [[-8, -8, 0], [8, 8, 0]]
    assert stored["x_test"].tolist() == [[127, 0, 0]]


def test_failed_downloads_are_named_and_a_second_run_finishes(built, downloads, capsys):
    missing = ["mnist.npz", "29_Pima.npz", "47_yeast.npz"]
    for name in missing:
        (downloads / name).unlink()
    assert make("out", "--downloads", downloads, "--only", *NO_ENCODER) == 1
    lines = capsys.readouterr().err.splitlines()
    for name in missing:
        (line,) = (line for line in lines if str(downloads / name) in line)
        assert "https://" in line and line.count(name) == 2
    assert sorted(os.listdir("out")) == ["shuttle.npz", "topics_african.jsonl.gz"]

    for name in missing:
        shutil.copy(built.downloads / name, downloads)
    (downloads / "32_shuttle.npz").unlink()  # what is built needs its source no more
    assert make("out", "--downloads", downloads, "--only", *NO_ENCODER) == 0
    assert len(os.listdir("out")) == 4


def test_a_missing_source_is_downloaded(built, monkeypatch):
    monkeypatch.setattr(import_module("_data_sources"), "_NEWS", built.downloads.as_uri())
    encoder = built.home / "sentence-transformers/all-MiniLM-L6-v2"
    assert make("out", "--only", "news", "--text-encoder", encoder) == 0
    assert Path("out/news.csv").read_bytes() == (built.data / "news.csv").read_bytes()
    assert np.array_equal(np.load("out/news.npz")["x"], source(built, "news").x)
    assert sorted(os.listdir("out/downloads")) == ["samples10000valMed.csv", "samplesTest.csv"]


def test_a_web_page_saved_in_place_of_a_source_builds_nothing(downloads):
    for path in downloads.iterdir():
        path.write_text("<html>Not found</html>\n")
    assert make("out", "--downloads", downloads) == 1
    assert os.listdir("out") == []


def test_labels_in_another_order_are_refused(built, downloads, capsys):
    labels = dict.fromkeys(["clean_label", "noisy_label"], built.cifar100[::-1].copy())
    public.save_as_numpy_1(downloads / "CIFAR-100_human.pt", labels)
    headlines = downloads / "yoruba_train_clean.tsv"
    pd.read_csv(headlines, sep="\t")[::-1].to_csv(headlines, sep="\t", index=False)
    assert make("out", "--downloads", downloads, "--only", "cifar100n_part", "topics_african") == 1
    printed = capsys.readouterr().err
    assert "not in the order of the images" in printed and "the same headlines" in printed


def test_no_pickle_runs_code(downloads):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    torch.save({"clean_label": Trap()}, downloads / "CIFAR-100_human.pt")
    np.savez(downloads / "32_shuttle.npz", X=np.array([Trap()]), y=[0])
    assert make("out", "--downloads", downloads, "--only", "cifar100n_part", "shuttle") == 1
    assert not Path("sprung").exists() and os.listdir("out") == []


def test_the_downloads_folder_cannot_be_the_data_folder(capsys):
    with pytest.raises(SystemExit):
        make("out", "--downloads", "./out")
    assert "must not be DATA" in capsys.readouterr().err
