"""What makes `compile` trace again, what that costs, and how it says so."""

import copy
import dataclasses
import json
import math
import warnings

import numpy as np
import pytest
from test_compile import chain, counting

import plait as pl
from support import assert_close, assert_equal, host

FLOATS = (0.1, 2.5, -0.75)


def written(x, s):
    y = x.copy()
    y[0] = s
    y *= s
    return y


def step(x, dt):
    k = -x * (dt / 2)
    return x + (1 - dt**2) * k / (3 * abs(-dt)) if dt else x


MEETINGS = {
    "operators": lambda x, s: (s * x - s) / (x * x + s * s) + (x > s),
    "functions": lambda x, s: pl.where(x > 1, pl.maximum(x, s), s) + pl.clip(x, max=s),
    "creation": lambda x, s: pl.full_like(x, s) + pl.asarray(s, device=x.device),
    "writes": written,
    "arithmetic": step,
    "rows": lambda x, s: pl.nn.softmax(x * s) + (x * s).max(),
    "nested": lambda x, s: pl.compile(lambda y, t: y * t)(x, s),
    "gradient": lambda x, s: pl.grad(lambda y: (y * y * s).sum())(x),
}


@pytest.mark.parametrize("dtype", [pl.float32, pl.bfloat16])
@pytest.mark.parametrize("name", MEETINGS)
def test_a_float_that_only_meets_tensors_is_traced_once(name, dtype, tensor):
    f, x = counting(MEETINGS[name]), tensor([1.0, -2.0, 3.0], dtype)
    for s in FLOATS:
        result, expected = f(x, s), MEETINGS[name](x, s)
        assert result.dtype == expected.dtype
        assert_equal(result.astype(pl.float32), host(expected.astype(pl.float32)))
    assert f.traces == 1


@pytest.mark.parametrize("dtype", [pl.int8, pl.bool, pl.complex64, pl.float16])
def test_a_float_is_cast_as_in_an_eager_call(dtype, device):
    def both(x, s):
        return pl.full_like(x, s), x * s

    f, x = counting(both), pl.ones(2, dtype=dtype, device=device)
    for s in (300.5, 0.0, -1.0001):
        for result, expected in zip(f(x, s), both(x, s), strict=True):
            assert (result.dtype, result.tolist()) == (expected.dtype, expected.tolist())
    assert f.traces == 1


def test_floats_vary_inside_containers_and_as_numpy_scalars(tensor):
    @dataclasses.dataclass(frozen=True)
    class Rates:
        up: float
        down: float

    f = counting(lambda rates, x, *, more: x * rates.up - rates.down * more["scale"])
    for s in np.linspace(1, 4, 4):
        assert f(Rates(s, 0.5), tensor(2.0), more={"scale": 2 * float(s)}).item() == s
    assert f.traces == 1


def test_a_backward_pass_has_the_float_of_its_own_call(tensor):
    f, x = counting(lambda x, s: chain(x * s).sum()), tensor([1.0], grad=True)
    for y, s in [(f(x, s), s) for s in (2.0, 3.0, 4.0, 5.0)]:
        x.grad = None
        y.backward()
        assert x.grad.item() == s
    assert f.traces == 1


def test_a_comparison_is_traced_once_for_each_outcome(tensor):
    f = counting(lambda x, s: x * max(s, 1.0))
    for s in (2.0, 0.5, 3.0, 0.25, math.inf):
        assert f(tensor(2.0), s).item() == 2 * max(s, 1)
    assert f.traces == 2


