"""A report as a value: its fields, what follows from them, and its file."""

from lightning_symnoise._report.base import AnyReport, BaseReport, fingerprint
from lightning_symnoise._report.confusion import (
    class_noise_rates,
    confused_pairs,
    confusion_counts,
    noisiest_classes,
    transition,
)
from lightning_symnoise._report.duplicates import feature_columns, marks, screened
from lightning_symnoise._report.findings import commonest_findings, findings, kind_of_finding
from lightning_symnoise._report.origin import (
    disputed_line,
    kind_of_ids,
    missed_line,
    rows_line,
    split_of,
    unapplied_line,
)
from lightning_symnoise._report.parts import Parts, is_same, outstanding, renumbered
from lightning_symnoise._report.record import ACTIONS, VIEWS, Decision, Identity, Record, merged
from lightning_symnoise._report.rows import (
    by_score,
    class_name,
    clip,
    columns,
    described,
    edits_of,
    ids_at,
    in_doubt,
    judged,
    ranking,
    settled,
    suspects,
)
from lightning_symnoise._report.scores import scores_of
from lightning_symnoise._report.storage import read_fields, write_report
from lightning_symnoise._report.thresholds import cut, cut_size
from lightning_symnoise._report.types import (
    Action,
    Cut,
    PredictionHistory,
    ReportWarning,
    Scored,
    Uncalibrated,
    Unreviewed,
    action_codes,
)
