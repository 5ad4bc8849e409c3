from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from matplotlib.image import imread

from lightning_symnoise._export import plot_confusion, plot_suspects
from tests.report.made import random_report, small_report


@pytest.fixture
def figures(monkeypatch):
    saved, save = [], Figure.savefig

    def keep(figure, *args, **kwargs):
        saved.append(figure)
        save(figure, *args, **kwargs)

    monkeypatch.setattr(Figure, "savefig", keep)
    return saved


def test_each_picture_stands_under_its_own_labels(figures):
    images = np.arange(6 * 4 * 4, dtype=np.uint8).reshape(6, 4, 4)
    report = small_report(class_names=["$cat^$", "dog", "emu"])
    plot_suspects(report, images, "top.png", n=2)
    (figure,) = figures
    assert figure.get_suptitle() == "Top 2 of 3 suspect labels"
    assert [(axes.get_title(), axes.get_xlabel()) for axes in figure.axes] == [
        ("label emu\nsuggested $cat^$", "id 12"),
        ("label dog\nsuggested emu", "id 11"),
    ]
    assert np.array_equal([axes.images[0].get_array() for axes in figure.axes], images[[2, 1]])
    assert imread("top.png").std() > 0


@pytest.mark.parametrize("channels", [1, 3])
def test_normalised_pictures_are_stretched_not_clipped(figures, channels):
    images = torch.linspace(-2, 2, 4 * channels).reshape(2, 2, channels).expand(6, -1, -1, -1)
    plot_suspects(small_report(), images, "top.svg", n=1)
    shown = figures[0].axes[0].images[0].get_array()
    assert np.allclose(shown.ravel(), np.linspace(0, 1, 4 * channels), atol=1e-6)
    assert "<svg" in Path("top.svg").read_text(encoding="utf-8")


def test_no_suspects_are_said_in_words(figures):
    report = small_report(flagged=torch.zeros(6, dtype=torch.bool))
    plot_suspects(report, np.zeros((6, 2, 2)), "top.png")
    assert figures[0].get_suptitle() == "No label is flagged"


@pytest.mark.parametrize(
    ("shape", "words"), [((5, 8, 8), "each of 6 rows, got 5"), ((6, 3, 8, 8), r"got \[3, 8, 8\]")]
)
def test_wrong_pictures_are_refused(shape, words):
    with pytest.raises(ValueError, match=words):
        plot_suspects(small_report(), np.zeros(shape), "top.png")
    assert not Path("top.png").exists()


def test_the_heat_map_counts_mistakes_and_keeps_the_worst_classes():
    report = random_report(3_000, classes=50)
    expected = np.zeros((50, 50))
    for label, score, classes, weights in zip(
        report.labels, report.score, report.top_classes, report.top_weights, strict=True
    ):
        others = (classes != label) & (classes >= 0)
        for true, weight in zip(classes[others], weights[others], strict=True):
            expected[true, label] += float(score * weight / weights[others].sum())
    axes = plot_confusion(report).axes[0]
    shown = [int(label.get_text()) for label in axes.get_xticklabels()]
    cells = axes.images[0].get_array().filled(0)
    assert len(shown) == 20 and "20 most confused of 50" in axes.get_title()
    assert cells == pytest.approx(expected[np.ix_(shown, shown)], abs=1e-3)
    assert cells.max() == pytest.approx(expected.max(), abs=1e-3)
