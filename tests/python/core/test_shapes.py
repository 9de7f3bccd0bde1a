"""Errors and edge cases of windows, padding, diagonals, einsum and combining scatters."""

import itertools
import string

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal
from support.memory import peak_bytes


def test_as_strided_sees_the_whole_storage(tensor):
    x = tensor(np.arange(12.0), grad=True)
    view = pl.as_strided(x[4:6], (2, 3), (-2, 1))
    assert view.tolist() == [[4, 5, 6], [2, 3, 4]]
    assert view.shares_storage_with(x)
    view.sum().backward()
    assert x.grad.tolist() == [0, 0, 1, 1, 2, 1, 1, 0, 0, 0, 0, 0]
    y = tensor([1, 2, 3, 4])
    y.as_strided(2, 2, offset=1)[...] = 0
    assert y.tolist() == [1, 0, 3, 0]


def test_as_strided_gradient_by_a_view(tensor):
    x = tensor(np.arange(6.0)).reshape(2, 3).T
    out, pullback = pl.vjp(lambda y: pl.as_strided(y, (3,), (1,), 1), x)
    assert out.tolist() == [1, 2, 3]
    assert pullback(tensor([1.0, 2, 4], pl.float64))[0].tolist() == [[0, 4], [1, 0], [2, 0]]
    with pytest.raises(ValueError, match="as_strided: there is no gradient"):
        pl.vjp(lambda y: pl.as_strided(y, 1, 1), pl.broadcast_to(x[0], (2, 2)))


@pytest.mark.parametrize(
    "arguments",
    [(7, 1), (2, -1), (1, 1, 6), (1, 1, -1), ((3, 3), (2**62, 2**62)), (2, -(2**63)), (5, 2**62)],
    ids=str,
)
def test_as_strided_stays_in_bounds(arguments, tensor):
    with pytest.raises(ValueError, match=r"as_strided: .* leaves the storage.*\[0, 6\)"):
        pl.as_strided(tensor(np.arange(6)), *arguments)


def test_views_and_copies(tensor):
    x = tensor([[1, 2], [3, 4]])
    for view in [pl.sliding_window(x, (1, 2)), pl.diag(x), pl.einsum("ii->i", x)]:
        assert view.shares_storage_with(x)
    for result in [pl.pad(x, 0), pl.pad(x, 0, "wrap"), pl.einsum("ij,kl->ljik", x, x)]:
        assert result.is_contiguous
        assert not result.shares_storage_with(x)
    with pytest.raises(ValueError, match="repeats elements"):
        pl.sliding_window(x.flatten(), 2)[...] = 0


def test_pad_takes_numpy_values(tensor):
    x = np.ones((1, 2), np.float32)
    widths = np.array([[1, 0], [0, 2]])
    padded = pl.pad(tensor(x), widths, constant_values=np.float32("nan"))
    assert_equal(padded, np.pad(x, widths, constant_values=np.nan))


