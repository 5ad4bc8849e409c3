"""From a Trainer's steps to predictions of known rows, without changing the run."""

from lightning_symnoise._capture.distributed import Mailbox, from_all_ranks, ranks_save_together
from lightning_symnoise._capture.evaluation.recorder import EvalRecorder
from lightning_symnoise._capture.identity import (
    CHECKSUM_ROWS,
    fetch_sums,
    is_reordered,
    mostly_differ,
    same_sums,
)
from lightning_symnoise._capture.indices import IndexTap, current_rows, obstacle
from lightning_symnoise._capture.isolation import eval_mode, evaluating, preserve_rng, side_loader
from lightning_symnoise._capture.masks import MaskPredictor, Segmented
from lightning_symnoise._capture.messages import announce_fault
from lightning_symnoise._capture.networks import (
    NetworkFactory,
    OptimizerFactory,
    ends_in_sigmoid,
    logits_of,
    output_of,
    own_network,
)
from lightning_symnoise._capture.parts.layouts import from_bytes
from lightning_symnoise._capture.reader import Watcher
from lightning_symnoise._capture.resuming import check_checkpoints, stop_checking
from lightning_symnoise._capture.shapes import class_labels, per_sample
from lightning_symnoise._capture.strategies import refuse_shards, unreadable
from lightning_symnoise._capture.training.recorder import TrainRecorder
