"""The checks that every operation record gets, on every device."""

import inspect
import itertools
import re
from pathlib import Path

import numpy as np
import pytest

import plait as pl
from records import MAPPED_ONE_BY_ONE, READ_VALUES, RECORDS, TESTED_ELSEWHERE
from support import (
    ALL,
    INEXACT,
    NARROW_FLOATS,
    assert_equal,
    assert_rounded_from,
    dtypes_on,
    has_dtype,
    host,
    keeps_subnormals,
    numpy_dtype,
    require_dtype,
    widened,
    widest,
)
from support.harness import Trial
from support.support_table import has_gradient, wide_dtypes


def records(keep=lambda _: True):
    return pytest.mark.parametrize(
        "record", [pytest.param(r, id=r.name) for r in RECORDS if keep(r)]
    )


def first_dtype(record, device):
    dtypes = dtypes_on(device, record.dtypes)
    require_dtype(device, (dtypes or record.dtypes)[0])
    return dtypes[0]


def trials(record, dtypes, device, rng):
    for dtype, case in itertools.product(dtypes, record.cases):
        trial = Trial(record, case, dtype, device, rng)
        if trial.is_possible():
            yield trial


def check(trial, tensors, arrays):
    actual, expected = trial.actual(*tensors), trial.expected(arrays)
    assert [x.dtype for x in actual] == trial.result_dtypes(len(expected))
    for x, exact in zip(actual, expected, strict=True):
        assert x.device == trial.device
        assert_rounded_from(x, exact, *trial.bound(exact))


@records()
def test_values(record, device, rng):
    for trial in trials(record, record.dtypes, device, rng):
        tensors = [trial.on_device(x) for x in trial.inputs]
        check(trial, tensors, trial.inputs)
        for x, original in zip(tensors, trial.inputs, strict=True):
            assert_equal(x, original)


def in_a_larger_buffer(x, step):
    """The same values at an offset, `step` apart on every axis, among poison."""
    buffer = pl.empty([abs(step) * size + 1 for size in x.shape], dtype=x.dtype, device=x.device)
    view = buffer[(slice(1, None),) * x.ndim][(slice(None, None, step),) * x.ndim]
    view[...] = x
    return view


LAYOUTS = {
    "offset": lambda x: in_a_larger_buffer(x, 1),
    "strided": lambda x: in_a_larger_buffer(x, 2),
    "reversed": lambda x: in_a_larger_buffer(x, -1),
    "transposed": lambda x: x.transpose().copy().transpose(),
    "broadcast": lambda x: pl.broadcast_to(x[:1], x.shape) if x.ndim else x,
}


@records(lambda r: not r.creates)
def test_views(record, device, rng):
    dtypes = [first_dtype(record, device), *({pl.bfloat16, pl.complex64} & set(record.dtypes))]
    for rearrange in LAYOUTS.values():
        for trial in trials(record, dtypes, device, rng):
            views = [rearrange(trial.on_device(x)) for x in trial.inputs]
            check(trial, views, [host(x) for x in views])


@records(lambda r: r.elementwise and pl.float32 in r.dtypes)
def test_special_values(record, device, rng):
    specials = [
        np.nan,
        np.inf,
        -np.inf,
        0.0,
        -0.0,
        1.0,
        -1.0,
        0.5,
        -2.0,
        3.0,
        1e-40 if keeps_subnormals(device) else 1e-20,
        80.0,
        -80.0,
        1e9,
        -1e9,
    ]
    for dtype in dtypes_on(device, (pl.float32, pl.float64)):
        trial = Trial(record, record.cases[0], dtype, device, rng)
        grid = np.array(list(itertools.product(specials, repeat=len(trial.inputs))))
        for columns in (
            np.tile(grid, (5, 1)).T,
            grid[:3].T,
        ):  # In whole vectors, and in a remainder.
            arrays = [column.astype(numpy_dtype(dtype)) for column in columns]
            check(trial, map(trial.on_device, arrays), arrays)


def like(tensors, rng):
    def draw(x):
        values = rng.normal(size=x.shape) + 1j * rng.normal(size=x.shape)
        return pl.asarray(
            values if pl.isdtype(x.dtype, "complex floating") else values.real,
            dtype=x.dtype,
            device=x.device,
        )

    return [draw(x) for x in tensors]


def inner(left, right):
    return sum(
        np.vdot(widened(host(a)), widened(host(b))).real for a, b in zip(left, right, strict=True)
    )


def check_derivatives(f, point, rng):
    """Forward mode against a central difference, and reverse mode as its adjoint."""
    direction = like(point, rng)
    outputs, tangents = pl.jvp(f, point, direction)
    step = 1e-6
    ahead, behind = (
        f(*(x + d * h for x, d in zip(point, direction, strict=True))) for h in (step, -step)
    )
    for tangent, a, b in zip(tangents, ahead, behind, strict=True):
        slope = (host(a) - host(b)) / (2 * step)
        noise = 1e-7 * max(np.abs(host(a)).max(initial=0), 1)
        np.testing.assert_allclose(host(tangent), slope, rtol=1e-5, atol=noise, equal_nan=False)

    cotangents = like(outputs, rng)
    gradients = pl.vjp(f, *point)[1](cotangents)
    assert [(g.shape, g.dtype) for g in gradients] == [(x.shape, x.dtype) for x in point]
    assert inner(gradients, direction) == pytest.approx(
        inner(cotangents, tangents), rel=1e-9, abs=1e-9
    )


