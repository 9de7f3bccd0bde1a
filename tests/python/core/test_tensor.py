"""Views, writes, errors and printing."""

import copy
import operator
import pickle

import numpy as np
import pytest

import plait as pl
from support import ALL, assert_equal


def test_attributes(device):
    x = pl.empty((2, 3, 4), dtype=pl.int16, device=device)[1:, ::-1, 1]
    assert (x.shape, x.strides, x.offset) == ((1, 3), (12, -4), 21)
    assert (x.ndim, x.size, x.nbytes, len(x), x.is_contiguous) == (2, 3, 6, 1, False)
    assert x.dtype is pl.int16
    assert x.device == device
    like = pl.empty_like(x, dtype=pl.bool)
    assert (like.shape, like.dtype, like.device, like.is_contiguous) == (
        (1, 3),
        pl.bool,
        x.device,
        True,
    )
    assert pl.broadcast_shapes((2, 1), (3,), ()) == (2, 3)


def test_offsets_and_negative_strides(device):
    a = pl.arange(12, device=device).reshape(4, 3)
    assert a[::-1][1:][::-1, ::-2].tolist() == [[2, 0], [5, 3], [8, 6]]
    assert a[2:, 1:].sum(axis=1).tolist() == [15, 21]
    assert a[-(2**70) : 2**70 : 2**70].tolist() == [[0, 1, 2]]


def test_views_share_storage(device):
    x = pl.zeros((4, 6), device=device)
    views = [
        x[1],
        x.T,
        x.reshape(3, 8),
        x[:, ::2].reshape(2, 6),
        pl.flip(x),
        pl.broadcast_to(x, (2, 4, 6)),
        x.detach(),
    ]
    assert all(view.shares_storage_with(x) for view in views)
    assert not any(
        y.shares_storage_with(x) for y in [x.copy(), x.T.reshape(-1), x[[0]], +x, x.astype(x.dtype)]
    )
    with pytest.raises(ValueError, match="without a copy"):
        x.T.reshape(-1, copy=False)


def test_reshape_is_a_view_whenever_numpy_has_one(rng):
    shapes = [(24,), (2, 12), (4, 6), (2, 3, 4), (6, 1, 4), (3, 2, 2, 2), (1, 24, 1), (8, 3)]
    for _ in range(300):
        shape, target = (shapes[i] for i in rng.integers(len(shapes), size=2))
        steps = rng.choice([1, 1, 2, -1], len(shape))
        base = np.arange(24 * np.abs(steps).prod()).reshape(shape * np.abs(steps))
        view = base[tuple(slice(None, None, step) for step in steps)].transpose(
            rng.permutation(len(shape))
        )
        x = pl.asarray(view)
        assert_equal(x.reshape(target), view.reshape(target))
        assert x.reshape(target).shares_storage_with(x) == np.shares_memory(
            view.reshape(target), base
        )


def test_overlapping_writes_read_first(tensor):
    x = tensor([1, 10, 100, 1000])
    x[1:] += x[:-1]
    assert x.tolist() == [1, 11, 110, 1100]
    x[:] = x[::-1]
    assert x.tolist() == [1100, 110, 11, 1]
    x -= x[2]
    assert x.tolist() == [1089, 99, 0, -10]

    order = tensor([2, 0, 3, 1])
    order[order] = order
    assert order.tolist() == [0, 1, 2, 3]

    values = np.arange(300 * 300).reshape(300, 300)
    square = tensor(values)
    square += square.T
    assert_equal(square, values + values.T)


def test_two_tensors_over_one_array_overlap_too():
    array = np.arange(5000.0)
    expected = array[1:] + array[:-1]
    later = pl.asarray(array[1:])
    later += pl.asarray(array[:-1])
    np.testing.assert_array_equal(array[1:], expected)


