"""What the features alone show: near-duplicates and outliers. docs/duplicates.md has the method."""

from lightning_symnoise._neighbours.duplicates import Survey, components, numbered, survey
from lightning_symnoise._neighbours.junk import DOUBTFUL, JUNK, junk_marks
from lightning_symnoise._neighbours.outliers import OUTLIER, outlier_scores
