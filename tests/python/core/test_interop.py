import array
import gc
import weakref

import numpy as np
import pytest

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
        assert np.shares_memory(np.from_dlpack(pl.from_dlpack(source)), source)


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