def on_cpu(tensors):
    """Copies in 64-bit floats."""
    return [x.to_device("cpu").astype(pl.result_type(x.dtype, pl.float64)) for x in tensors]


def compare_with_cpu(actual, exact, ulps):
    for x, wide in zip(actual, exact, strict=True):
        assert_rounded_from(x, host(wide), ulps, max(np.abs(host(wide)).max(initial=0), 1))


def compare_derivatives(f, f_on_cpu, point, rng):
    """Both modes against the CPU's in `float64`, for a device that cannot take differences."""
    direction = like(point, rng)
    outputs, tangents = pl.jvp(f, point, direction)
    compare_with_cpu(tangents, pl.jvp(f_on_cpu, on_cpu(point), on_cpu(direction))[1], 256)
    cotangents = like(outputs, rng)
    exact = pl.vjp(f_on_cpu, *on_cpu(point))[1](on_cpu(cotangents))
    compare_with_cpu(pl.vjp(f, *point)[1](cotangents), exact, 256)


def inexact_results(trial):
    return lambda *inputs: [y for y in trial.actual(*inputs) if y.dtype in INEXACT]


def differentiable_trials(record, dtypes, device, rng):
    """The function, the same on the CPU, and a point."""
    for trial in trials(record, [widest(device, dtype) for dtype in dtypes], device, rng):
        f, point = inexact_results(trial), [trial.on_device(x) for x in trial.inputs]
        # A result that is nowhere finite, as the mean of nothing, has no derivative.
        if all(np.isfinite(widened(host(y))).all() for y in f(*point)):
            yield f, inexact_results(trial.on_cpu()), point


@records(has_gradient)
def test_gradients(record, device, rng):
    for f, f_on_cpu, point in differentiable_trials(record, wide_dtypes(record), device, rng):
        if has_dtype(device, pl.float64):
            check_derivatives(f, point, rng)
        else:
            compare_derivatives(f, f_on_cpu, point, rng)


def gradient_of(f, count):
    """A function of f's `count` inputs and then its cotangents."""
    return lambda *inputs: list(pl.vjp(f, *inputs[:count])[1](list(inputs[count:])))


@records(has_gradient)
def test_second_order(record, device, rng):
    for f, f_on_cpu, point in differentiable_trials(record, wide_dtypes(record), device, rng):
        gradient, inputs = gradient_of(f, len(point)), point + like(f(*point), rng)
        if has_dtype(device, pl.float64):
            check_derivatives(gradient, inputs, rng)
        else:
            compare_derivatives(gradient, gradient_of(f_on_cpu, len(point)), inputs, rng)


@records(lambda r: has_gradient(r) and {pl.float32, pl.bfloat16} <= set(r.dtypes))
def test_gradients_in_lower_precision(record, device, rng):
    for f, f_on_cpu, point in differentiable_trials(record, [pl.float32, pl.bfloat16], device, rng):
        outputs, pullback = pl.vjp(f, *point)
        cotangents = like(outputs, rng)
        gradients = pullback(cotangents)
        assert [x.dtype for x in gradients] == [x.dtype for x in point]
        # A composition rounds each term of a gradient before the terms meet.
        ulps = 4 * 2**16 if point[0].dtype in NARROW_FLOATS else 64
        compare_with_cpu(gradients, pl.vjp(f_on_cpu, *on_cpu(point))[1](on_cpu(cotangents)), ulps)


@records(lambda r: r.elementwise)
def test_fused_equals_eager(record, device, rng):
    for case in record.cases[:2]:
        trial = Trial(record, case, first_dtype(record, device), device, rng)
        tensors = [trial.on_device(x) for x in trial.inputs]
        assert_equal(pl.fuse(trial.actual)(*tensors)[0], host(trial.actual(*tensors)[0]))


@records()
def test_compiled_equals_eager(record, device, rng):
    trial = Trial(record, record.cases[0], first_dtype(record, device), device, rng)
    tensors = [trial.on_device(x) for x in trial.inputs]
    expected = trial.actual(*tensors)
    compiled = pl.compile(trial.actual)
    if record.name.split()[0] in READ_VALUES:
        with pytest.raises(ValueError, match="while tracing"):
            compiled(*tensors)
        return
    for _ in range(3):  # A GPU records the second call.
        for x, eager in zip(compiled(*tensors), expected, strict=True):
            assert (x.dtype, x.device) == (eager.dtype, eager.device)
            # A sum may take its terms in another order.
            ulps, scale = trial.bound(widened(host(eager)))
            assert_rounded_from(x, host(eager), 2 * ulps, scale)
    assert "again" not in compiled.explain()


def kernel_count(f, tensors):
    compiled = pl.compile(f)
    compiled(*tensors)
    return int(re.search(r"from (\d+) traced", compiled.explain())[1])


