"""Files and folders as tables, for `symnoise audit` and `symnoise apply`."""

from lightning_symnoise._tables.classes import check_classes, classes_of, donors, doubts
from lightning_symnoise._tables.copies import write_copy
from lightning_symnoise._tables.formats.folder import SPLIT_NAME, homes
from lightning_symnoise._tables.formats.text import ending
from lightning_symnoise._tables.matrix import build_matrix
from lightning_symnoise._tables.read import read_table
from lightning_symnoise._tables.roles import Kind, Role, assign_roles
from lightning_symnoise._tables.table import Edits, Reading, Table, find_name, listing
from lightning_symnoise._tables.targets import Targets, target_columns, task_of_columns
