"""A person's answers and decisions: the review page, the fixes file and calibration."""

from lightning_symnoise._review.calibration import calibrate, spot_check
from lightning_symnoise._review.decisions import inherit, with_decisions
from lightning_symnoise._review.fixes_file import Fixes, read_fixes, write_fixes
from lightning_symnoise._review.fixes_matching import decisions_of, with_fixes
from lightning_symnoise._review.page.write import PAGE_ROWS, write_html
from lightning_symnoise._review.signature import dataset_signature, with_source