def stacked_examples(record, dtype, device, rng):
    """A trial, and three examples of each of its inputs. Before those comes one that it ignores."""
    cases = [x for x in record.cases if Trial(record, x, dtype, device, rng).inputs] or record.cases
    examples = [Trial(record, cases[0], dtype, device, rng) for _ in range(3)]
    inputs = zip(*([np.float32(0), *x.inputs] for x in examples), strict=True)
    return examples[0], [examples[0].on_device(np.stack(x)) for x in inputs]


def ways_to_map(stacks, device):
    """Axes and arguments: all vary, and on the CPU also only the first input or the last."""
    count = len(stacks)
    some = [{0, 1}, {0, count - 1}] if count > 2 and device == "cpu" else []
    for varying in [range(count), *some]:
        axes = [0 if i in varying else None for i in range(count)]
        yield axes, [x if axis == 0 else x[0] for x, axis in zip(stacks, axes, strict=True)]


def in_a_loop(f, axes):
    def looped(*tensors):
        pairs = list(zip(tensors, axes, strict=True))
        results = [f(*(x[i] if axis == 0 else x for x, axis in pairs)) for i in range(3)]
        return [pl.stack(x) for x in zip(*results, strict=True)]

    return looped


@records()
def test_vmap_equals_a_loop(record, device, rng):
    trial, stacks = stacked_examples(record, first_dtype(record, device), device, rng)

    def f(_, *tensors):
        return trial.actual(*tensors)

    if record.name.split()[0] in READ_VALUES:
        with pytest.raises(ValueError, match="while tracing"):
            pl.vmap(f)(*stacks)
        return
    for axes, given in ways_to_map(stacks, device):
        for x, looped in zip(pl.vmap(f, axes)(*given), in_a_loop(f, axes)(*given), strict=True):
            assert (x.dtype, x.device) == (looped.dtype, looped.device)
            ulps, scale = trial.bound(widened(host(looped)))
            assert_rounded_from(x, host(looped), 2 * ulps, scale)
    if device == "cpu":
        counts = [kernel_count(pl.vmap(f), [x[:n] for x in stacks]) for n in (2, 3)]
        assert (counts[0] == counts[1]) == (record.name not in MAPPED_ONE_BY_ONE)


@records(lambda r: has_gradient(r) and r.name.split()[0] not in READ_VALUES)
def test_gradients_of_vmap_equal_a_loops(record, rng):
    # In float32, as only that reaches the kernels of attention.
    dtype = pl.float32 if pl.float32 in record.dtypes else wide_dtypes(record)[0]
    trial, stacks = stacked_examples(record, dtype, "cpu", rng)

    def f(_, *tensors):
        return inexact_results(trial)(*tensors)

    for axes, given in ways_to_map(stacks, "cpu"):
        outputs, pullback = pl.vjp(pl.vmap(f, axes), *given)
        cotangents = like(outputs, rng)
        exact = pl.vjp(in_a_loop(f, axes), *given)[1](cotangents)
        compare_with_cpu(pullback(cotangents), exact, 64)


@records(lambda r: r.elementwise and " " not in r.name)
def test_other_dtypes_work_or_raise_type_errors(record, device):
    arity = len(record.cases[0].arguments[0])
    for dtype in dtypes_on(device, set(ALL) - set(record.dtypes)):
        try:
            result = record.function(*[pl.ones(2, dtype=dtype, device=device)] * arity)
        except TypeError as error:
            message = str(error)
            assert message.startswith(record.name.split(".")[-1])
        else:
            assert result.shape == (2,)


def public_functions():
    results = {"Tensor", "DType", "Device", "DeviceInfo", "FloatInfo", "IntegerInfo", "MemoryStats"}
    modules = [("", pl), ("sparse.linalg.", pl.sparse.linalg)]
    modules += [(f"{n}.", m) for n, m in vars(pl).items() if inspect.ismodule(m) and n[0] != "_"]
    for prefix, module in modules:
        for name, value in vars(module).items():
            if callable(value) and not name.startswith("_") and name not in results:
                yield prefix + name, value


def names_used_in(source):
    """`pl.a.b` uses "a" and "a.b"."""
    paths = [path.split(".") for path in re.findall(r"\bpl\.([\w.]+)", source)]
    return {".".join(path[: i + 1]) for path in paths for i in range(len(path))}


def test_the_coverage_guard_matches_whole_names():
    source = "pl.empty_like(pl.random.gamma(1)); impl.grad(f)"
    assert names_used_in(source) == {"empty_like", "random", "random.gamma"}


def test_every_public_function_has_a_record():
    covered = {record.name.split()[0] for record in RECORDS}
    for file, names in TESTED_ELSEWHERE.items():
        source = (Path(__file__).parents[1] / file).read_text()
        covered |= set(names.split()) & names_used_in(source)
    assert {name for name, _ in public_functions()} - covered == set()


def test_every_public_function_has_a_docstring():
    def prose(function):
        lines = (function.__doc__ or "").splitlines()
        return [line for line in lines if line and not line.startswith(f"{function.__name__}(")]

    assert [name for name, function in public_functions() if not prose(function)] == []
