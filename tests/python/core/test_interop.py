import array
import copy
import gc
import math
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
import scipy.special

import plait as pl
from support import ALL, NARROW_FLOATS, assert_equal, numpy_dtype, processes


def test_lists_take_the_default_dtype_of_their_highest_kind():
    for values, dtype in [
        ([True], pl.bool),
        ([True, 2], pl.int64),
        ([1, 2.5], pl.float32),
        ([1, 2j], pl.complex64),
        ([], pl.float32),
    ]:
        x = pl.asarray(values)
        assert (x.dtype, x.tolist()) == (dtype, values)
    assert pl.asarray([[], []]).shape == (2, 0)
    assert pl.asarray([range(2), (np.int8(2), 3)]).tolist() == [[0, 1], [2, 3]]
    assert pl.asarray([np.ones(2), pl.zeros(2)]).tolist() == [[1, 1], [0, 0]]
    assert pl.asarray(array.array("h", [1, 2])).dtype == pl.int16


def test_what_is_no_tensor_is_refused():
    cycle = []
    cycle.append(cycle)
    for value, error, message in [
        ([[1], [1, 2]], ValueError, "ragged"),
        ([1, [2]], ValueError, "ragged"),
        (cycle, ValueError, "nested"),
        (["a"], TypeError, "str"),
        (None, TypeError, "NoneType"),
        (np.array([object()]), TypeError, "object"),
        (np.ma.masked_array([1], [True]), TypeError, "mask"),
    ]:
        with pytest.raises(error, match=message):
            pl.asarray(value)


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_numpy_shares_memory_both_ways(dtype):
    source = np.arange(12).reshape(3, 4).astype(numpy_dtype(dtype))[::-1, 1::2]
    x = pl.asarray(source, copy=False)
    back = np.asarray(x)
    assert (x.dtype, back.dtype, back.strides) == (dtype, source.dtype, source.strides)
    assert np.shares_memory(back, source)
    assert_equal(x, source)
    assert not np.shares_memory(np.array(x), source)
    assert not np.shares_memory(np.asarray(pl.asarray(source, copy=True)), source)
    if dtype not in NARROW_FLOATS:
        assert np.shares_memory(np.from_dlpack(pl.from_dlpack(source)[::-1]), source)


def test_awkward_arrays_are_copied():
    frozen = np.arange(3.0)
    frozen.flags.writeable = False
    packed = np.array([(0, 0.0), (0, 1.0), (0, 2.0)], "u1,f8")["f1"]
    for source in (frozen, packed, np.arange(3.0).astype(">f4")):
        x = pl.asarray(source)
        x += 1
        assert (x.tolist(), source.tolist()) == ([1, 2, 3], [0, 1, 2])
        with pytest.raises(ValueError, match="copy"):
            pl.asarray(source, copy=False)
    pl.from_dlpack(frozen)[...] = 9
    assert frozen.tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="read-only"):
        pl.from_dlpack(frozen, copy=False)


def test_numpy_operands_keep_the_gradient():
    x = pl.ones(2)
    x.requires_grad = True
    (np.array([2, 3]) * x).sum().backward()
    assert x.grad.tolist() == [2, 3]


@pytest.mark.parametrize(
    "convert", [np.asarray, np.sin, scipy.special.expit, np.from_dlpack, lambda x: np.array([x, x])]
)
def test_numpy_does_not_drop_a_gradient(convert):
    x = pl.ones(2)
    with pytest.raises((TypeError, BufferError), match="detach"):
        pl.grad(lambda t: (t * convert(t)).sum())(x)
    x.requires_grad = True
    with pytest.raises((TypeError, BufferError), match="detach"):
        convert(x)
    with pl.no_grad():
        np.testing.assert_array_equal(convert(x), convert(x.detach()))


@pytest.mark.parametrize("convert", [float, complex, math.sin, pickle.dumps])
def test_a_transform_refuses_numbers_that_would_count_as_constants(convert, tensor):
    x = tensor(1.0, grad=True)
    for transform in (pl.grad, pl.hessian, lambda f: lambda t: pl.jvp(f, t, t)):
        with pytest.raises(TypeError, match="detach"):
            transform(lambda t: t * convert(t))(x)
    assert convert(x * 2)


def test_a_loss_can_be_logged(tensor):
    log = []

    def loss(x):
        log.extend([x.item(), x.tolist(), float(x.detach()), float(f"{x:.1f}"), int(x)])
        return x * x

    assert (pl.grad(loss)(tensor(2.0)).item(), log) == (4, [2] * 5)


@pytest.mark.parametrize(
    "same", [lambda x: pl.asarray([x, 0 * x]).sum(), copy.copy, copy.deepcopy, pl.from_dlpack]
)
def test_lists_and_copies_keep_the_gradient(same, tensor):
    assert pl.grad(lambda x: same(x) * x)(tensor(3.0)).item() == 6


def test_a_copy_of_a_leaf_is_a_leaf_of_its_own(tensor):
    x = tensor(3.0, grad=True)
    y = copy.deepcopy(x)
    (y * y).backward()
    assert (x.grad, y.grad.item(), y.shares_storage_with(x)) == (None, 6, False)


