"""Loops over a tensor's rows cost in proportion to the rows, and a long pass can be interrupted."""

import ctypes
import gc
import json
import signal

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal, gradient, host


def recurrence(x, index):
    y = pl.zeros_like(x)
    for t in range(x.shape[0]):
        y[index(t)] = pl.tanh(y[t - 1].copy() * 0.5 + x[t])
    return y


def stacked_recurrence(x):
    rows = [pl.zeros_like(x[0])]
    for t in range(x.shape[0]):
        rows.append(pl.tanh(rows[-1] * 0.5 + x[t]))
    return pl.stack(rows[1:])


def each_row(read):
    return lambda x, ids: pl.concat([read(x, ids[t : t + 1], t) for t in range(x.shape[0])])


LOOPS = {
    "writes": (lambda x, _: recurrence(x, int), stacked_recurrence),
    "writes by index": (lambda x, ids: recurrence(x, ids.__getitem__), stacked_recurrence),
    "index": (each_row(lambda x, i, _: x[i]), lambda x: x),
    "index and slice": (each_row(lambda x, i, _: x[i, 1:]), lambda x: x[:, 1:]),
    "take": (each_row(lambda x, i, _: pl.take(x, i, axis=0)), lambda x: x),
    "embedding": (each_row(lambda x, i, _: pl.nn.embedding(i, x)), lambda x: x),
    "columns of a view": (each_row(lambda x, _, t: x.T[:, t][None]), lambda x: x),
}


@pytest.mark.parametrize("wrap", [lambda f: f, pl.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_over_rows_has_the_right_gradient(name, wrap, tensor, rng):
    loop, reference = LOOPS[name]
    x, ids = tensor(rng.normal(size=(9, 4)), pl.float32, grad=True), tensor(np.arange(9))
    y = wrap(loop)(x, ids)
    seed = tensor(rng.normal(size=y.shape), pl.float32)
    kept = host(seed).copy()
    y.backward(seed)
    assert_close(x.grad, host(pl.vjp(reference, x.detach())[1](seed)[0]), atol=1e-6)
    assert_equal(seed, kept)


@pytest.mark.parametrize("name", LOOPS)
def test_it_makes_few_whole_tensors(name, tensor, tmp_path):
    def count_whole(rows):
        x = tensor(np.ones((rows, 4)), pl.float32, grad=True)
        with pl.profile(tmp_path / "trace.json"):
            LOOPS[name][0](x, tensor(np.arange(rows))).sum().backward()
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        calls = [e["args"] for e in events if e["ph"] == "X"]
        # A scatter in place names the whole tensor, but touches only its part.
        outputs = [c["operands"].split("->")[1] for c in calls if c["primitive"] != "Scatter"]
        return sum(str(rows) in output for output in outputs)

    assert count_whole(70) == count_whole(170) > 0


def test_the_last_of_repeated_writes_to_a_few_elements_has_the_derivative(tensor):
    def written(x, values):
        y, ids = x * 1, tensor([2, 5, 2])
        y[ids] = values
        ids[...] = 0
        return y

    x, values, seed = tensor(np.zeros(8)), tensor([1.0, 2.0, 3.0]), tensor(np.arange(8.0))
    y, pullback = pl.vjp(written, x, values)
    assert_equal(y, [0, 0, 3, 0, 0, 2, 0, 0])
    assert_equal(pl.concat(pullback(seed)), [0, 1, 0, 3, 4, 0, 6, 7, 0, 5, 2])
    assert_equal(pl.jvp(written, (x, values), (seed, values))[1], [0, 1, 3, 3, 4, 2, 6, 7])
    curvature = pl.hessian(lambda v: (written(v.sum() + x, v) ** 2).sum())(values)
    assert_equal(curvature, 12 + np.diag([0, 2, 2]))


def test_a_hook_on_a_written_tensor_keeps_its_gradient(tensor):
    x, seen = tensor([1.0, 2.0], grad=True), []
    y = pl.zeros_like(x)
    y[0] = x[1]
    y.register_hook(seen.append)
    y[1] = x[0]
    (y * tensor([3.0, 5.0])).sum().backward()
    assert_equal(seen[0], [3, 0])
    assert_equal(x.grad, [5, 3])


def test_a_signal_ends_a_long_backward_pass():
    def interrupt(*_):
        raise KeyboardInterrupt

    x = pl.ones(2)
    x.requires_grad = True
    y = x
    for _ in range(300_000):
        y = -y
    usual = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            y.backward(x.detach())
    finally:
        signal.signal(signal.SIGALRM, usual)
    assert x.grad is None
    x.sum().backward()
    assert_equal(x.grad, [1, 1])


def test_a_long_fused_function_has_the_plain_ones_gradient():
    def steps(x):
        for _ in range(3000):
            x = x + pl.tanh(x) * 1e-4
        return x

    x = pl.asarray([-1.0, 0.5], dtype=pl.float64)
    assert_close(gradient(pl.fuse(steps), x), host(gradient(steps, x)), 1e-10)


def test_little_is_kept_of_a_fused_function():
    class Usage(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

    usage = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if usage is None:
        pytest.skip("only glibc counts the bytes in use")
    usage.restype = Usage

    def bytes_in_use_after(numbers):
        for number in numbers:

            def steps(x, number=number):
                for bit in range(13):
                    x = (pl.tanh if number >> bit & 1 else pl.sin)(x) * x
                return x

            gradient(pl.fuse(steps), pl.ones(4))
        gc.collect()
        return usage().counts[7]

    before = bytes_in_use_after(range(10))
    assert bytes_in_use_after(range(10, 510)) - before < 500 * 9000
