import numpy as np
import pytest
import scipy.sparse as sp

import plait as pl
from support import assert_equal
from support.memory import peak_bytes

MASK = np.arange(6) % 2 == 0
KEYS = np.s_[[4, -1, 4], 1:4, ::-2, MASK, [], 2:2, 1::2, -4:99:3]


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_rows_and_columns_are_those_of_the_dense_matrix(layout, rng):
    dense = rng.normal(size=(6, 6)) * (rng.random((6, 6)) < 0.4)
    a = pl.sparse.from_dense(pl.asarray(dense), layout)
    for key in [*KEYS, *((slice(None), key) for key in KEYS), np.s_[1:, [0, 5]], np.s_[:, :]]:
        assert a[key].format == layout
        assert_equal(a[key].to_dense(), dense[key])
    assert_equal(a[-2].to_dense(), dense[[-2]])
    assert_equal(a[[1, 2], 3].to_dense(), dense[1:3, 3:4])


def test_a_few_rows_cost_no_more_than_their_entries():
    a = pl.sparse.from_scipy(sp.eye_array(100_000, format="csr"))
    a[0]
    assert peak_bytes("cpu", lambda: a[[7, 99_999]]) < 20_000


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (3, "out of range"),
        ((slice(None), [0, 3]), "out of range"),
        (([0], [1]), r"a\[rows\]\[:, cols\]"),
        ((0, 0, 0), "only two axes"),
        (None, "an integer, a slice or a vector"),
        ([[0]], "an integer, a slice or a vector"),
    ],
)
def test_a_bad_index_is_named(key, message):
    with pytest.raises(IndexError, match=message):
        pl.sparse.from_diagonal(pl.ones(3))[key]
