"""`audit`: a verdict on the labels of arrays, embeddings or a table, with no model to write."""

from lightning_symnoise._audit.api import audit
from lightning_symnoise._audit.limits import check_classes
