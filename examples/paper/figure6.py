"""Figure 6: is persistence lower under light noise than on clean data, and higher under heavy?"""

import numpy as np
from _script import CLEAN, NOISY, band, main, panels, show
from _settings import Setting
from _training import Trainings
from matplotlib import colormaps
from matplotlib.figure import Figure


def draw(trainings: Trainings, setting: Setting) -> Figure:
    figure, (left, middle, right) = panels(1, 3)
    rates = np.array([0, *setting.noise_rates])
    runs = [trainings.by_seed(setting.stopped_early(float(rate)), setting.seeds) for rate in rates]
    persistence = np.stack([curves["persistence"] for curves in runs], 1)  # [seeds, rates, epochs]
    epochs = np.arange(persistence.shape[2]) + 1
    for rate, curve in zip(rates, persistence.mean(0), strict=True):
        if round(100 * rate) in (0, 5, 10, 15, 20, 30, 50):
            colour = colormaps["plasma_r"](0.1 + 1.8 * rate) if rate else CLEAN
            left.plot(epochs, curve, color=colour, label=f"{rate:.0%}")
    left.set(xlabel="Epoch", ylabel="Persistence")
    left.legend(title="Noise", ncols=2)
    final = persistence[:, :, -1]
    gaps = final[:, :1] - final[:, 1:]
    band(middle, rates[1:], gaps, color="tab:blue", marker="o")
    middle.axhline(0, color="black", lw=0.8)
    middle.set(xlabel="Noise rate", ylabel=f"Clean minus noisy at epoch {epochs[-1]}")
    band(right, rates, final, color=NOISY, marker="o")
    right.set(xlabel="Noise rate", ylabel=f"Persistence at epoch {epochs[-1]}")
    show("Persistence, clean", final[:, 0])
    for rate, gap, curves in zip(rates[1:], gaps.T, runs[1:], strict=True):
        show(f"Clean minus {rate:.0%} noise", gap, "+.3f")
        _memorising(curves["persistence"], curves["memorised"])
    return figure


def _memorising(persistence: np.ndarray, fitted: np.ndarray) -> None:
    """Would persistence have warned of it? Both are ``[seeds, epochs]``."""
    seeds = np.arange(len(fitted))
    show("  share of wrong labels fitted", fitted[:, -1])
    before = fitted.shape[1] // 4
    show(f"  the same at epoch {before}", fitted[:, before - 1])
    show("  change in persistence since", persistence[:, -1] - persistence[:, before - 1], "+.3f")
    stops = np.array([_early_stop(curve) for curve in persistence])
    show("  epoch of early stopping", stops + 1, ".0f")
    show("  share fitted by then", fitted[seeds, stops])


def _early_stop(curve: np.ndarray, patience: int = 5) -> int:
    """Where ``EarlyStopping(mode="max")`` would end this curve, or else its last epoch."""
    waited = (n for n in range(len(curve)) if n - curve[: n + 1].argmax() >= patience)
    return next(waited, len(curve) - 1)


if __name__ == "__main__":
    main("figure6", __doc__, draw)
