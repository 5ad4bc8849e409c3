"""The figures behind the paper's claims, counted over whatever was measured."""

import numpy as np
from _layout import MISSING, Study, table
from _scores import METHODS
from _sets import STAND_INS
from _trials import SUBSTRATES


def claims(study: Study) -> str:
    own = {cell: results for cell, results in study.items() if cell not in STAND_INS}
    stand_ins = {cell: results for cell, results in study.items() if cell in STAND_INS}
    counts = {
        "Lower error than alone": lambda method: _wins(own, method, "error"),
        "Higher F1 than alone": lambda method: _wins(own, method, "f1"),
        "Spread of the error alone, over that with it": lambda method: _shrinking(own, method),
        "Stand-ins: lower error than alone": lambda method: _wins(stand_ins, method, "error"),
        "Stand-ins: higher F1 than alone": lambda method: _wins(stand_ins, method, "f1"),
    }
    rows = ([title, *map(count, METHODS[1:])] for title, count in counts.items())
    return table("Claims", ["Of all measured substrates and cells", "HST", "CRT"], rows)


def _pairs(study: Study, method: str, measure: str) -> list[np.ndarray]:
    """``[seeds, 2]`` a substrate's figures alone and with the method, for each that has both."""
    found = []
    for results in study.values():
        for substrate in SUBSTRATES:
            alone, helped = (results.scores.get(row, {}) for row in (substrate, substrate + method))
            pairs = [(alone[seed], helped[seed]) for seed in helped if seed in alone]
            if pairs:
                found.append(np.array([[getattr(one, measure) for one in pair] for pair in pairs]))
    return found


def _wins(study: Study, method: str, measure: str) -> str:
    sign = -1 if measure == "error" else 1
    gains = [sign * np.diff(pair).mean() for pair in _pairs(study, method, measure)]
    return f"{sum(gain > 0 for gain in gains)} of {len(gains)}" if gains else MISSING


def _shrinking(study: Study, method: str) -> str:
    spreads = [pair.std(0, ddof=1) for pair in _pairs(study, method, "error") if len(pair) > 1]
    ratios = np.array([alone / helped for alone, helped in spreads if helped > 0])
    if not len(ratios):
        return MISSING
    return (
        f"median {np.median(ratios):.1f}, from {ratios.min():.1f} to {ratios.max():.1f}; "
        f"3 or more in {(ratios >= 3).sum()} of {len(ratios)}"
    )