def test_kron_of_many_axes(tensor):
    x = np.arange(4).reshape((2,) + (1,) * 10 + (2,))
    assert_equal(pl.kron(tensor(x), tensor(x)), np.kron(x, x))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: pl.as_strided(x, (2, 2), (1,)), ValueError, "as_strided: .*differ in length"),
        (lambda x: pl.as_strided(x[:0].copy(), 1, 1), ValueError, "leaves the storage"),
        (lambda x: pl.sliding_window(x, 2), ValueError, "sliding_window: .*one entry for each"),
        (lambda x: pl.sliding_window(x, 3, 0), ValueError, r"window \[3\] does not fit"),
        (lambda x: pl.sliding_window(x, 1, 0, 0), ValueError, "must be positive"),
        (lambda x: pl.sliding_window(x, 1, 2), IndexError, "sliding_window: axis 2"),
        (lambda x: pl.pad(x, -1), ValueError, "pad: the width -1 is negative"),
        (lambda x: pl.pad(x, 1.5), TypeError, "pad: the width 1.5 is not an integer"),
        (lambda x: pl.pad(x, (1, 2, 3)), ValueError, r"pad: pad_width has the shape \[3\]"),
        (lambda x: pl.pad(x, ((1, 2), (3,))), ValueError, "pad: the rows differ"),
        (lambda x: pl.pad(x, {2: 1}), IndexError, "pad: axis 2"),
        (lambda x: pl.pad(x, 1, "mean"), ValueError, 'pad: the mode "mean"'),
        (lambda x: pl.pad(x, 1, "edge", constant_values=1), ValueError, "no constant_values"),
        (lambda x: pl.pad(x[:0], 1, "wrap"), ValueError, "pad: .*empty axis 0"),
        (lambda x: pl.pad(x, 1, constant_values=1j), TypeError, "pad: "),
        (lambda x: pl.diag(x[None]), ValueError, r"diag: x is \[1, 2, 3\]"),
        (lambda x: pl.diagflat(x, -(2**63)), ValueError, "diagflat: k is"),
        (lambda x: pl.scatter_reduce(x, x, 1, 0, "amax"), ValueError, '"amax" is not one of'),
        (lambda x: pl.scatter_reduce(x * 1j, x, 1, 0, "max"), TypeError, "max is not defined"),
        (lambda x: pl.scatter_reduce(x > 0, x, 1, 0, "mean"), TypeError, "mean is not defined"),
        (lambda x: pl.scatter_reduce(x, x * 1.0, 1, 0, "sum"), TypeError, "must be integers"),
        (lambda x: pl.scatter_reduce(x, x + 2, 1, 0, "min").tolist(), IndexError, "index 2"),
        (pl.bincount, ValueError, "bincount: .*must be a vector"),
        (lambda x: pl.bincount(x[0] - 4), ValueError, "bincount: x holds -4"),
        (lambda x: pl.bincount(x[0] + (2**63 - 1)), ValueError, "bincount: .*too large"),
        (lambda x: pl.bincount(x[0] * 1.0), TypeError, "bincount: .*integers"),
        (lambda x: pl.bincount(x[0], x), ValueError, "bincount: .*weights"),
        (lambda x: pl.bincount(x[0], minlength=-1), ValueError, "bincount: minlength"),
    ],
)
def test_errors(call, error, message, tensor):
    with pytest.raises(error, match=message):
        call(tensor(np.zeros((2, 3), np.int64)))


@pytest.mark.parametrize(
    ("subscripts", "count", "message"),
    [
        ("ij,jk", 1, "subscripts for 2 operands, but 1"),
        ("", 0, "subscripts for 1 operands, but 0"),
        ("i", 1, r"operand 0 has 1 labels but the shape \[2, 3\]"),
        ("ijk...", 1, "operand 0 has 3 labels"),
        ("i1", 1, "'1' is neither"),
        ("i..j", 1, r"'\.' is neither"),
        ("ij->i->j", 1, "'-' is neither"),
        ("...i...", 1, "two ellipses"),
        ("ii", 1, "'i' names axes of different sizes"),
        ("ij,jk", 2, "'j' has size 2 in operand 1.*size 3 before"),
        ("...i,i...", 2, "'i' has size 2"),
        ("i...,...j", 2, "an axis of the ellipsis has size 2"),
        ("ij->k", 1, "no operand has the result's 'k'"),
        ("ij->ii", 1, "has 'i' twice"),
        ("...j->j", 1, "needs an ellipsis"),
    ],
)
def test_bad_subscripts(subscripts, count, message, device):
    with pytest.raises(ValueError, match=f"^einsum: .*{message}"):
        pl.einsum(subscripts, *[pl.ones((2, 3), device=device)] * count)


def test_random_contractions(tensor, rng):
    sizes = dict(zip("abcde", [2, 3, 2, 1, 4], strict=True))
    for count in [*range(1, 12)] * 4:
        terms = ["".join(rng.choice([*sizes], rng.integers(4))) for _ in range(count)]
        used = sorted(set("".join(terms)))
        subscripts = ",".join(terms) + "->" + "".join(rng.permutation(used)[: rng.integers(4)])
        arrays = [rng.integers(1, 4, [sizes[label] for label in term]) * 1.0 for term in terms]
        assert_equal(pl.einsum(subscripts, *map(tensor, arrays)), np.einsum(subscripts, *arrays))


