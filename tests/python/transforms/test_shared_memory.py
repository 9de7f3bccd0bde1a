"""A gradient is never computed from memory that another library has changed."""

import numpy as np
import pytest

import plait as pl
from support import assert_equal, gradient, numpy_dtype
from support.memory import peak_bytes

each_way = pytest.mark.parametrize(
    "wrap",
    [lambda f: f, pl.compile, pl.checkpoint, lambda f: pl.checkpoint(pl.compile(f))],
    ids=["eager", "compiled", "checkpoint", "compiled in a checkpoint"],
)


def weight(size=3):
    w = pl.ones(size)
    w.requires_grad = True
    return w


def refused():
    return pytest.raises(ValueError, match=r"another library has changed.*copy=True")


@each_way
@pytest.mark.parametrize("borrow", [pl.asarray, pl.from_dlpack])
@pytest.mark.parametrize("is_captured", [False, True])
def test_borrowed_memory_that_changes_is_refused(is_captured, borrow, wrap):
    batch, w = np.ones(3, np.float32), weight()
    x = borrow(batch)
    f = wrap(lambda w, given: (w * (x if is_captured else given)).sum())
    given = pl.ones(3) if is_captured else x
    f(w, given).backward()
    batch[:] = 2
    f(w, given).backward()
    assert_equal(w.grad, [3, 3, 3])
    loss = f(w, given)
    batch[:] = 7
    with refused():
        loss.backward()


@each_way
@pytest.mark.parametrize("is_early", [False, True])
def test_so_is_exported_memory(is_early, wrap):
    x, w = pl.ones(3), weight()
    early = np.asarray(x) if is_early else None
    first, second = (wrap(lambda w, x: (w * x).sum())(w, x) for _ in range(2))
    array = early if is_early else np.from_dlpack(x)
    first.backward()
    assert_equal(w.grad, [1, 1, 1])
    array[1] = 7
    del array, early
    with refused():
        second.backward()


@pytest.mark.parametrize(
    "dtype", [pl.bool, pl.int16, pl.float32, pl.float64, pl.complex64, pl.complex128], ids=str
)
def test_only_the_saved_elements_matter_and_their_order_does(dtype):
    data = (np.arange(4000).reshape(40, 100) % 3).astype(numpy_dtype(dtype))
    w, x = weight(1), pl.asarray(data)[30:2:-2, 1:].T
    first, second = (pl.real(w * x).sum() for _ in range(2))
    data[0] = data[5] = data[:, 0] = 1
    first.backward()
    data[6, [3, 4]] = data[6, [4, 3]]
    with refused():
        second.backward()


@each_way
@pytest.mark.parametrize("position", [0, 3])
def test_each_view_of_an_argument_is_watched(position, wrap):
    batch, w = np.arange(6, dtype=np.float32), weight(2)
    f = wrap(lambda w, x: (w * x[:2]).sum() + (w * w * x[2:]).sum())
    f(w, pl.asarray(batch)[2:]).backward()
    assert_equal(w.grad, [10, 13])
    loss = f(w, pl.asarray(batch)[:4])
    batch[position] = 7
    with refused():
        loss.backward()


def test_borrowed_indices_are_watched_too():
    ids, w = np.array([0, 1]), weight()
    loss = w[pl.asarray(ids)].sum()
    ids[0] = 2
    with refused():
        loss.backward()


def test_a_borrowed_weight_is_not_copied():
    w, x = pl.asarray(np.ones((512, 512), np.float32)), pl.ones(512)
    assert peak_bytes("cpu", lambda: gradient(lambda x: w @ (w @ x), x)) < w.nbytes / 2


def test_memory_that_pytorch_changes_on_a_gpu_is_refused(cuda, torch):
    theirs = torch.ones(3, device="cuda")
    w = pl.ones(3, device=cuda)
    w.requires_grad = True
    loss = (w * pl.from_dlpack(theirs)).sum()
    theirs.fill_(7)
    loss.backward()
    with refused():
        pl.synchronize(cuda)
