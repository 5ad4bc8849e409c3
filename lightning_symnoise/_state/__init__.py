"""What a callback or an ensemble has recorded, within a memory budget, and its stored form."""

from lightning_symnoise._state.callback import (
    DEFAULT_NAME,
    ORIGINS_KEY,
    SORTED,
    CallbackState,
    state_key,
)
from lightning_symnoise._state.checkpoints import read_checkpoint, refuse_damaged
from lightning_symnoise._state.ensemble import (
    MAX_ENTROPY,
    MAX_MEMBER_EPOCHS,
    EnsembleState,
    Member,
    saved_ensemble,
)
from lightning_symnoise._state.epoch import EpochPredictions, Ids, ids_from_array, ids_to_array
from lightning_symnoise._state.features import (
    MAX_FEATURES_MB,
    Features,
    ProbeCache,
    Sketch,
    affordable_width,
    probed,
)
from lightning_symnoise._state.fingerprint import DatasetFingerprint
from lightning_symnoise._state.held_out import OtherLabelsError, SplitRecord
from lightning_symnoise._state.history import History, HistorySettings
from lightning_symnoise._state.row_index import RowIndex
from lightning_symnoise._state.thinned import lost_votes
from lightning_symnoise._state.true_labels import aligned
from lightning_symnoise._state.units import LabelsChangedError, UnitMeans