OPERATORS = ["add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name, tensor):
    values = np.array([5, 2, 9])
    plain, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    x = tensor(values)
    assert_equal(plain(x, 3), plain(values, 3))
    assert_equal(plain(3, x), plain(3, values))
    assert in_place(x, tensor(3)) is x
    assert_equal(x, plain(values, 3))


def test_comparisons_and_conversions(tensor):
    x = tensor([1, 2, 3])
    for relation in (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge):
        assert_equal(relation(x, 2), relation(np.array([1, 2, 3]), 2))
    assert (int(tensor(2.9)), float(x[0]), complex(x[1]), bool(x[2]), "abc"[x[0]]) == (
        2,
        1.0,
        2 + 0j,
        True,
        "b",
    )
    assert f"{tensor(2.5):.2f}" == "2.50"
    assert [row.item() for row in x] == [1, 2, 3]
    assert operator.eq(x, None) is False
    assert {x: 1}[x] == 1


def test_in_place_operators_keep_the_dtype(tensor):
    x = tensor([1, 2], pl.float16)
    x /= tensor([2, 4], pl.float64)
    assert (x.dtype, x.tolist()) == (pl.float16, [0.5, 0.5])
    integers = tensor([1])
    with pytest.raises(TypeError, match="cannot store a float32 result in a int64"):
        integers += 0.5


def test_assignment_takes_lists_and_casts(tensor):
    x = tensor([[0, 0], [0, 0]], pl.float64)
    x[0] = [0.1, 2]
    x[1] = tensor([3, 4])
    assert x.tolist() == [[0.1, 2], [3, 4]]


BAD_CALLS = [
    (lambda x: x + x.T, ValueError, r"add: the shapes \[2, 3\] and \[3, 2\] do not broadcast"),
    (lambda x: x @ x, ValueError, r"matmul: inner sizes differ: x is \[2, 3\] and y is \[2, 3\]"),
    (lambda x: x.reshape(4, -1), ValueError, r"cannot turn the shape \[2, 3\] into \[4, -1\]"),
    (lambda x: x.reshape(-1, -1), ValueError, "negative size"),
    (lambda x: x[:0].max(), ValueError, "max: an axis to reduce is empty"),
    (lambda x: x[:0].argmin(axis=0), ValueError, "argmin: an axis to reduce is empty"),
    (lambda x: x.sum(axis=2), IndexError, "sum: axis 2 is out of range for 2 axes"),
    (lambda x: x.sum(axis=(1, -1)), ValueError, "named twice"),
    (lambda x: x[2], IndexError, "index 2 is out of range for an axis of size 2"),
    (lambda x: x[0, 0, 0], IndexError, "too many"),
    (lambda x: x[..., ...], IndexError, "one ellipsis"),
    (lambda x: x[0.5], IndexError, "0.5 is not an integer"),
    (lambda x: x[x], IndexError, "not float32"),
    (lambda x: x[[0, 1], [0, 1, 2]], IndexError, "do not broadcast"),
    (lambda x: x[:0][[0]], IndexError, "empty"),
    (lambda x: x[::0], ValueError, "step cannot be 0"),
    (lambda x: x[(None,) * 15], ValueError, "17 axes"),
    (lambda x: x.item(), ValueError, "one element"),
    (bool, ValueError, "one element"),
    (lambda x: x & x, TypeError, "bitwise_and: not defined for float32"),
    (lambda x: x.assign(1j), TypeError, "imaginary"),
    (lambda x: x[0].assign(x), ValueError, r"\[2, 3\] do not broadcast to \[3\]"),
    (lambda x: pl.broadcast_to(x[0], (2, 3)).assign(0), ValueError, "repeats elements"),
    (lambda x: pl.broadcast_to(x[0], (2, 3)).__setitem__([0], 1), ValueError, "repeats elements"),
    (lambda x: pl.concat([x, x.T]), ValueError, "differ outside axis 0"),
    (lambda x: pl.stack([]), ValueError, "at least one"),
    (lambda x: pl.split(x, 2, axis=1), ValueError, "does not divide"),
    (lambda x: x.narrow(1, 2, 2), IndexError, "do not fit"),
    (lambda x: pl.zeros((2**40, 2**40), device=x.device), ValueError, "too large"),
    (lambda x: pl.zeros(-1, device=x.device), ValueError, "negative size"),
    (lambda x: pl.arange(0, 1, 0, device=x.device), ValueError, "step"),
    (lambda x: pl.arange(300, dtype=pl.uint8, device=x.device), ValueError, "299 does not fit"),
    (lambda x: x.to_device("tpu"), ValueError, 'unknown device "tpu"'),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS, ids=[bad[2] for bad in BAD_CALLS])
def test_bad_input_is_named(call, error, message, device):
    with pytest.raises(error, match=message):
        call(pl.zeros((2, 3), device=device))


@pytest.mark.parametrize("index", [3, -4, 2**40, -(2**63)])
def test_an_index_out_of_range_leaves_the_device_usable(index, tensor):
    buffer = tensor(list(range(9)))
    x = buffer[3:6]
    message = f"index {index} is out of range for an axis of size 3"
    with pytest.raises(IndexError, match=f"take: {message}"):
        pl.take(x, tensor([0, index])).tolist()

    def write():
        x[tensor([index])] = -1
        pl.synchronize(x.device)

    with pytest.raises(IndexError, match=message):
        write()
    assert buffer.tolist() == list(range(9))


def test_a_huge_unsigned_index_does_not_wrap(tensor):
    with pytest.raises(IndexError):
        tensor([1, 2])[tensor([2**64 - 1], pl.uint64)].tolist()


def test_empty_products_and_nan_extremes(tensor, device):
    assert (pl.ones((2, 0), device=device) @ pl.ones((0, 3), device=device)).tolist() == [
        [0] * 3
    ] * 2
    for padding in (0, 100_000):
        x = tensor([2.0] * padding + [2, 9, np.nan, -4, np.nan])
        assert np.isnan([x.max().item(), x.min().item()]).all()
        assert x.argmin().item() == x.argmax().item() == padding + 2


def test_printing(tensor, device):
    suffix = "" if device == "cpu" else f", device={device}"

    def printed(x):
        return repr(x).replace(suffix, "")

    assert (
        printed(tensor([[1, -20], [3, 4]]))
        == "Tensor([[  1, -20],\n        [  3,   4]], dtype=int64)"
    )
    assert (
        printed(tensor([0.1, 2, np.nan], grad=True))
        == "Tensor([0.1, 2.0, nan], dtype=float32, requires_grad=True)"
    )
    assert printed(tensor([1e-9, 1], pl.float64)) == "Tensor([1.e-09, 1.e+00], dtype=float64)"
    assert printed(tensor(1 - 2j)) == "Tensor(1.-2.j, dtype=complex64)"
    assert printed(tensor([True, False])) == "Tensor([ True, False], dtype=bool)"
    assert printed(pl.zeros((0, 2), device=device)) == "Tensor([], shape=[0, 2], dtype=float32)"
    assert (
        printed(pl.arange(2000, device=device))
        == "Tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=[2000], dtype=int64)"
    )
    assert max(map(len, printed(pl.arange(500, device=device)).splitlines()[:-1])) <= 80


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_pickling(dtype, tensor):
    x = tensor([[1, 0, 1], [0, 0, 1]], dtype).T
    for restored in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert (restored.dtype, restored.device, restored.tolist()) == (dtype, x.device, x.tolist())
        assert not restored.shares_storage_with(x)
    assert pickle.loads(pickle.dumps((dtype, x.device))) == (dtype, x.device)
