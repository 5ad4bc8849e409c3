"""Reading what users hold: datasets, batches, labels, features and images."""

from lightning_symnoise._datasets.batches import (
    LABEL_NAMES,
    Path,
    follow,
    is_graph,
    is_label_name,
    label_paths,
    row_sums,
    tensors,
)
from lightning_symnoise._datasets.classes import checked_trusted, class_names, class_numbers
from lightning_symnoise._datasets.content import (
    REFERENCE_ROWS,
    Content,
    Reader,
    content_of,
    lowest,
    reader_of,
    reference_rows,
)
from lightning_symnoise._datasets.digests import Digests, digests, of_files
from lightning_symnoise._datasets.features import (
    MOST_COLUMNS,
    MOST_LEVELS,
    MOST_TARGETS,
    Matrix,
    as_matrix,
    repeats_labels,
    scaled,
)
from lightning_symnoise._datasets.images import (
    ImageSource,
    are_colour_images,
    image_digest,
    is_image_name,
    open_image,
)
from lightning_symnoise._datasets.labels import encode, without_zeros
from lightning_symnoise._datasets.leaks import Leak, cuts, joint_copy_among, leak_of
from lightning_symnoise._datasets.npz import CLASS_KEYS, FEATURE_KEYS, read_array
from lightning_symnoise._datasets.part_names import part_names
from lightning_symnoise._datasets.sparse import is_sparse_tensor, tensor_reader
from lightning_symnoise._datasets.subsets import Selection, chosen, is_selection, resolve
from lightning_symnoise._datasets.target_leaks import matrix_without_copies, target_copies
from lightning_symnoise._datasets.texts import are_codes, is_free_text
from lightning_symnoise._datasets.values import frame_index, is_unlabelled, plain_values, row_ids
