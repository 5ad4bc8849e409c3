"""Formulas on tensors, with no Lightning: the paper's tests, noise models and small helpers."""

from lightning_symnoise._maths.chunks import row_chunks, sample_of
from lightning_symnoise._maths.classes import (
    class_sizes,
    guessing_error,
    is_ahead,
    is_trusted,
    most_confident,
    rank_within,
)
from lightning_symnoise._maths.crt import crt_mass, crt_vote, zero_loss_fractions
from lightning_symnoise._maths.devices import chosen_device, sent_to
from lightning_symnoise._maths.hoc import (
    estimate,
    is_informative,
    neighbour_agreement,
    neighbour_labels,
)
from lightning_symnoise._maths.hst import (
    Rule,
    agreement,
    low_entropy_test,
    settling,
    theorem_5,
    unanimous_test,
)
from lightning_symnoise._maths.noise import (
    asymmetric_noise,
    instance_noise,
    one_sided_noise,
    symmetric_noise,
)
from lightning_symnoise._maths.persistence import (
    convolution_persistence,
    diagram,
    largest,
    neural_persistence,
    of_trees,
    spanning_tree,
)
from lightning_symnoise._maths.precision import has_bfloat16, usual_torch
from lightning_symnoise._maths.products import inner_products
from lightning_symnoise._maths.seeding import draw_seed, forked, reseed, seeded
from lightning_symnoise._maths.sorting import stable_argsort
from lightning_symnoise._maths.top_k import (
    Tally,
    TopK,
    blend,
    leading,
    mean_top_k,
    softmax_rows,
    sum_top_k,
    top_k_and_losses,
)
from lightning_symnoise._maths.trajectory import Trajectory, observe, predicted
from lightning_symnoise._maths.window_vote import LEADING_CLASSES, no_vote, window_vote
