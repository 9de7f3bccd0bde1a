"""What people write who come from NumPy, PyTorch and JAX."""

import copy
import inspect
import operator
import pickle

import numpy as np
import pytest

import plait as pl
from plait._other_names import OWN_NAMES
from support import assert_close, assert_equal, host


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        ("float16", pl.float16),
        (np.float32, pl.float32),
        (np.dtype("i2"), pl.int16),
        (np.longlong, pl.int64),
        (np.bool_, pl.bool),
        (float, pl.float64),
        (int, pl.int64),
        (bool, pl.bool),
    ],
)
def test_a_dtype_may_be_a_name_or_another_librarys(given, dtype):
    x = pl.ones(2)
    made = [pl.zeros(1, dtype=given), x.astype(given), pl.eye(1, dtype=given)]
    made += [pl.asarray(source, dtype=given) for source in (x, [1], np.ones(1))]
    assert all(y.dtype is dtype for y in made)
    assert pl.DType(given) == dtype == given
    assert pl.result_type(given, True) == dtype
    assert pl.can_cast(given, given)
    assert pl.isdtype(given, dtype)
    assert np.ones(1, dtype=dtype).dtype.name == dtype.name


def test_what_is_no_dtype_is_refused():
    for make in (lambda: pl.zeros(1, dtype="flaot32"), lambda: pl.ones(1).astype("flaot32")):
        with pytest.raises(TypeError, match='no dtype is named "flaot32"'):
            make()
    with pytest.raises(TypeError, match='no dtype is named "object"'):
        pl.zeros(1, dtype=np.object_)
    with pytest.raises(TypeError):
        pl.zeros(1, dtype=3)
    assert all(pl.float32 != other for other in (None, "flaot32", np.float64, np.floating, 3))
    assert {pl.int8: 1}["int8"] == 1


def test_pytorchs_dtypes(torch):
    assert pl.ones(1, dtype=torch.bfloat16).dtype == pl.bfloat16


def test_requires_grad_at_creation(device):
    source = pl.ones(2, device=device)
    options = {"device": device, "requires_grad": True}
    for x in (
        pl.zeros(2, **options),
        pl.full_like(source, 2, **options),
        pl.arange(2.0, **options),
        pl.linspace(0, 1, 2, **options),
        pl.eye(1, 2, **options),
        pl.random.normal(shape=2, **options),
        pl.asarray([1.0, 2.0], **options),
        pl.asarray(source, **options),
    ):
        (3 * x).sum().backward()
        assert x.grad.flatten().tolist() == [3, 3]
    assert not source.requires_grad
    with pytest.raises(TypeError, match="int64"):
        pl.arange(2, requires_grad=True)


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "std", "var", "max", "min", "all", "any"])
def test_numpys_reductions_give_tensors(name, tensor):
    values, reduce = np.float32([[1, 0, 4], [2, 3, 7]]), getattr(np, name)
    for options in ({}, {"axis": 1, "keepdims": True}):
        assert_close(reduce(tensor(values), **options), reduce(values, **options))
    with pytest.raises(TypeError):
        reduce(tensor(values), out=np.zeros(()))


def test_numpys_reductions_keep_their_options_and_the_gradient(tensor):
    x = tensor([1.0, 2.0, 6.0], grad=True)
    assert np.var(x, ddof=1).item() == pytest.approx(7)
    assert np.mean(x, dtype=np.float16).dtype == pl.float16
    np.sum(x * x).backward()
    assert x.grad.tolist() == [2, 4, 12]
    with pytest.raises(ValueError, match="either correction or ddof"):
        x.std(ddof=1, correction=1)


def test_functions_take_arrays_and_numbers():
    x, array = pl.ones((2, 2), requires_grad=True), np.float32([[1, 2], [3, 4]])
    pl.maximum(pl.matmul(x, array), array).sum().backward()
    assert x.grad.tolist() == [[3, 7], [3, 7]]
    assert pl.concat([x, array]).shape == (4, 2)
    assert pl.sqrt(4.0).item() == 2
    assert pl.ones((1, 2, 3)).transpose(2, 0, 1).shape == (3, 1, 2)


def test_a_tensor_without_axes_serves_as_a_number(tensor):
    n, t = tensor(2), tensor(0.5)
    assert pl.arange(n).tolist() == [0, 1]
    assert pl.linspace(t, 1, n).tolist() == [0.5, 1]
    assert pl.pad(pl.ones(1), n, constant_values=t).tolist() == [0.5, 0.5, 1, 0.5, 0.5]
    assert pl.tensordot(pl.eye(n), pl.eye(n), n).item() == 2
    assert pl.histogram(pl.arange(4), n).hist.tolist() == [2, 2]
    assert pl.zeros((n, n)).sum(n - 1).shape == (2,)
    assert (round(t * 5.5), round(t / 3, 2)) == (3, 0.17)
    with pytest.raises(TypeError):
        pl.linspace(tensor(0.5, grad=True), 1, 2)


