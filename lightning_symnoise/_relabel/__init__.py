"""`Relabelled`: a dataset that serves its rows with the fixes applied."""

from lightning_symnoise._relabel.inputs import note_inputs
from lightning_symnoise._relabel.label_field import label_columns
from lightning_symnoise._relabel.plan import targets_and_weights
from lightning_symnoise._relabel.relabelled import Relabelled
