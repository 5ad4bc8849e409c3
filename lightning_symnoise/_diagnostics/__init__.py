"""The warnings of a report: each reason to doubt a verdict, and what to do about it."""

from lightning_symnoise._diagnostics.common import Advice, diagnose, diagnose_range
from lightning_symnoise._diagnostics.ensemble import OTHER_INPUTS, diagnose_ensemble
from lightning_symnoise._diagnostics.run import diagnose_recording, diagnose_run, not_finite
from lightning_symnoise._diagnostics.split import diagnose_split
