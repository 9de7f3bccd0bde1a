"""The tape: accumulation, writes, nesting and its errors. Each function's own rule has a record."""

import threading

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal, gradient, host


def test_backward_accumulates_in_leaves(tensor):
    x, y = tensor([1.0, 2.0], grad=True), tensor([3.0, 4.0], grad=True)
    assert x.grad is None
    for _ in range(2):
        (x * x + y).sum().backward()
    assert (x.grad.tolist(), y.grad.tolist()) == ([4, 8], [2, 2])
    x.grad = None
    (x * 2).backward(tensor([1.0, 10.0]))
    assert x.grad.tolist() == [2, 20]


def test_gradients_share_no_memory(tensor):
    x, y, seed = tensor([1.0], grad=True), tensor([1.0], grad=True), tensor([5.0])
    (x + y).backward(seed)
    x.grad *= 0
    assert (y.grad.item(), seed.item()) == (5, 5)


def test_a_gradient_has_its_tensors_dtype(tensor):
    x, y = tensor([1.0], pl.bfloat16, grad=True), tensor([2.0, 3.0], pl.float64, grad=True)
    pl.real(x * y * (1 + 1j)).sum().backward()
    assert (x.grad.dtype, x.grad.tolist(), y.grad.dtype) == (pl.bfloat16, [5], pl.float64)


def test_a_broadcast_gradient_is_summed_in_float32(device):
    bias = pl.zeros(2, dtype=pl.bfloat16, device=device)
    assert gradient(
        lambda b: pl.ones((600, 2), dtype=b.dtype, device=device) + b, bias
    ).tolist() == [600, 600]
    assert gradient(lambda b: b[[0] * 600], bias).tolist() == [600, 0]


def test_no_grad(tensor):
    x = tensor([1.0], grad=True)
    with pl.no_grad():
        assert not pl.is_grad_enabled()
        assert not (x * 2).requires_grad
        assert not x[0].requires_grad
        elsewhere = []
        thread = threading.Thread(target=lambda: elsewhere.append(pl.is_grad_enabled()))
        thread.start()
        thread.join()
        assert elsewhere == [True]
    assert (x * 2).requires_grad
    assert not x.detach().requires_grad
    assert not pl.no_grad()(lambda: x * 2)().requires_grad


def test_ties_zeros_and_repeats(tensor):
    assert gradient(pl.max, tensor([1.0, 3, 3])).tolist() == [0, 0.5, 0.5]
    assert gradient(lambda x: pl.maximum(x, 1), tensor([0.0, 1, 2])).tolist() == [0, 0.5, 1]
    assert gradient(pl.prod, tensor([3.0, 0, 5])).tolist() == [0, 15, 0]
    assert gradient(pl.std, tensor([2.0, 2])).tolist() == [0, 0]
    assert gradient(pl.abs, tensor([0j])).tolist() == [0]
    assert gradient(lambda x: x**0 + x**1, tensor([0.0])).tolist() == [1]
    assert gradient(
        lambda x: x[[2, 0, 2, 2]] * tensor([1, 2, 4, 8]), tensor([0.0] * 3)
    ).tolist() == [2, 0, 13]


def test_complex_gradients_follow_pytorch(tensor):
    z = tensor([3 + 4j], grad=True)
    (pl.abs(z) ** 2).backward()
    assert_close(z.grad, [6 + 8j])


def test_only_the_last_of_repeated_writes_gets_a_gradient(tensor):
    def write(values):
        x = pl.zeros(2, device=values.device)
        x[[0, 1, 0]] = values
        return x

    assert gradient(write, tensor([1.0, 2, 3])).tolist() == [0, 1, 1]


def test_a_saved_tensor_changed_through_a_view_is_an_error(tensor):
    w, x = tensor([1.0, 2.0], grad=True), tensor([3.0, 4.0])
    y = (w * x).sum()
    x[:1][...] = 0
    with pytest.raises(ValueError, match=r"multiply: .* overwritten"):
        y.backward()


@pytest.mark.dlpack
def test_a_write_through_dlpack_and_back_is_noticed(tensor):
    w, x = tensor([1.0], grad=True), tensor([3.0])
    y = w * x
    pl.from_dlpack(x)[...] = 0
    with pytest.raises(ValueError, match="overwritten"):
        y.backward()


def test_a_write_that_the_gradient_does_not_need_is_harmless(tensor):
    w, x = tensor([1.0], grad=True), tensor([3.0])
    y = w + x
    x += 1
    y.backward()
    assert w.grad.item() == 1


def test_an_unrecorded_write_to_a_result_is_an_error(tensor):
    hidden = tensor([1.0, 2.0], grad=True) * 2
    hidden.detach()[0] = 0
    with pytest.raises(ValueError, match="overwritten under no_grad or through a detached view"):
        hidden.sum()


def test_leaves_are_written_only_under_no_grad(tensor):
    w = tensor([[1.0, 2.0]], grad=True)
    column = w.T
    for target in (w, column):
        with pytest.raises(ValueError, match="leaf"):
            target.assign(0)
    with pl.no_grad():
        w += 1
    (column * column).sum().backward()
    assert w.grad.tolist() == [[4, 6]]


