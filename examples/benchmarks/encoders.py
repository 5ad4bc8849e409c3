"""`audit` on people's real errors, by encoder and beside cleanlab. See docs/results.md.

    python examples/benchmarks/encoders.py DATA

Images and the news go through `symnoise audit`, from a folder and from news.csv. Embeddings are
cached, so a second run takes a few minutes.
"""

import argparse
import contextlib
import gzip
import io
import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import torch
from _common import add_results_option, f1, set_up, table
from _random_data import Rows, source
from _random_training import linear
from PIL import Image
from random_runs import measure

from lightning_symnoise import NoiseReport, audit
from lightning_symnoise._embedding import IMAGE_ENCODERS, TEXT_ENCODERS, Encoders
from lightning_symnoise.cli import main as symnoise

IMAGE_MODELS = ["fast", IMAGE_ENCODERS.zero_shot, IMAGE_ENCODERS.default, "best"]
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NEWS = ["World", "Sports", "Business", "Sci/Tech"]
TITLES = ["Labels", "Model", "Wrong, %", "F1", "cleanlab's", "Average precision", "Flagged, %"]
TITLES += ["Estimate, %", "Range, %", "Left wrong, %"]


def line(labels: str, model: str, report: NoiseReport, truth, features) -> list[str]:
    """cleanlab gets five folds of a tuned linear model, and its best filter for these labels."""
    truth = torch.as_tensor(truth).long()
    found, wrong, peer = measure(report, truth), report.labels != truth, np.nan
    if features is not None and wrong.any():
        rows = Rows(torch.as_tensor(features), report.labels, truth, report.num_classes, None)
        peer = max(
            f1(flags, wrong) for flags in linear(SimpleNamespace(seed=0), rows, rows)["flags"]
        )
    values = found["rate"], found["f1"], peer, found["precision"], found["flagged"]
    cells = ["" if np.isnan(one) else f"{one:.1f}" for one in (*values, found["estimate"])]
    ends = " to ".join(f"{100 * end:.1f}" for end in report.noise_rate_range)
    return [labels, model, *cells, ends, f"{found['rate'] + found['harm']:.1f}"]


def command(path: Path, model: str, *options: str) -> NoiseReport:
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        if symnoise(["audit", str(path), "--out", out, "--model", model, *options]):
            raise RuntimeError(f"The audit of {path} failed.")
        return NoiseReport.load(Path(out, "report.safetensors"))


def images(data: Path) -> Iterator[list[str]]:
    pixels, file = np.load(data / "cifar10_sharp.npz")["pixels"], np.load(data / "cifar10.npz")
    names, truth = file["classes"].tolist(), file["y"]
    codes = [f"n0{1440764 + 9731 * number}" for number in range(len(names))]
    cases = [(key, names, IMAGE_MODELS) for key in ("aggregate", "random1", "worst", "y")]
    for key, folders, models in [*cases, ("aggregate", codes, ["best"])]:
        with tempfile.TemporaryDirectory() as root:
            for row, (image, label) in enumerate(zip(pixels, file[key], strict=False)):
                Path(root, folders[label]).mkdir(exist_ok=True)
                Image.fromarray(image).save(Path(root, folders[label], f"{row}.png"))
            title = "CIFAR-10" if key == "y" else f"CIFAR-10N {key}"
            for model in models:
                report = command(Path(root), model)
                paths = [Path(root, name) for name in report.ids]
                features = None if model == "best" else IMAGE_ENCODERS.embed(paths, model).features
                true = truth[[int(path.stem) for path in paths]]
                yield line(
                    title + ", named by codes" * (folders is codes), model, report, true, features
                )


def texts(data: Path) -> Iterator[list[str]]:
    news, truth = pd.read_csv(data / "news.csv"), np.load(data / "news.npz")["y"]
    for model in "fast", TEXT_ENCODERS.best:
        features = TEXT_ENCODERS.embed(news.text.tolist(), model).features
        report = command(data / "news.csv", model, "--label", "label")
        yield line("News", model, report, truth, features)
    for title, labels in ("News", news.label), ("News, its publishers' labels", truth):
        for model in ["best"] if labels is not truth else [TEXT_ENCODERS.best, "best"]:
            report = audit(news.text, labels, model=model, class_names=NEWS)
            yield line(title, model, report, truth, None)
    with gzip.open(data / "topics_african.jsonl.gz", "rt", encoding="utf-8") as file:
        topics = pd.DataFrame(map(json.loads, file))
    for language, rows in topics.groupby("language"):
        names = sorted({*rows.given, *rows.y})
        for model in "fast", MULTILINGUAL, "best":
            report = audit(rows.text, rows.given, model=model, class_names=names)
            features = TEXT_ENCODERS.embed(rows.text.tolist(), model).features
            yield line(language.title(), model, report, [*map(names.index, rows.y)], features)


def features(data: Path) -> Iterator[list[str]]:
    for title, name in ("Music", "music"), ("CIFAR-100N", "cifar100n"):
        rows = source(data, name)
        x, classes = (rows.x * rows.scale).astype(np.float32), np.union1d(rows.y, rows.people[0])
        given, truth = (classes.searchsorted(one) for one in (rows.people[0], rows.y))
        yield line(title, "", audit(x, given), truth, x)


def times(data: Path) -> Iterator[list[str]]:
    pixels = list(np.load(data / "cifar10_sharp.npz")["pixels"][:96])
    news = pd.read_csv(data / "news.csv").text[:960].tolist()
    for model in IMAGE_MODELS[:3]:
        yield [model, *_milliseconds(IMAGE_ENCODERS, pixels, model)]
    for model in "fast", MULTILINGUAL, TEXT_ENCODERS.best:
        yield [model, *_milliseconds(TEXT_ENCODERS, news, model)]


def _milliseconds(encoders: Encoders, rows: list, model: str) -> Iterator[str]:
    """For each row, without loading the model: in this machine's precision, and in float32."""

    def seconds(part: list) -> float:
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, XDG_CACHE_HOME=cache),
        ):
            start = time.perf_counter()
            encoders.embed(part, model, "cpu", progress=False)
            return time.perf_counter() - start

    single = mock.patch("lightning_symnoise._embedding.loading.has_bfloat16", return_value=False)
    for precision in contextlib.nullcontext(), single:
        with precision:
            loading = min(seconds(rows[:1]) for _ in range(2))
            yield f"{1000 * (seconds(rows) - loading) / (len(rows) - 1):.1f}"


def main() -> None:
    parts = {part.__name__: part for part in (images, texts, features, times)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of datasets")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    add_results_option(parser)
    given = parser.parse_args()
    set_up()
    for name in given.parts:
        titles = ["Model", "Milliseconds a row", "In float32"] if name == "times" else TITLES
        table(titles, parts[name](given.data), given.results, f"encoders-{name}")


if __name__ == "__main__":
    main()
