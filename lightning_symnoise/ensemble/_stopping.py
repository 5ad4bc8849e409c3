"""When a member stops, and what it then hands to the pool."""

from lightning_symnoise.detectors._base import Detector
from lightning_symnoise.detectors._types import Sweep
from lightning_symnoise.history._pool import Member, Pool


def keep_or_stop(
    pool: Pool, record: Member, detector: Detector, sweep: Sweep, capped: bool
) -> None:
    """Note the detector's latest verdict, and stop it at noisy consistency or at the cap."""
    found, labelled = detector.detect(sweep), sweep.labels >= 0
    record.flagged, record.score = (found.flagged & labelled).cpu(), (found.score * labelled).cpu()
    record.classes = (sweep.classes if found.classes is None else found.classes).int().cpu()
    own = found.probabilities
    record.probabilities = (sweep.probabilities if own is None else own).float().cpu()
    if pool.noise_rate is not None and record.errors[-1] <= pool.noise_rate and detector.may_stop():
        record.stopped = "consistent"
    elif capped:
        record.stopped = "capped"