def test_an_earlier_view_follows_a_write_to_its_base(tensor):
    w, buffer = tensor([5.0], grad=True), tensor([0.0, 0.0, 0.0])
    tail = buffer[1:]
    buffer[2:] = w * 3
    assert tail.requires_grad
    tail.sum().backward()
    assert w.grad.item() == 3


def run_program(library, x, steps):
    """Views of one buffer, written in place, some of them taken before the writes."""
    buffer = x * 1
    views = [
        buffer,
        buffer.T,
        buffer[::-1],
        buffer[:, ::-1].T,
        buffer.reshape(-1)[::-1].reshape(3, 3),
    ]
    for kind, target, source, row in steps:
        a, b = views[target], views[source]
        if kind == 0:
            a[row] = library.sin(b[2 - row] * 1)
        elif kind == 1:
            a[1:] += b[:-1]
        elif kind == 2:
            a *= b[row]
        else:
            a[[row, row - 1], 1:] = b[:2, :2] * 0.5
    return sum((view * (i + 1))[i % 3] for i, view in enumerate(views))


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_with_views_and_writes(seed, tensor):
    rng = np.random.default_rng(seed)
    steps = rng.integers(0, [4, 5, 5, 3], (6, 4)).tolist()
    start, direction = rng.uniform(-1, 1, (2, 3, 3))
    # With a tiny imaginary step, the imaginary part is the derivative to full precision.
    exact = run_program(np, start + 1e-30j * direction, steps)
    out, tangent = pl.jvp(lambda x: run_program(pl, x, steps), [tensor(start)], [tensor(direction)])
    error = 1e-12 if out.dtype == pl.float64 else 1e-6
    assert_close(out, exact.real, error, error)
    assert_close(tangent, exact.imag * 1e30, 100 * error, error)
    x = tensor(start, grad=True)
    run_program(pl, x, steps).sum().backward()
    assert np.vdot(host(x.grad), direction) == pytest.approx(
        exact.imag.sum() * 1e30, rel=max(100 * error, 1e-6)
    )


def test_create_graph(tensor):
    x = tensor(2.0, grad=True)
    (x**4).backward(create_graph=True)
    first, x.grad = x.grad, None
    first.backward()
    assert (first.item(), x.grad.item()) == (32, 48)


def test_nested_transforms_do_not_confuse_their_variables(tensor):
    one = tensor(1.0)
    assert gradient(lambda x: x * gradient(lambda y: x + y, one), one).item() == 1
    assert gradient(lambda x: x * gradient(lambda y: x * y, x), tensor(3.0)).item() == 6
    third = gradient(lambda a: pl.jvp(lambda b: gradient(pl.sin, b), [a], [one])[1], one)
    assert_close(third, -np.cos(1))


def test_transforms_take_nested_arguments_and_leave_grad_alone(tensor):
    w = tensor(2.0, grad=True)
    out, pullback = pl.vjp(
        lambda p, n: {"y": p["a"] * p["b"][0] * w * n}, {"a": tensor(3.0), "b": [tensor(5.0)]}, 2
    )
    gradients, _ = pullback({"y": tensor(1.0)})
    assert (out["y"].item(), gradients["a"].item(), gradients["b"][0].item(), w.grad) == (
        60,
        20,
        12,
        None,
    )
    assert not gradient(pl.sin, tensor(1.0)).requires_grad
    assert_equal(gradient(lambda _: tensor([1.0]), tensor([1.0, 2.0])), [0, 0])


def test_backward_frees_what_it_has_used(device):
    x = pl.ones(2**18, device=device)
    x.requires_grad = True
    before = pl.memory_stats(device).live_bytes
    loss = pl.sin(pl.sin(pl.sin(x))).sum()
    loss.backward()
    assert pl.memory_stats(device).live_bytes - before < 1.1 * x.nbytes
    with pytest.raises(ValueError, match="earlier backward pass freed"):
        loss.backward()


def test_misuse(tensor):
    x = tensor([1.0, 2.0], grad=True)
    with pytest.raises(ValueError, match="needs a gradient"):
        (x * 2).backward()
    with pytest.raises(ValueError, match=r"the gradient is float32 \[3\]"):
        (x * 2).backward(tensor([1.0, 2, 3]))
    with pytest.raises(ValueError, match="does not require"):
        tensor(1.0).backward()
    with pytest.raises(TypeError, match="int64 tensors cannot"):
        tensor([1], grad=True)
    with pytest.raises(ValueError, match="only a leaf"):
        (x * 2).requires_grad = False
    with pytest.raises(ValueError, match="a tangent is"):
        pl.jvp(pl.sin, [x], [x[:1]])


def test_gradients_cross_devices(cuda):
    x = pl.asarray([1.0, 2.0])
    assert gradient(lambda v: v.to_device(cuda) ** 2, x).tolist() == [2, 4]
    assert pl.jvp(lambda v: v.to_device(cuda), [x], [x])[1].device == cuda