READS = {
    "math": lambda x, s: x * math.sin(s),
    "shape": lambda x, s: pl.zeros(int(abs(s)) + round(s) % 2, device=x.device),
    "lookup": lambda x, s: x * {0.1: 1, 2.5: 2, -0.75: 3}[s],
    "text": lambda x, s: x * len(f"{s}") * len(f"{s:.1f}"),
    "json": lambda x, s: x * len(json.dumps([s])),
    "type": lambda x, s: x * (s if type(s) is float else 0),
    "isinstance": lambda x, s: x * (s if isinstance(s, float) else 0),
    "methods": lambda x, s: x * s.as_integer_ratio()[1] * (s // 1) * (7 % s) * copy.copy(s),
    "numpy": lambda x, s: pl.asarray(np.float32([1, 2]) * s, device=x.device),
    "numpy's functions": lambda x, s: x * np.exp(s) * np.array([s, 1]).sum() * np.clip(s, 0, 1),
    "options": lambda x, s: pl.nn.leaky_relu(x, negative_slope=s),
    "exponent": lambda x, s: abs(x) ** s,
    "root": lambda x, s: x * s**0.5,
    "fuse": lambda x, s: pl.fuse(lambda y: y * s)(x),
    "checkpoint": lambda x, s: pl.checkpoint(lambda y, t: y * t)(x, s),
}


@pytest.mark.parametrize("name", READS)
def test_a_float_that_is_read_gives_the_eager_result(name, tensor):
    f, x = pl.compile(READS[name]), tensor([1.0, -2.0])
    for s in FLOATS * 2:
        result, expected = f(x, s), READS[name](x, s)
        assert result.dtype == expected.dtype
        assert_close(result, host(expected))


def test_a_float_raises_as_in_an_eager_call(tensor):
    f = pl.compile(lambda x, s: x * (1 / s))
    assert f(tensor(1.0), 2.0).item() == 0.5
    with pytest.raises(ZeroDivisionError):
        f(tensor(1.0), 0.0)
    with pytest.raises(TypeError, match="'float' object cannot be interpreted as an integer"):
        pl.compile(lambda s: range(s))(2.0)


def test_floats_that_are_returned_or_stored_are_real_and_fresh(tensor):
    class Box:
        def __init__(self, value):
            self.value = value

    log = []

    @pl.compile
    def f(x, state, s):
        state["last"] = s * 2
        log.append(s)
        return x * s, s

    boxed = pl.compile(lambda s: Box(s))
    for s in FLOATS:
        state = {}
        for value, expected in ((f(tensor(1.0), state, s)[1], s), (state["last"], 2 * s)):
            assert (type(value), value) == (float, expected)
        assert boxed(s).value == s
    assert json.dumps(log) == json.dumps(FLOATS)


def test_max_signatures_bounds_shapes_and_other_arguments_together(tensor):
    traces = []
    f = pl.compile(lambda x, n: traces.append(n) or x + n, max_signatures=2)
    short, long = tensor([1.0]), tensor([1.0, 2.0])
    for x, n in [(short, 0), (long, 1), (short, 0), (long, 1), (long, 2), (long, 1), (short, 0)]:
        f(x, n)
    assert traces == [0, 1, 2, 0]
    with pytest.raises(ValueError, match="max_signatures is 0"):
        pl.compile(pl.exp, max_signatures=0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (lambda i: (pl.ones(i), 1, 1.0), r"'x' changed from float32 \[3\] on cpu to float32 \[4\]"),
        (lambda i: (pl.ones(1), i, i / 2), "'n' changed from 3 to 4"),
        (lambda i: (pl.ones(1), 1, i / 2), "'s', whose value is read, changed from 1.5 to 2.0"),
    ],
)
def test_repeated_retracing_warns_once_and_names_the_argument(arguments, cause):
    f = pl.compile(lambda x, n, s: x * n * math.exp(s), max_signatures=3)
    with warnings.catch_warnings(action="error"):
        for i in (1, 2, 3) * 2:
            f(*arguments(i))
    with pytest.warns(RuntimeWarning, match=f"traced 4 times, last since argument {cause}") as seen:
        _ = [f(*arguments(i)) for i in range(4, 12)]
    assert [warning.filename for warning in seen] == [__file__]


def test_the_warning_names_state_that_changes():
    scale = 0
    f = pl.compile(lambda x: x * scale, max_signatures=2)
    for scale in (1, 2):
        assert f(pl.ones(1)).item() == scale
    scale = 3
    with pytest.warns(RuntimeWarning, match="last since scale changed"):
        f(pl.ones(1))


@pytest.mark.parametrize("order", [1, -1])
def test_signatures_share_their_memory(device, order):
    """Both passes, and variants for other arguments, take about what the longest takes alone."""

    def held_after(lengths):
        before = pl.memory_stats(device).live_bytes
        f = pl.compile(lambda x, n: chain(x * x).sum() / n)
        for length in lengths * 3:
            x = pl.ones((length, 4), device=device)
            x.requires_grad = True
            y = f(x, length)
            y.backward()
            assert (y.item(), x.grad[-1].tolist()) == (
                56,
                pytest.approx([70 / length, 30 / length, 10 / length, 2 / length], rel=1e-5),
            )
        del x, y
        return pl.memory_stats(device).live_bytes - before

    lengths = [1024 * i for i in range(5, 9)]
    assert held_after(lengths[::order]) <= 1.25 * held_after(lengths[-1:])
