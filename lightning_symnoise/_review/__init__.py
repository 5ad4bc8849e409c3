"""People's answers and decisions: their record, the fixes file, calibration and the review page."""

from lightning_symnoise._review.alignment import (
    Alignment,
    OtherDataError,
    References,
    Rows,
    align,
    references_of,
    witnesses,
)
from lightning_symnoise._review.calibration import spot_check
from lightning_symnoise._review.decisions import (
    calibrate,
    decide,
    decision_log,
    entries_for,
    fixes_of,
    open_fixes,
    placed,
    record_of,
    reopen,
    vouching,
    with_fixes,
    with_records,
)
from lightning_symnoise._review.fixes_file import Fixes, is_report, read_fixes
from lightning_symnoise._review.following import unreviewed
from lightning_symnoise._review.identity import (
    download_name,
    has_varied_targets,
    identity_of,
    variety,
)
from lightning_symnoise._review.matching import (
    GONE,
    NO_DIGESTS,
    Classes,
    Labelled,
    Placed,
    by_dataset,
    place,
)
from lightning_symnoise._review.page.duplicates_data import other_lists
from lightning_symnoise._review.page.examples import example_rows
from lightning_symnoise._review.page.write import PAGE_ROWS, write_html
from lightning_symnoise._review.saving import save_fixes
from lightning_symnoise._review.standing import Standing, standing
from lightning_symnoise._review.targets import (
    Given,
    Numbering,
    asked_edits,
    check_targets,
    fits,
    noted_targets,
    task_in,
)
