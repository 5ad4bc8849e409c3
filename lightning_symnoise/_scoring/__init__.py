"""From any entry point's predictions to scores, a range for the noise rate, and actions.

docs/method.md explains the method. `evidence` is what an entry point hands over, `noise_model` is
fitted to it, `scorer` weighs the result, and `policy` turns scores into actions.
"""

from lightning_symnoise._scoring.duplicates import duplicate_sets
from lightning_symnoise._scoring.evidence import TOP_K, Evidence, Predictions
from lightning_symnoise._scoring.policy import LEAST_FLAGGED, SURELY_WRONG, Actions, choose_actions
from lightning_symnoise._scoring.probes import probe
from lightning_symnoise._scoring.scorer import Scores, score
from lightning_symnoise._scoring.spot_check import (
    ENOUGH_ANSWERS,
    calibrate_scores,
    calibrate_shares,
    draw_rows,
    portable_model,
    unexplored,
)
from lightning_symnoise._scoring.verdict import (
    Verdict,
    Window,
    began_late,
    by_rule,
    judge,
    judge_run,
)
from lightning_symnoise._scoring.window import steady_state