def test_a_tensor_as_the_fill_value_keeps_its_gradient(tensor):
    t = tensor(0.5, grad=True)
    pl.compile(lambda y: pl.full(3, y) + pl.full_like(tensor([1.0]), y))(t).sum().backward()
    assert t.grad.item() == 6
    assert pl.full_like(tensor([1]), t * 5).tolist() == [2]


def test_einops(tensor):
    einops = pytest.importorskip("einops", reason="einops is among the peers")
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    for use in (
        lambda x: einops.rearrange(x, "b c (h w) -> h (w b) c", h=2),
        lambda x: einops.rearrange([x, x], "n b c w -> b (n c) w"),
        lambda x: einops.repeat(x, "b c w -> b (c 2) n w", n=3),
        lambda x: einops.reduce(x, "b c (w 2) -> c w", "mean"),
        lambda x: einops.einsum(x, x, "b i w, b j w -> i j"),
        lambda x: einops.unpack(einops.pack([x, x], "b *")[0], [(5,), (-1,)], "b *")[1],
    ):
        assert_close(use(tensor(values)), use(values))
        assert_close(pl.compile(use)(tensor(values)), use(values))


def pickled(x):
    return pickle.loads(pickle.dumps(x))


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
@pytest.mark.parametrize("engine", ["philox", "threefry", "pcg64", "xoshiro256"])
def test_a_copy_of_a_generator_goes_on_by_itself(duplicate, engine):
    generator = pl.random.Generator(7, engine)
    generator.bits(3)
    other = duplicate(generator)
    assert generator.bits(5).tolist() == other.bits(5).tolist()


@pytest.mark.parametrize("format", ["coo", "csr", "csc", "2:4"])
def test_sparse_matrices_pickle(format, tensor):
    dense = tensor([[0.0, 1.0, 0.0, 2.0], [3.0, 0.0, 0.0, 0.0]])
    a = pl.sparse.prune_2_4(dense) if format == "2:4" else pl.sparse.from_dense(dense, format)
    assert repr(pickled(a)) == repr(a)
    assert_equal(pickled(a).to_dense(), host(dense))


@pl.compile
def doubled(x):
    return 2 * x


def test_functions_and_factors_pickle():
    for function in (pl.exp, pl.nn.relu, pl.sparse.csr, pl.linalg.det, doubled):
        assert pickled(function) is function
    assert pickled(pl.compile(pl.negative))(pl.ones(1)).item() == -1
    train = pl.decompose.tensor_train(pl.ones((2, 2, 2)))
    assert_equal(pickled(train).to_tensor(), host(train.to_tensor()))


def test_every_public_class_has_a_readable_repr():
    modules = [pl, pl.sparse.linalg, *(m for m in vars(pl).values() if inspect.ismodule(m))]
    assert [
        name
        for module in modules
        for name, kind in vars(module).items()
        if inspect.isclass(kind) and kind.__repr__ is object.__repr__
        if name[0] != "_" and "._" not in module.__name__ and kind.__module__.startswith("plait")
        if ".optim" not in kind.__module__
    ] == []

    numbers = pl.BlockNumbers([pl.BitField(0, 4)], "table")
    layout = pl.BlockLayout(numbers, numbers, minimum_rule="added", table=[1.5])
    assert repr(pickled(layout)) == repr(layout)
    identity = pl.sparse.from_diagonal(pl.ones(2))
    for value, text in [
        (pl.iinfo("int8"), "IntegerInfo(dtype=plait.int8, bits=8, min=-128, max=127)"),
        (pl.finfo(np.float16), "max=65504.0"),
        (pl.memory_stats(), "MemoryStats(live_bytes="),
        (pl.device_info(), "DeviceInfo(name="),
        (pl.Stream("cpu"), "Stream(device='cpu'"),
        (pl.random.Generator(0), "Generator(engine='philox')"),
        (pl.decompose.TensorTrain([pl.ones((1, 2, 1))]), "cores=[<float32 [1, 2, 1] on cpu>]"),
        (pl.sparse.linalg.splu(identity), "SparseLU(shape=(2, 2), nnz="),
        (layout, "fields=[BitField(byte=0, bits=4, run=1"),
        (doubled, "compile(doubled)"),
        (pl.no_grad(), "no_grad()"),
    ]:
        assert text in repr(value)


def test_another_librarys_name_points_to_plaits():
    for other, own in OWN_NAMES.items():
        assert callable(operator.attrgetter(own)(pl))
        with pytest.raises(AttributeError, match=f"'{other}'; use plait.{own}$"):
            getattr(pl, other)
