"""The verdict on a data set's labels, and the forms that it is read and stored in."""

from lightning_symnoise.report._report import NoiseReport
from lightning_symnoise.report._types import Action, Cut, ReportWarning

__all__ = ["Action", "Cut", "NoiseReport", "ReportWarning"]