@pytest.mark.parametrize("count", [3, 12])
def test_einsum_chooses_the_cheap_order(count, device):
    """A chain of matrices that ends in a vector needs no product of two matrices."""
    terms = [a + b for a, b in itertools.pairwise(string.ascii_letters[:count])]
    subscripts = ",".join([*terms, terms[-1][1]])
    matrix, vector = pl.eye(256, device=device), pl.arange(256.0, device=device)
    operands = [matrix] * len(terms) + [vector]
    assert_equal(pl.einsum(subscripts, *operands), np.arange(256))
    assert peak_bytes(device, lambda: pl.einsum(subscripts, *operands)) < 4 * matrix.size


def test_einsum_promotes_before_it_sums(tensor):
    assert pl.einsum("i,j->j", tensor([100, 100], pl.int8), tensor([1.0])).tolist() == [200]
    assert pl.einsum("i,j->j", tensor([True, True]), tensor([1])).tolist() == [2]


@pytest.mark.parametrize(
    ("include_self", "by_x", "by_values"),
    [(True, [2, 6, 6], [2, 2, 0, 0]), (False, [0, 0, 6], [3, 3, 0, 6])],
)
def test_ties_in_scatter_reduce_share(include_self, by_x, by_values, tensor):
    for (reduce, sign), top in itertools.product([("max", 1), ("min", -1)], [5.0, np.inf]):
        x = tensor(sign * np.array([top, 0, 0]), grad=True)
        values = tensor(sign * np.array([top, top, 1, -np.inf]), grad=True)
        result = pl.scatter_reduce(x, tensor([0, 0, 0, 1]), values, 0, reduce, include_self)
        (6 * result).sum().backward()
        assert (x.grad.tolist(), values.grad.tolist()) == (by_x, by_values)


def test_scatter_reduce_keeps_nan(tensor):
    x, values = tensor([1, np.nan, 3]), tensor([np.nan, 9, 0])
    for reduce in ["sum", "mean", "prod", "min", "max"]:
        assert_equal(pl.scatter_reduce(x, tensor([0, 0, 1]), values, 0, reduce), [np.nan] * 2 + [3])


def test_zeros_in_scattered_products(tensor):
    x, indices = tensor([2.0, 3.0, 0.0]), tensor([0, 1, 0, 1, 1, 2])

    def gradient(values):
        return pl.vjp(lambda v: pl.scatter_reduce(x, indices, v, 0, "prod"), values)[1](x * 0 + 1)[
            0
        ]

    values = tensor([0.0, 0, 5, 0, 7, 4])
    assert gradient(values).tolist() == [10, 0, 0, 0, 0, 0]
    second = pl.jvp(gradient, [values], [tensor([0.0, 1, 0, 0, 0, 0])])[1]
    assert second.tolist() == [0, 0, 0, 21, 0, 0]


def test_narrow_types_accumulate_widely(device):
    slots = pl.zeros(200_000, dtype=pl.int8, device=device)
    assert_close(pl.bincount(slots, pl.full(slots.shape, 0.1, device=device)), [20_000])
    half = pl.zeros(1, dtype=pl.float16, device=device)
    assert pl.scatter_reduce(half, slots[:3000], 1, 0, "sum").tolist() == [3000]
    assert pl.scatter_reduce(slots[:1], slots[:9], 100, 0, "mean").tolist() == [90]


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("width", range(6))
def test_margins_narrower_and_wider_than_the_axis(mode, width, tensor):
    places = np.arange(24).reshape(2, 3, 4)
    widths = ((0, 0), (width, 1), (2, width))
    padded = np.pad(places, widths, mode)
    x = tensor(places.astype(np.float32))
    assert pl.pad(x, widths, mode).tolist() == padded.tolist()
    gradient = pl.grad(lambda at: pl.pad(at, widths, mode).sum())(x)
    assert gradient.flatten().tolist() == np.bincount(padded.ravel()).tolist()


@pytest.mark.parametrize(("shape", "window"), [((3000,), (5,)), ((50, 60), (3, 4))])
def test_gradients_of_many_overlapping_windows(shape, window, tensor, rng):
    places = np.lib.stride_tricks.sliding_window_view(
        np.arange(np.prod(shape)).reshape(shape), window
    )
    weights = rng.integers(0, 9, places.shape).astype(np.float32)
    x = tensor(np.zeros(shape, np.float32))
    gradient = pl.grad(lambda at: (pl.sliding_window(at, window) * tensor(weights)).sum())(x)
    assert gradient.flatten().tolist() == np.bincount(places.ravel(), weights.ravel()).tolist()
