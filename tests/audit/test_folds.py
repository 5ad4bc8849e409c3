import pandas as pd
import pytest
import torch

from lightning_symnoise._audit.folds import conflicts, deal, units
from lightning_symnoise._scoring import duplicate_sets


def test_zeros_and_gaps_are_equal_whatever_their_sign():
    rows = torch.tensor([[0.0, torch.nan], [-0.0, -torch.nan], [0.0, 0.0]])
    assert duplicate_sets(rows).tolist() == [0, 0, 1]


@pytest.mark.parametrize("form", [list, pd.Series, pd.Categorical, pd.DataFrame])
def test_duplicates_tie_groups_together_and_a_blank_is_no_group(form):
    groups = form(["a", "a", "b", "b", None, None])
    assert units(torch.tensor([0, 1, 1, 2, 3, 4]), groups).tolist() == [0, 0, 0, 0, 1, 2]


def test_groups_of_another_length_are_refused():
    with pytest.raises(ValueError, match="Expected 3 groups"):
        units(torch.arange(3), [1, 2])


@pytest.mark.parametrize("seed", range(5))
def test_groups_and_duplicates_share_a_fold(seed):
    torch.manual_seed(seed)
    values, groups = torch.randint(30, (200, 2)).float(), torch.randint(150, (200,))
    folds = deal(units(duplicate_sets(values), groups), torch.randint(-1, 3, (200,)), 4)
    related = (values[:, None] == values).all(2) | (groups[:, None] == groups)
    assert (folds[:, None] == folds)[related].all()
    assert folds.bincount(minlength=4).min() > 20


def test_each_class_is_spread_evenly():
    labels = torch.arange(4).repeat_interleave(torch.tensor([2, 4, 9, 50]))
    folds = deal(torch.arange(len(labels)), labels, 4)
    counts = (labels * 4 + folds).bincount(minlength=16).view(4, 4)
    assert (counts.amax(1) - counts.amin(1)).max() == 1


def test_conflicts_are_numbered_and_a_blank_contradicts_nothing():
    duplicates = torch.tensor([0, 0, 1, 1, 1, 2, 2, 3, 3, 4])
    labels = torch.tensor([1, 1, 0, 2, -1, 1, -1, 2, 1, 0])
    assert conflicts(duplicates, labels).tolist() == [-1, -1, 0, 0, -1, -1, -1, 1, 1, -1]