def test_dlpack_never_lends_negative_strides():
    x = pl.flip(pl.arange(3))
    lent = np.from_dlpack(x)
    assert (lent.tolist(), lent.strides) == ([2, 1, 0], (8,))
    with pytest.raises(BufferError, match="negative"):
        np.from_dlpack(x, copy=False)
    assert min(np.from_dlpack(pl.flip(pl.ones((1, 3)), axis=0), copy=False).strides) > 0


@pytest.mark.dlpack
def test_pytorch_takes_a_flipped_tensor(torch, tensor):
    assert torch.from_dlpack(pl.flip(tensor([1, 2, 3]))).tolist() == [3, 2, 1]


class Foreign:
    def __init__(self, inner):
        self.__dlpack__, self.__dlpack_device__ = inner.__dlpack__, inner.__dlpack_device__


@pytest.mark.parametrize("load", [pl.from_dlpack, np.from_dlpack])
@pytest.mark.parametrize("wrap", [Foreign, lambda x: x])
def test_dlpack_copies_to_the_cpu_from_any_device(load, wrap, tensor):
    x = tensor([1, 2])
    copied = load(wrap(x), device="cpu", copy=True)
    x += 1
    assert copied.tolist() == [1, 2]


def test_dlpack_cannot_share_webgpus_memory(webgpu):
    with pytest.raises(BufferError, match="cpu"):
        np.from_dlpack(pl.ones(1, device=webgpu))


@pytest.mark.parametrize(("rows", "first"), [(iter, 0), (reversed, 10**5 - 1)])
def test_rows_are_made_one_at_a_time(rows, first, device):
    x = pl.arange(10**5, device=device)
    tracemalloc.start()
    row = next(rows(x))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (row.item(), peak < 10**4) == (first, True)
    assert [row.item() for row in rows(x[:3])] == list(rows(range(3)))
    with pytest.raises(TypeError, match="no axes"):
        rows(x[0])


def test_in_looks_for_whole_rows(tensor):
    x = tensor([[1, 2], [3, 4]])
    assert ([3, 4] in x, x[0] in x, x in x, 4 in x) == (True,) * 4
    assert ([1, 4] in x, tensor([2, 2]) in x) == (False, False)
    with pytest.raises(ValueError, match="last axes"):
        _ = [1] in x


class OldProducer:
    """Knows only the DLPack of before version 1."""

    def __init__(self, inner):
        self.inner = inner
        self.__dlpack_device__ = inner.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__(stream=stream)


@pytest.mark.parametrize(
    "adopt", [pl.asarray, pl.from_dlpack, lambda a: pl.from_dlpack(OldProducer(a))]
)
def test_borrowed_memory_lives_as_long_as_its_last_view(adopt):
    source = np.arange(4.0)
    reference = weakref.ref(source)
    view = adopt(source)[2:]
    del source
    assert reference() is not None
    assert view.tolist() == [2, 3]
    del view
    assert reference() is None


@pytest.mark.dlpack
def test_lent_memory_is_returned(device):
    gc.collect()
    before = pl.memory_stats(device).live_allocations
    x = pl.ones(3, device=device)
    loans = [x.__dlpack__(), x.__dlpack__(max_version=(1, 0)), pl.from_dlpack(OldProducer(x))]
    del x
    assert loans[2].tolist() == [1, 1, 1]
    del loans
    assert pl.memory_stats(device).live_allocations == before


def test_numpy_reads_a_gpu_tensor_only_when_asked_to_copy(cuda):
    x = pl.ones(2, device=cuda)
    with pytest.raises(TypeError, match="to_device"):
        np.asarray(x)
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 1]


@pytest.mark.parametrize("dtype", ALL, ids=str)
@pytest.mark.dlpack
def test_pytorch_shares_memory_both_ways(dtype, torch, tensor):
    x = tensor([[0, 0], [0, 0]], dtype)
    theirs = torch.from_dlpack(x.T)
    assert theirs.dtype == getattr(torch, dtype.name)
    pl.from_dlpack(theirs)[0, 1] = 1
    assert x.tolist() == [[0, 0], [1, 0]]


def test_dlpack_orders_streams(torch, cuda):
    ours, theirs = pl.Stream(cuda), torch.cuda.Stream()
    with ours, torch.cuda.stream(theirs):
        x = pl.zeros(2**26, device=cuda)
        for _ in range(2):  # The second time, no compilation hides a race.
            x[...] = 0
            for _ in range(50):
                x += 1
            y = torch.from_dlpack(x) + 1
            for _ in range(50):
                y += 1
            assert pl.from_dlpack(y).min().item() == 101


def test_importing_needs_no_other_package():
    code = "import sys, plait; plait.asarray([1]) + 1; assert 'numpy' not in sys.modules"
    assert processes.python("-c", code).returncode == 0


def test_a_tensor_whose_gradient_would_be_lost_is_no_number():
    x, slope = pl.asarray([-2.0]), pl.asarray(0.5, requires_grad=True)
    for call in (pl.nn.leaky_relu, pl.nn.dropout):
        with pytest.raises(TypeError):
            call(x, slope)
    assert pl.nn.leaky_relu(x, slope.detach()).item() == -1
