"""From recorded state or probabilities, through the scorer, to a report."""

from lightning_symnoise._builders.from_checkpoint import from_checkpoint
from lightning_symnoise._builders.from_ensemble import (
    checked_rule,
    ensemble_evidence,
    ensemble_verdict,
    from_ensemble,
)
from lightning_symnoise._builders.from_predictions import from_predictions, task_of
from lightning_symnoise._builders.from_probabilities import from_held_out, from_probabilities
from lightning_symnoise._builders.from_run import (
    checked_window,
    covers,
    from_run_units,
    run_verdict,
    trusted_numbers,
)
from lightning_symnoise._builders.from_split import from_split
from lightning_symnoise._builders.pooling import pool_reports
from lightning_symnoise._builders.sample_provider import SampleProvider
from lightning_symnoise._builders.stability import Stability, stability
from lightning_symnoise._builders.surveyed import final_probes, with_survey
