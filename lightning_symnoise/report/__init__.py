"""What reports and pools hand back. `NoiseReport` and `Action` are public at the top."""

from lightning_symnoise.report._report import NoiseReport as NoiseReport
from lightning_symnoise.report._stability import Stability
from lightning_symnoise.report._types import Action as Action
from lightning_symnoise.report._types import Cut, ReportWarning

__all__ = ["Cut", "ReportWarning", "Stability"]
