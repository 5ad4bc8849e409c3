import numpy as np
import pytest
import torch
from scipy import sparse
from torch.testing import assert_close

from lightning_symnoise import audit
from lightning_symnoise._datasets import as_matrix, digests, scaled, tensor_reader

LABELS = torch.arange(90) % 3


@pytest.fixture
def cells():
    random = np.random.default_rng(0)
    cells = random.normal(size=(90, 400)) * (random.random((90, 400)) < 0.05)
    cells *= np.logspace(-6, 6, 400)
    cells[:, 0], cells[:, 1], cells[::7, 2] = 1.7e12 + random.normal(size=90), 0, np.nan
    return cells


FORMS = {
    "csr": sparse.csr_matrix,
    "dok": sparse.dok_array,
    "coo tensor": lambda x: torch.tensor(x).to_sparse(),
    "csr tensor": lambda x: torch.tensor(x).to_sparse_csr(),
    "hybrid tensor": lambda x: torch.tensor(x).view(90, 4, 10, 10).to_sparse(3),
    "sparse rows": lambda x: torch.tensor(x).to_sparse(1),
}


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor")
@pytest.mark.parametrize("form", FORMS)
def test_rows_lie_as_far_apart_as_when_dense(cells, form):
    cells[:, 9] = LABELS
    given = FORMS[form](cells)
    ours, dense = as_matrix(given, LABELS), as_matrix(cells, LABELS)
    assert sparse.issparse(ours.values)
    assert ours.leaks == dense.leaks == ["9"]
    torch.manual_seed(0)
    assert_close(*(torch.pdist(scaled(one.values)) for one in (ours, dense)), atol=0, rtol=1e-3)
    if isinstance(given, torch.Tensor):
        assert (tensor_reader(given)(np.arange(90)).keys == digests(cells).keys).all()


def test_a_matrix_that_could_never_be_dense_is_audited(monkeypatch):
    monkeypatch.setattr("lightning_symnoise._audit.training._FEWEST_STEPS", 1)
    random, truth = np.random.default_rng(0), np.arange(600) % 3
    words = 500 * (random.integers(40, size=(600, 12)) + 40 * truth[:, None])
    words[599] = words[2]
    places = np.arange(600).repeat(12), words.ravel()
    features = sparse.csr_array((np.ones(words.size), places), (600, 2**24))  # 80 GB if dense
    labels = 99_999 * (truth == 1) + 7 * (truth == 2)
    labels[wrong := [10, 50, 599]] = 0
    report = audit(features, labels)
    assert sorted(report.score.topk(3).indices.tolist()) == wrong
    assert (report.conflicts >= 0).nonzero()[:, 0].tolist() == [2, 599]
    assert report.transition[99_999, 99_999] > 0.9


def test_bad_cells_and_empty_matrices(cells):
    assert not scaled(as_matrix(sparse.csr_array((90, 400)), LABELS).values).any()
    assert scaled(as_matrix(sparse.csr_array(np.ones((90, 400))), LABELS).values).isfinite().all()
    cells[17, 0] = np.inf
    with pytest.raises(ValueError, match="Row 17 "):
        as_matrix(sparse.csr_array(cells), LABELS)
    with pytest.raises(ValueError, match="89 rows"):
        as_matrix(sparse.csr_array(cells[1:]), LABELS)


@pytest.mark.parametrize(
    ("features", "labels", "cause"),
    [
        (sparse.csr_array((90, 2**31)), LABELS, "2,147,483,648 columns"),
        (np.broadcast_to(0.0, (90, 1001, 1000)), LABELS, "1,001,000 columns"),
        (np.zeros((100_000, 2)), np.arange(100_000) // 2, "50,000 classes"),
    ],
)
def test_the_limits(features, labels, cause):
    with pytest.raises(ValueError, match=cause):
        audit(features, labels)
