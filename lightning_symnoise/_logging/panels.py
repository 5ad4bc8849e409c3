"""Which of our keys get a panel in W&B. All others are still logged."""

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

# Without the callback's name, which starts each key.
_SHOWN = {"noise_rate", "noise_rate_low", "noise_rate_high", "f1", "mean"}
_hidden: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


def hide_details(run: Any, curves: Iterable[str]) -> None:
    hide(run, (key for key in curves if "/" in key and key.partition("/")[2] not in _SHOWN))


def hide(run: Any, keys: Iterable[str]) -> None:
    """Call it before a key is first logged.

    Each is named in full, because W&B would pick at random between a glob of ours and Lightning's
    ``*``. A named key no longer gets its x-axis from that glob.
    """
    done = _hidden.setdefault(run, set())
    for key in sorted(set(keys) - done):
        run.define_metric(key, step_metric="trainer/global_step", hidden=True)
        done.add(key)
