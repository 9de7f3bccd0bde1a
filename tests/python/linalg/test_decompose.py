"""Tensor decompositions find the structure that a tensor was built with."""

import numpy as np
import pytest

import plait as pl
from support import assert_close, host


@pytest.fixture
def draw(tensor, rng):
    return lambda *shape: tensor(rng.normal(size=shape).astype(np.float32))


def error_of(model, x):
    return (pl.linalg.norm(model.to_tensor() - x) / pl.linalg.norm(x)).item()


def test_tucker(draw):
    x = pl.decompose.Tucker(draw(2, 3, 2), [draw(5, 2), draw(6, 3), draw(4, 2)]).to_tensor()
    model = pl.decompose.hosvd(x, (2, 3, 2))
    assert model.core.shape == (2, 3, 2)
    assert error_of(model, x) < 1e-5
    for factor in model.factors:
        assert_close(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-5)

    noise = draw(5, 6, 4)
    assert error_of(pl.decompose.hosvd(noise), noise) < 1e-5
    improved = pl.decompose.tucker(noise, 2, tol=1e-3)
    assert error_of(improved, noise) < error_of(pl.decompose.hosvd(noise, 2), noise) - 1e-3


def test_cp(draw):
    parts = [draw(3), draw(8, 3), draw(2, 3), draw(7, 3), draw(6, 3)]
    x = pl.decompose.CP(parts[0], parts[1:]).to_tensor()
    assert_close(x, np.einsum("r,ar,br,cr,dr", *map(host, parts)), atol=1e-5)
    model = pl.decompose.cp(x, 3, iterations=300, tol=1e-7)
    assert error_of(model, x) < 1e-4
    assert_close(pl.linalg.norm(model.factors[1], axis=0), np.ones(3))


def test_cp_with_more_terms_than_the_tensor_has(tensor):
    for value in (0.0, 1.0):
        x = tensor(np.full((3, 3, 3), value, np.float32))
        assert_close(pl.decompose.cp(x, 4, iterations=5).to_tensor(), host(x), atol=1e-4)


def test_tensor_train(draw):
    x = pl.decompose.TensorTrain([draw(1, 4, 2), draw(2, 5, 3), draw(3, 6, 1)]).to_tensor()
    model = pl.decompose.tensor_train(x, tol=1e-4)
    assert [core.shape for core in model.cores] == [(1, 4, 2), (2, 5, 3), (3, 6, 1)]
    assert error_of(model, x) < 1e-5
    noise = draw(4, 5, 6)
    assert 0.05 < error_of(pl.decompose.tensor_train(noise, tol=0.6), noise) <= 0.6


def test_wrong_arguments(draw):
    x = draw(2, 3, 4)
    for message, call in {
        "hosvd: needs 1 or 3": lambda: pl.decompose.hosvd(x, (1, 2)),
        "cp: needs": lambda: pl.decompose.cp(x, 0),
        "tensor_train: .* fewer than two": lambda: pl.decompose.tensor_train(x[0, 0]),
        "fold: .* no unfolding": lambda: pl.decompose.fold(x[0], 0, (4, 3)),
        "mode_product: .* does not fit": lambda: pl.decompose.mode_product(x, x[0], 0),
        "to_tensor: 0 factors": lambda: pl.decompose.Tucker(x, []).to_tensor(),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
