"""Figure 4: after noisy samples join, does the loss recover while persistence does not?"""

import numpy as np
from _script import CLEAN, NOISY_SHADES, band, main, panels, show
from _settings import Setting
from _training import Trainings
from matplotlib.figure import Figure


def draw(trainings: Trainings, setting: Setting) -> Figure:
    figure, grid = panels(2, 2)
    clean = trainings.by_seed(setting.injected(), setting.seeds)
    epochs = np.arange(clean["loss"].shape[1]) + 1
    rows = {"loss": "Training loss", "persistence": "Persistence"}
    for key, pair in zip(rows, grid, strict=True):
        pair[1].sharey(pair[0])
        for axes in pair:
            band(axes, epochs, clean[key], color="black", label="clean")
            axes.set(xlabel="Epoch", ylabel=rows[key])
    shocks = [(periods, True, colour) for periods, colour in NOISY_SHADES.items()]
    for periods, noisy, colour in [*shocks, (2, False, CLEAN)]:
        start = periods * setting.period
        name = f"20% {'noisy' if noisy else 'clean'} at {start}"
        curves = trainings.by_seed(setting.injected(periods, noisy), setting.seeds)
        for key, axes in zip(rows, grid[:, 0 if noisy else 1], strict=True):
            band(axes, epochs[start - 1 :], curves[key][:, start - 1 :], color=colour, label=name)
        show(f"{name}, peak loss", curves["loss"][:, start:].max(1))
        show(f"{name}, final loss", curves["loss"][:, -1], ".4f")
        if noisy:
            show(f"{name}, share of wrong labels fitted", curves["memorised"][:, -1])
        lead = curves["persistence"] - clean["persistence"]
        show(f"{name}, final persistence over clean", lead[:, -1], "+.3f")
        show(f"{name}, test accuracy", curves["test_accuracy"][:, -1])
    show("Clean, final loss", clean["loss"][:, -1], ".4f")
    show("Clean, test accuracy", clean["test_accuracy"][:, -1])
    for axes in grid[0]:
        axes.legend(loc="upper right")
    return figure


if __name__ == "__main__":
    main("figure4", __doc__, draw)
