"""Figure 7: do the samples' losses tell wrong labels from right ones? It draws one seed."""

import numpy as np
from _script import CLEAN, NOISY, main, panels
from _settings import Setting
from _sources import two_blobs
from _training import Trainings
from matplotlib.figure import Figure
from sklearn.metrics import f1_score, roc_auc_score

DRAWN = 150


def draw(trainings: Trainings, setting: Setting) -> Figure:
    figure, (*pair, right) = panels(1, 3)
    sets = {"Two features": two_blobs(setting.rows, trainings.cache), "MNIST": trainings}
    for axes, (name, source) in zip(pair, sets.items(), strict=True):
        curves = source.curves(setting.per_sample())
        losses, wrong = curves["losses"], curves["wrong"]
        epochs = np.arange(len(losses)) + 1
        # The rows are in random order already, so the first ones are a random subset.
        for kind, colour, rows in (("right", CLEAN, ~wrong), ("wrong", NOISY, wrong)):
            axes.plot(epochs, losses[:, :DRAWN][:, rows[:DRAWN]], colour, lw=0.5, alpha=0.5)
            axes.plot([], [], colour, label=f"{kind} label")
        axes.set(title=name, xlabel="Epoch", xscale="log", ylabel="A sample's loss")
        auc = np.array([roc_auc_score(wrong, epoch) for epoch in losses])
        right.plot(epochs, auc, label=name)
        print(f"{name}: best AUROC of the loss {auc.max():.3f}, at epoch {auc.argmax() + 1}")
        print(f"  AUROC of the mean loss over epochs {roc_auc_score(wrong, losses.mean(0)):.3f}")
        print(f"  F1 of CRTCallback {f1_score(wrong, curves['flagged']):.3f}")
        for epoch in sorted({max(len(losses) // n, 1) for n in (100, 50, 20, 10, 5, 2, 1)}):
            print(
                f"  epoch {epoch}: AUROC {auc[epoch - 1]:.3f}, "
                f"wrong labels fitted {curves['memorised'][epoch - 1]:.3f}, "
                f"persistence {curves['persistence'][epoch - 1]:.3f}"
            )
    pair[0].legend(loc="upper right")
    right.set(title="All samples", xlabel="Epoch", xscale="log", ylabel="AUROC of the loss")
    right.legend()
    return figure


if __name__ == "__main__":
    main("figure7", __doc__, draw)
