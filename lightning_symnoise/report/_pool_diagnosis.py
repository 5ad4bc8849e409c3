"""Reasons to doubt an ensemble's verdict."""

from lightning_symnoise.functional._verdict import Verdict
from lightning_symnoise.history._pool import Pool


def diagnose_pool(pool: Pool, verdict: Verdict) -> list[tuple[str, str]]:
    notes = []
    if capped := [m.name for m in pool.members if m.stopped in (None, "capped")]:
        notes.append(
            (
                "member_capped",
                f"{', '.join(capped)} had not reached the noise rate after {pool.epochs} epochs, "
                "and voted as they stood. Give the pool more epochs.",
            )
        )
    if diverged := [m.name for m in pool.members if m.stopped == "diverged"]:
        notes.append(
            (
                "member_diverged",
                f"{', '.join(diverged)} predicted NaN, and voted with their last sound epoch, if "
                "they had one. Lower the learning rate.",
            )
        )
    return notes
