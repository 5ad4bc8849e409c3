"""Does persistence tell more than the spread of the weights? Uses the runs of Figures 3, 4, 6."""

import numpy as np
from _script import CLEAN, NOISY, main, panels
from _settings import Setting
from _training import Run, Trainings
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

# The sign makes each measure one that is expected to be higher under noise.
MEASURES = {
    "persistence": ("Persistence", 1),
    "shuffled": ("Persistence of shuffled weights", 1),
    "spread": ("Deviation over largest magnitude", -1),
    "largest": ("Largest magnitude", 1),
    "deviation": ("Deviation", 1),
}


def draw(trainings: Trainings, setting: Setting) -> Figure:
    injected = [setting.injected(periods) for periods in (None, 0, 2)]
    injected += [setting.injected(periods, noisy=True) for periods in (1, 2, 3)]
    from_start = [setting.stopped_early(rate) for rate in setting.noise_rates]
    curves = {run: trainings.by_seed(run, setting.seeds) for run in injected + from_start}

    # An epoch that several runs share counts once.
    points = {
        key: np.concatenate([curves[run][key][:, _first_own(run) :].ravel() for run in curves])
        for key in (*MEASURES, "memorised")
    }
    figure, row = panels(1, 3)
    colours = np.where(np.isnan(points["memorised"]), CLEAN, NOISY)
    for axes, key in zip(row, ("spread", "shuffled", "deviation"), strict=True):
        axes.scatter(points[key], points["persistence"], c=colours, s=2, lw=0)
        axes.set(xlabel=MEASURES[key][0], ylabel="Persistence")
    for name, colour in (("clean", CLEAN), ("with wrong labels", NOISY)):
        row[0].scatter([], [], c=colour, s=12, label=name)
    row[0].legend()

    print(f"{len(colours)} epochs of {len(curves) * setting.seeds} runs")
    print("Measure | r, all epochs | r, last epochs | AUROC, injected | AUROC, noisy from start")
    last = {key: np.concatenate([one[key][:, -1] for one in curves.values()]) for key in MEASURES}
    for key, (name, sign) in MEASURES.items():
        figures = [np.corrcoef(one[key], one["persistence"])[0, 1] for one in (points, last)]
        for runs in (injected, [*injected[:2], *from_start]):
            epoch = runs[-1].epochs - 1  # clean and noisy runs are compared at the same epoch
            values = np.concatenate([curves[run][key][:, epoch] for run in runs])
            noisy = np.concatenate([~np.isnan(curves[run]["memorised"][:, epoch]) for run in runs])
            figures.append(roc_auc_score(noisy, sign * values))
        print(name, *(f"{value:.3f}" for value in figures), sep=" | ")
    print(f"Shuffling lowers persistence by {np.mean(last['persistence'] - last['shuffled']):.3f}")
    return figure


def _first_own(run: Run) -> int:
    return run.injections[0].epoch if run.injections else 0


if __name__ == "__main__":
    main("spread", __doc__, draw)
