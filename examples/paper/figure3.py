"""Figure 3: does learning noisy samples cost more persistence than learning clean ones?"""

import numpy as np
from _script import CLEAN, NOISY, NOISY_SHADES, band, main, panels, show
from _settings import Setting
from _training import Trainings
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def draw(trainings: Trainings, setting: Setting) -> Figure:
    figure, (left, right) = panels(1, 2)
    _growing(left, trainings, setting)
    _injected(right, trainings, setting)
    return figure


def _growing(axes: Axes, trainings: Trainings, setting: Setting) -> None:
    run = setting.growing(noisy=False)
    ends = np.array([*(one.epoch for one in run.injections), run.epochs]) - 1
    added = np.cumsum([0, *(one.rows for one in run.injections)])
    reached = {}
    for name, colour in (("clean", CLEAN), ("noisy", NOISY)):
        curves = trainings.by_seed(setting.growing(name == "noisy"), setting.seeds)
        reached[name] = curves["persistence"][:, ends]
        band(axes, added, reached[name], color=colour, marker="o", label=name)
        show(f"Highest loss at a stage's end, {name}", curves["loss"][:, ends].max(1))
    for rows, gap in zip(added[1:], (reached["noisy"] - reached["clean"]).T[1:], strict=True):
        show(f"Noisy minus clean after {rows} rows", gap, "+.3f")
    axes.set(xlabel=f"Rows added to {run.rows:,}", ylabel="Persistence at the stage's end")
    axes.legend()


def _injected(axes: Axes, trainings: Trainings, setting: Setting) -> None:
    clean = trainings.by_seed(setting.injected(), setting.seeds)["persistence"]
    larger = trainings.by_seed(setting.injected(0), setting.seeds)["persistence"]
    epochs = np.arange(clean.shape[1]) + 1
    band(axes, epochs, clean, color="black", label="clean")
    band(axes, epochs, larger, color=CLEAN, label="20% more clean from the start")
    show("Final persistence, clean", clean[:, -1])
    show("Final persistence, 20% more clean", larger[:, -1])
    for periods, colour in NOISY_SHADES.items():
        start = periods * setting.period
        noisy = trainings.by_seed(setting.injected(periods, True), setting.seeds)["persistence"]
        name = f"20% noisy at {start}"
        band(axes, epochs[start - 1 :], noisy[:, start - 1 :], color=colour, label=name)
        show(f"{name}, largest lead over clean", (noisy - clean)[:, start:].max(1), "+.3f")
        show(f"{name}, final lead over clean", (noisy - clean)[:, -1], "+.3f")
        show(f"{name}, final lead over 20% more clean", (noisy - larger)[:, -1], "+.3f")
    axes.set(xlabel="Epoch", ylabel="Persistence")
    axes.legend()


if __name__ == "__main__":
    main("figure3", __doc__, draw)
