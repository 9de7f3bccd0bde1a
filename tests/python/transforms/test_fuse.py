import gc
import queue
import weakref

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal, host


def chain(a, b):
    return pl.tanh(a * b + 1.5) * pl.exp(-a * a) + b


def allocations(device, work):
    before = pl.memory_stats(device).allocations
    work()
    return pl.memory_stats(device).allocations - before


def test_values_and_gradients_match_eager_without_temporaries(tensor, device, rng):
    a, b, seed = (tensor(x) for x in rng.normal(size=(3, 50, 67)))
    fused = pl.fuse(chain)
    for inputs in [(a, b), (a, b[0]), (a.T.copy().T, b[:, :1])]:
        (out, pullback), (expected, expected_pullback) = (
            pl.vjp(fused, *inputs),
            pl.vjp(chain, *inputs),
        )
        assert_equal(out, host(expected))
        for ours, theirs in zip(pullback(seed), expected_pullback(seed), strict=True):
            eps = pl.finfo(ours.dtype).eps
            assert_close(ours, host(theirs), 4096 * eps, 45 * eps)

    pullback = pl.vjp(fused, a, b)[1]
    assert allocations(device, lambda: fused(a, b)) == 1
    assert allocations(device, lambda: pullback(seed)) == 2


def test_functions_that_differ_a_little_have_their_own_results(tensor):
    values = np.arange(40_000).reshape(200, 200) % 100
    for constant in (2, 3):
        fused = pl.fuse(lambda x, constant=constant: x * constant)
        for dtype in (pl.float32, pl.int32):
            x = tensor(values, dtype)
            for key in (np.s_[:], np.s_[::-1], np.s_[:, ::2], np.s_[:, 1:]):
                assert_equal(fused(x[key]), values[key] * constant)


def test_other_arguments_and_shapes_are_part_of_the_signature(tensor):
    traces = []

    @pl.fuse
    def scaled(x, *, by):
        traces.append(by)
        return {"y": x * by / len(x), "n": len(x)}

    for _ in range(2):
        assert scaled(tensor([4]), by=2)["y"].tolist() == [8]
        assert scaled(tensor([4, 4]), by=2)["n"] == 2
        assert scaled(tensor([4]), by=2.0)["n"] == 1
    assert len(traces) == 3


def test_narrow_floats_round_once_and_integers_wrap_each_time(tensor):
    x = tensor([256], pl.bfloat16)
    assert pl.fuse(lambda x: x + 1 - x)(x).item() == 1
    assert pl.fuse(lambda x: (x.astype(pl.float32) + 1).astype(x.dtype) - x)(x).item() == 0
    assert pl.fuse(lambda x: (x + 100) // 2)(tensor([100], pl.int8)).item() == -28


@pytest.mark.parametrize("dtype", [pl.float32, pl.float64], ids=str)
@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y, z: pl.mul_add(x - y, z, y),
        lambda x, y, z: pl.mul_add(x - y, z, x),
        lambda x, y, z: pl.mul_add(d := x - y, d, y),
        lambda x, y, z: x / (pl.sqrt(y) + z),
        lambda x, y, z: (root := pl.sqrt(y)) / (root + z),
        lambda x, y, z: pl.exp(x - y) * z,
    ],
)
def test_steps_that_the_cpu_joins_round_as_they_do_alone(formula, dtype, rng):
    operands = [pl.asarray(rng.uniform(0.1, 9, 1203), dtype=dtype, device="cpu") for _ in range(3)]
    assert pl.fuse(formula)(*operands).tolist() == formula(*operands).tolist()


def test_captured_tensors_are_live_and_get_gradients(tensor):
    weights = tensor([[2.0, 3.0]])
    fused = pl.fuse(lambda x: x * pl.exp2(weights[0]))
    x = tensor([1.0, 1.0])
    assert fused(x).tolist() == [4, 8]
    weights += 1
    weights.requires_grad = True
    y = fused(x)
    y.sum().backward()
    assert y.tolist() == [8, 16]
    assert_close(weights.grad, np.log(2) * np.array([[8, 16]]))


def test_detach_and_no_grad_stop_gradients_inside(tensor):
    def f(x):
        with pl.no_grad():
            constant = x * 10
        return x * x.detach() + constant

    x = tensor(3.0, grad=True)
    with pl.no_grad():
        fused = pl.fuse(f)
        assert fused(x).item() == 39
    fused(x).backward()
    assert x.grad.item() == 3


def test_several_results_of_several_shapes(tensor):
    inner = pl.fuse(lambda x: x + 1)
    fused = pl.fuse(lambda a, b: (inner(a) * b, a, b > 1, pl.ones_like(b)))
    a = tensor([[1], [2]])
    results = fused(a, tensor([1, 2]))
    assert [x.tolist() for x in results] == [[[2, 4], [3, 6]], [[1], [2]], [False, True], [1, 1]]
    assert not results[1].shares_storage_with(a)


def test_a_long_function(tensor):
    def f(x):
        terms = [x * (i + 1.5) for i in range(60)]
        return sum(a * b for a, b in zip(terms, reversed(terms), strict=True))

    x = tensor(np.linspace(0, 1, 3000))
    assert_equal(pl.fuse(f)(x), host(f(x)))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x - x.sum(), "sum is not element-wise"),
        (lambda x: x @ x, "matmul is not element-wise"),
        (lambda x: x + x.T, "a view"),
        (lambda x: x * x[0, 0].item(), "cannot read a value while tracing"),
        (lambda x: x + pl.random.normal(device=x.device), "normal is not element-wise"),
        (lambda x: x.assign(0), "writes in place"),
    ],
)
def test_other_work_is_refused_and_leaves_no_trace(f, message, device):
    x = pl.ones((2, 2), device=device)
    with pytest.raises(ValueError, match=message):
        pl.fuse(f)(x)
    assert (x + x).tolist() == [[2, 2], [2, 2]]


def test_a_tensor_that_escapes_has_its_value_or_raises(tensor):
    appended, queued = [], queue.SimpleQueue()
    pl.fuse(lambda x: appended.append(x + 1) or queued.put(x + 2))(tensor([1]))
    assert appended[0].tolist() == [2]
    escaped = queued.get()
    assert "traced" in repr(escaped)
    with pytest.raises(ValueError, match="made while tracing"):
        escaped + 1


def test_the_nesting_of_results_may_depend_on_the_device(device):
    f = pl.fuse(lambda x: {str(x.device): x + 1})
    for name in ("cpu", device, "cpu"):
        assert list(f(pl.ones(1, device=name))) == [name]


def test_an_object_that_fuses_its_own_method_is_collected():
    class Model:
        def __init__(self):
            self.fused = pl.fuse(self.double)

        def double(self, x):
            return 2 * x

    model = Model()
    model.fused(pl.ones(1))
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("count", [2**19 + 200, 2**19 + 500])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_runs_of_several_widths(count, dtype, rng):
    """The CPU takes these half a tile at a time, and the last tile is short."""

    def results(a, b, c):
        return a * b + c, a < b, c * 3, c

    arrays = [*rng.integers(-99, 99, (2, count)).astype(dtype), np.arange(count, dtype=np.int32)]
    actual = pl.fuse(results)(*(pl.asarray(x) for x in arrays))
    for x, expected in zip(actual, results(*arrays), strict=True):
        assert_equal(x, expected)
