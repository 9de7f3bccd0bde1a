"""The fused norms and softmaxes, on the sizes and layouts that choose among their kernels."""

import numpy as np
import pytest

import plait as pl
from records import normalization as reference
from support import (
    assert_close,
    assert_equal,
    assert_rounded_from,
    gradients,
    host,
    num_threads,
    torch_device,
    widened,
)
from support.harness import as_list
from support.memory import peak_bytes

# On a GPU: one thread, part of a warp, a warp, several teams in a block, a whole block, a row too
# long to hold (with vectors, in whole spans, without vectors), and rows too long for a block.
SHAPES = [(37, 1), (37, 3), (70, 24), (5, 255), (7, 1024), (5, 2880), (3, 8192)]
SHAPES += [(3, 50_304), (2, 65_536), (2, 70_001), (2, 300_000)]


def norm_gradients(x, weight, cotangent, centred, eps=1e-5):
    """Of x, the weight and the bias."""
    deviation = x - x.mean(-1, keepdims=True) if centred else x
    scale = 1 / np.sqrt(np.mean(deviation**2, -1, keepdims=True) + eps)
    unit, pulled = deviation * scale, cotangent * weight
    by_x = scale * (pulled - unit * np.mean(pulled * unit, -1, keepdims=True))
    rows = tuple(range(x.ndim - 1))
    by_x = by_x - by_x.mean(-1, keepdims=True) if centred else by_x
    return by_x, (cotangent * unit).sum(rows), cotangent.sum(rows)


def exactly(*tensors):
    return [widened(host(x)) for x in tensors]


def assert_near(x, exact, ulps=16, least_scale=1):
    """Rounded once, from float32 arithmetic whose terms may cancel."""
    assert_rounded_from(x, exact, ulps, max(np.abs(exact).max(initial=0), least_scale))


@pytest.fixture
def normal(tensor, rng):
    return lambda shape, dtype=pl.float32: tensor(rng.normal(size=shape), dtype)


def check_add_norm(x, residual, parameters, cotangents):
    centred = len(parameters) == 2
    name = "add_layer_norm" if centred else "add_rms_norm"
    outputs, pullback = pl.vjp(getattr(pl.nn, name), x, residual, *parameters)
    arrays = exactly(x, residual, *parameters)
    for actual, exact in zip(outputs, getattr(reference, name)(*arrays), strict=True):
        assert actual.dtype == x.dtype
        assert_near(actual, exact)
    of_normed, of_sum = exactly(*cotangents)
    by_x, *by_parameters = norm_gradients(arrays[0] + arrays[1], arrays[2], of_normed, centred)
    expected = [by_x + of_sum, by_x + of_sum, *by_parameters[: len(parameters)]]
    # A narrow row has a small variance, which magnifies the terms that cancel.
    ulps = 32 if x.shape[-1] > 3 else 2**12
    for actual, exact in zip(pullback(tuple(cotangents)), expected, strict=True):
        assert_near(actual, exact, ulps)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(("dtype", "parameters"), [(pl.bfloat16, 2), (pl.float32, 1)])
def test_norms_and_their_gradients(shape, dtype, parameters, normal):
    x, residual, *cotangents = (normal(shape, dtype) for _ in range(4))
    check_add_norm(x, residual, [normal(shape[-1]) for _ in range(parameters)], cotangents)


@pytest.mark.parametrize("shape", [(20_011, 24), (1201, 520), (701, 2056), (150, 4099)], ids=str)
def test_weight_gradients_sum_over_more_rows_than_run_at_once(shape, normal):
    x, residual, *cotangents = (normal(shape) for _ in range(4))
    check_add_norm(x, residual, [normal(shape[-1]), normal(shape[-1])], cotangents)


VIEWS = {
    "misaligned": lambda make: make((6, 5, 265))[..., 1:],
    "padded": lambda make: make((6, 7, 272))[:, 1:6, :264],
    "reversed": lambda make: make((6, 5, 528))[::-1, :, ::-2],
    "one row": lambda make: pl.broadcast_to(make(264), (6, 5, 264)),
    "transposed": lambda make: make((264, 5, 60)).transpose(),
}


@pytest.mark.parametrize("view", VIEWS)
def test_norms_of_views(view, normal):
    x, cotangent = (VIEWS[view](lambda shape: normal(shape, pl.float16)) for _ in range(2))
    constant_in_rows = pl.broadcast_to(normal((*x.shape[:2], 1), pl.float16), x.shape)
    parameters = [normal(528)[::2], normal(264, pl.float16)]
    check_add_norm(x, normal(x.shape, pl.float16), parameters, [cotangent, constant_in_rows])


@pytest.mark.parametrize("width", [16, 77, 512, 1301])
@pytest.mark.parametrize("dtype", [pl.float32, pl.float16, pl.bfloat16], ids=str)
@pytest.mark.parametrize("is_finite", [True, False])
def test_the_cpus_row_kernels_round_as_its_interpreter_does(width, dtype, is_finite, rng):
    """Contiguous rows take the former, and rows with gaps the latter."""
    values = rng.normal(size=(2, 5, 2 * width))
    if not is_finite:
        values[0, 1, 6], values[0, 2, -2], values[1, 3, ::4] = np.nan, np.inf, -np.inf
    gapped = pl.asarray(values).astype(dtype)[..., ::2]
    weight, bias = pl.asarray(rng.normal(size=(2, width))).astype(dtype)

    def results(x, y):
        yield from (pl.nn.rms_norm(x), pl.nn.layer_norm(x, weight), pl.nn.log_softmax(x))
        yield from pl.nn.add_rms_norm(x, y, weight.astype(pl.float32))
        yield from pl.nn.add_layer_norm(x, y, weight, bias)
        yield from (pl.nn.softmax(x), pl.nn.softmax(x, bias=y))
        for f, arguments in [
            (pl.nn.softmax, [x]),
            (pl.nn.rms_norm, [x]),
            (pl.nn.rms_norm, [x, weight]),
            (pl.nn.layer_norm, [x, weight, bias]),
            (pl.nn.add_rms_norm, [x, y, weight]),
            (pl.nn.add_layer_norm, [x, y, weight, bias]),
        ]:
            outputs, pullback = pl.vjp(f, *arguments)
            yield from pullback(y if isinstance(outputs, pl.Tensor) else (y, x))

    for joined, interpreted in zip(results(*gapped.copy()), results(*gapped), strict=True):
        assert_equal(joined, host(interpreted))


@pytest.mark.parametrize("shape", [(5, 300), (1571, 4099)], ids=str)
def test_each_addend_gets_a_gradient_of_its_own(shape, normal):
    x, residual, seed = (normal(shape) for _ in range(3))
    by_sum = pl.vjp(lambda x: pl.nn.add_rms_norm(x, residual), x)[1]((seed, seed))[0]
    by_x, by_residual = pl.vjp(pl.nn.add_rms_norm, x, residual)[1]((seed, seed))
    assert_equal(by_x, host(by_sum))
    by_x *= 0
    assert_equal(by_residual, host(by_sum))


@pytest.mark.parametrize("dtype", [pl.float32, pl.bfloat16], ids=str)
def test_add_rms_norms_gradient_keeps_the_sum_and_no_addend(dtype, device, normal):
    leaf = normal((64, 1024), dtype)
    leaf.requires_grad = True
    before = pl.memory_stats(device).live_bytes
    normed, total = pl.nn.add_rms_norm(leaf + 1, leaf - 2)
    assert pl.memory_stats(device).live_bytes - before < 2.5 * leaf.nbytes
    with pl.no_grad():
        total += 1
    with pytest.raises(ValueError, match=r"add_rms_norm.*overwritten"):
        normed.sum().backward()


# Each normalizes every row of x [rows, width] alone, and says whether it subtracts the mean.
ROW_NORMS = {
    "rms": (lambda x, eps: pl.nn.rms_norm(x, eps=eps), False),
    "add_rms": (lambda x, eps: pl.nn.add_rms_norm(x, pl.zeros_like(x), eps=eps)[0], False),
    "layer": (lambda x, eps: pl.nn.layer_norm(x, eps=eps), True),
    "add_layer": (lambda x, eps: pl.nn.add_layer_norm(x, pl.zeros_like(x), eps=eps)[0], True),
    "group": (lambda x, eps: pl.nn.group_norm(x.reshape((len(x), 5, -1)), 1, eps=eps), True),
    "instance": (lambda x, eps: pl.nn.instance_norm(x[None], eps=eps), True),
    "batch": (
        lambda x, eps: pl.nn.batch_norm(
            x.reshape((len(x), 5, -1)).transpose(0, 1), None, None, training=True, eps=eps
        ).transpose(0, 1),
        True,
    ),
}


def check_row_norm(name, x, cotangent, eps, size=1):
    """The reference works on x / size, a power of two, so that it cannot overflow itself."""
    function, centred = ROW_NORMS[name]
    normed, pullback = pl.vjp(lambda x: function(x, eps).reshape(x.shape), x)
    wide, seed = exactly(x, cotangent)
    wide, small_eps = (wide - wide[:, :1] * centred) / size, eps / size / size
    deviation = wide - wide.mean(-1, keepdims=True) * centred
    exact = deviation / np.sqrt(np.mean(deviation**2, -1, keepdims=True) + small_eps)
    by_x = norm_gradients(wide, 1, seed, centred, small_eps)[0] / size
    assert_near(normed, exact, least_scale=0)
    assert_near(pullback(cotangent)[0], by_x, 32, least_scale=0)
    return normed


@pytest.mark.parametrize("name", ROW_NORMS)
@pytest.mark.parametrize("width", [10, 255])
def test_norms_of_huge_tiny_and_offset_data(name, width, tensor, normal, rng):
    cotangent = normal((3, width))
    values = rng.uniform(-1, 1, (3, width))
    # For the batch norm, one sample's channel is constant.
    values[0, : width // 5] = 0
    for size, eps in [(2.0**70, 1e-5), (2.0**100, 1e-5), (2.0**-90, 0), (2.0**-90, 1e-5)]:
        check_row_norm(name, tensor(values * size, pl.float32), cotangent, eps, size)
    check_row_norm(name, tensor(values + 1e5, pl.float32), cotangent, 1e-5)
    # Here even the sum and the range overflow.
    largest = tensor(np.sign(values + 0.5) * 3e38, pl.float32)
    check_row_norm(name, largest, cotangent * 2.0**30, 1e-5, 2.0**127)


@pytest.mark.parametrize("name", ROW_NORMS)
@pytest.mark.parametrize(("dtype", "size"), [(pl.bfloat16, 2.0**100), (pl.float64, 2.0**700)])
def test_norms_of_huge_data_in_other_dtypes(name, dtype, size, tensor, normal, rng):
    x = tensor(rng.normal(size=(3, 255)) * size, dtype)
    check_row_norm(name, x, normal(x.shape, dtype), 1e-5, size)


@pytest.mark.parametrize("name", [name for name, (_, centred) in ROW_NORMS.items() if centred])
@pytest.mark.parametrize("width", [10, 255, 5005])
def test_constant_data_normalize_to_zero(name, width, tensor, normal):
    x = tensor(np.array([[1234.567], [-1e20], [3e38], [1e-30], [0]]) * np.ones(width), pl.float32)
    assert_equal(check_row_norm(name, x, normal(x.shape), 1e-5), np.zeros(x.shape))


def test_large_results_are_whole(normal):
    """These are large enough for the CPU to store them past its caches."""
    x, weight = normal((1571, 4099)), normal(4099)
    normed, total = pl.nn.add_rms_norm(x, x, weight)
    assert_equal(total, 2 * host(x))
    assert_near(normed, reference.rms_norm(2 * exactly(x)[0], host(weight)))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_softmax_with_sinks_and_its_gradients(shape, normal):
    logits, cotangent = (normal((1, 2, *shape), pl.bfloat16) for _ in range(2))
    sinks, mask = normal(2), normal(shape)
    shares, pullback = pl.vjp(pl.nn.softmax_with_sinks, logits, sinks, mask)
    exact = reference.softmax_with_sinks(*exactly(logits, sinks, mask))
    assert_rounded_from(shares, exact, 24)
    (seed,) = exactly(cotangent)
    inner = (seed * exact).sum(-1, keepdims=True)
    by_logits = exact * (seed - inner)
    by_sinks = -(inner * (1 - exact.sum(-1, keepdims=True))).sum((0, 2, 3))
    by = pullback(cotangent)
    assert_near(by[0], by_logits, least_scale=0)
    assert_near(by[1], by_sinks)
    assert_near(by[2], by_logits.sum((0, 1)), least_scale=0)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_cross_entropy_and_its_gradient(shape, normal, tensor, rng):
    logits = normal(shape, pl.bfloat16)
    targets = rng.integers(shape[1], size=shape[0])
    targets[:2] = shape[1] - 1, -100
    loss, pullback = pl.vjp(lambda x: pl.nn.cross_entropy(x, tensor(targets)), logits)
    (x,) = exactly(logits)
    assert_near(loss, reference.cross_entropy(x, targets))
    misses = reference.softmax(x) - (np.arange(shape[1]) == targets[:, None])
    exact = misses * (targets >= 0)[:, None] / (shape[0] - 1)
    assert_rounded_from(pullback(pl.ones_like(loss))[0], exact, 32, 1 / shape[1])


def test_cross_entropy_of_more_logits_than_32_bits_count(cuda, rng):
    row = rng.normal(size=50_304).astype(np.float32)
    logits = pl.broadcast_to(pl.asarray(row, device=cuda), (50_000, len(row)))
    losses = pl.nn.cross_entropy(logits, pl.arange(50_000, device=cuda), reduction="none")
    assert_near(losses, -reference.log_softmax(row.astype(float))[:50_000])


def test_cross_entropy_makes_no_float32_copy_of_the_logits(device, normal, tensor):
    logits, targets = normal((64, 16384), pl.bfloat16), tensor(np.arange(64))
    peak = peak_bytes(
        device, lambda: gradients(lambda x: pl.nn.cross_entropy(x, targets), [logits])
    )
    assert peak < 1.5 * 2 * logits.size


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_along_any_axis(axis, normal):
    x, bias, cotangent = normal((33, 17, 40)), normal((17, 1)), normal((33, 17, 40))
    shares, pullback = pl.vjp(lambda x, bias: pl.nn.softmax(x, axis, bias), x, bias)
    wide, addend, seed = exactly(x, bias, cotangent)
    exact = reference.softmax(wide, axis, addend)
    assert shares.is_contiguous
    assert_rounded_from(shares, exact, 12)
    assert_near(pl.nn.log_softmax(x, axis), reference.log_softmax(wide, axis))
    by_x = exact * (seed - (seed * exact).sum(axis, keepdims=True))
    assert_near(pullback(cotangent)[0], by_x)
    assert_near(pullback(cotangent)[1], by_x.sum((0, 2))[:, None])


@pytest.mark.parametrize("width", [5, 300, 40_000])
def test_nan_stays_in_its_row(width, tensor, rng):
    x = rng.normal(size=(3, width)).astype(np.float32)
    x[1, -1] = np.nan
    for function in (pl.nn.softmax, pl.nn.log_softmax, pl.nn.rms_norm, pl.nn.layer_norm):
        assert np.isnan(host(function(tensor(x)))).sum(1).tolist() == [0, width, 0]


@pytest.mark.parametrize("sink", [0.5, -np.inf])
def test_a_row_with_nothing_visible_gives_zeros(sink, tensor):
    mask = tensor([[0.0] * 20, [-np.inf] * 20])
    logits = tensor(np.zeros((1, 1, 2, 20)), pl.float32)
    shares, pullback = pl.vjp(lambda *a: pl.nn.softmax_with_sinks(*a, mask), logits, tensor([sink]))
    assert_close(shares[0, 0, :, 0], [1 / (20 + np.exp(sink)), 0])
    by_logits, by_sinks = pullback(pl.ones_like(shares))
    assert_equal(by_logits[0, 0, 1], np.zeros(20))
    assert np.isfinite(host(by_sinks)).all()


def test_no_rows_give_zero_weight_gradients(normal):
    normed, pullback = pl.vjp(pl.nn.layer_norm, normal((0, 20)), normal(20), normal(20))
    for gradient in pullback(normed)[1:]:
        assert_equal(gradient, np.zeros(20))


def test_a_bias_alone_gets_its_gradient(normal):
    x, cotangent = normal((9, 40)), normal((9, 40))
    (gradient,) = pl.vjp(lambda bias: pl.nn.layer_norm(x, bias=bias), normal(40))[1](cotangent)
    assert_near(gradient, exactly(cotangent)[0].sum(0))


def test_both_addends_keep_their_own_gradients(tensor):
    x, residual = tensor([[1.0, 2]], grad=True), tensor([[3.0, 5]], grad=True)
    pl.nn.add_rms_norm(x, residual)[1].sum().backward()
    x.sum().backward()
    assert (x.grad.tolist(), residual.grad.tolist()) == ([[2, 2]], [[1, 1]])


def test_weight_gradients_do_not_depend_on_the_threads(rng):
    x, weight = (pl.asarray(rng.normal(size=s), dtype=pl.float32) for s in [(3001, 100), 100])
    results = []
    for count in (1, 3):
        with num_threads(count):
            results.append(host(pl.vjp(pl.nn.layer_norm, x, weight)[1](x)[1]))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("parameters", [(), ("weight",), ("bias",), ("weight", "bias")], ids=str)
@pytest.mark.parametrize("name", ["group", "batch"])
def test_channel_norms_have_the_gradients_of_their_compositions(name, parameters, normal):
    def norm(x, *given):
        options = dict(zip(parameters, given, strict=True))
        if name == "group":
            return pl.nn.group_norm(x, 2, **options)
        return pl.nn.batch_norm(x, None, None, training=True, **options)

    inputs = [normal((3, 6, 7, 11)) + 5, *(normal(6) for _ in parameters)]
    cotangent = normal(inputs[0].shape)
    found = as_list(pl.vjp(norm, *inputs)[1](cotangent))
    # Forward mode goes through the composition.
    for i, gradient in enumerate(found):
        tangents = [normal(x.shape) * (i == j) for j, x in enumerate(inputs)]
        change = pl.jvp(norm, tuple(inputs), tuple(tangents))[1]
        expected = np.vdot(*exactly(change, cotangent))
        assert np.vdot(*exactly(gradient, tangents[i])) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("shape", [(4, 3, 5, 9), (6, 3, 2)])
def test_running_statistics(shape, normal, tensor):
    x = normal(shape) + 100
    x.requires_grad = True
    (wide,) = exactly(x.detach().reshape((*shape[:2], -1)))
    for function, options, variance in [
        (pl.nn.batch_norm, {"training": True}, wide.var((0, 2), ddof=1)),
        (pl.nn.instance_norm, {}, wide.var(2, ddof=1).mean(0)),
    ]:
        running = tensor([1.0, 2, 3]), tensor([4.0, 5, 6])
        function(x, *running, momentum=0.25, **options).sum().backward()
        assert_close(running[0], 0.75 * np.array([1, 2, 3]) + 0.25 * wide.mean((0, 2)))
        assert_close(running[1], 0.75 * np.array([4, 5, 6]) + 0.25 * variance, 1e-5)
        assert not running[0].requires_grad


def test_wrong_arguments_are_named(device):
    def z(*shape):
        return pl.zeros(shape, device=device)

    nn, x = pl.nn, z(2, 6, 3, 4)
    for call, message in [
        (lambda: nn.add_rms_norm(x, z(4)), r"residual is \[4\] but must be \[2, 6, 3, 4\]"),
        (lambda: nn.softmax_with_sinks(x, z(2)), r"sinks is \[2\] but must be \[6\]"),
        (lambda: nn.softmax_with_sinks(z(2, 6), z(6)), r"must be \[batch, heads, queries, keys\]"),
        (lambda: nn.softmax_with_sinks(x, z(6), z(4, 4)), r"the mask is \[4, 4\]"),
        (lambda: nn.softmax(z(4), bias=z(2, 4)), r"the bias is \[2, 4\]"),
        (lambda: nn.group_norm(x, 4), "4 groups do not divide the 6 channels"),
        (lambda: nn.group_norm(z(6), 2), r"must be \[batch, channels, ...\]"),
        (lambda: nn.batch_norm(x, None, None), "running_mean and running_var are needed"),
        (lambda: nn.batch_norm(x, z(6), None), "must be given together"),
        (lambda: nn.batch_norm(x, z(6), z(3)), r"running_var is \[3\] but must be \[6\]"),
        (lambda: nn.batch_norm(z(1, 6), None, None, training=True), "more than one element"),
        (lambda: nn.instance_norm(z(2, 6, 1)), "more than one element"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def peer_cases(torch, library):
    """For each function, a call in `library` and the shapes of its inputs."""
    nn, is_torch = (torch.nn.functional, True) if library is torch else (pl.nn, False)
    width = [(1001,)] if is_torch else []
    # Enough channels that the errors of their few gradients are more than chance.
    rows, image = [(67, 1001), (1001,), (1001,)], [(5, 64, 19, 11), (64,), (64,)]

    def add_rms_norm(x, residual, weight):
        if is_torch:
            return nn.rms_norm(x + residual, *width, weight, 1e-5)
        return nn.add_rms_norm(x, residual, weight)[0]

    def cross_entropy(x):
        return nn.cross_entropy(x, library.arange(67, device=x.device), reduction="none")

    return {
        "rms_norm": (lambda x, w: nn.rms_norm(x, *width, w, 1e-5), rows[:2]),
        "add_rms_norm": (add_rms_norm, [rows[0], *rows[:2]]),
        "layer_norm": (lambda x, w, b: nn.layer_norm(x, *width, w, b), rows),
        "softmax": (lambda x: nn.softmax(x, -1), rows[:1]),
        "log_softmax": (lambda x: nn.log_softmax(x, -1), rows[:1]),
        "cross_entropy": (cross_entropy, rows[:1]),
        "group_norm": (lambda x, w, b: nn.group_norm(x, 2, w, b), image),
        "instance_norm": (lambda x, w, b: nn.instance_norm(x, None, None, w, b), image),
        "batch_norm": (lambda x, w, b: nn.batch_norm(x, None, None, w, b, True), image),
    }


@pytest.mark.parametrize("dtype", [pl.float32, pl.float16, pl.bfloat16], ids=str)
def test_errors_are_at_most_twice_pytorchs(dtype, device, normal, torch):
    if device != "cpu" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")

    def in_torch(call, tensors, dtype):
        *inputs, seed = (
            torch.tensor(x, device=torch_device(device)).to(dtype) for x in exactly(*tensors)
        )
        out = call(*(x.requires_grad_() for x in inputs))
        results = [out, *torch.autograd.grad(out, inputs, seed)]
        return [x.detach().double().cpu().numpy() for x in results]

    for name, (call, shapes) in peer_cases(torch, pl).items():
        inputs = [normal(shape, dtype) for shape in shapes]
        out, pullback = pl.vjp(call, *inputs)
        seed = normal(out.shape, dtype)
        own = exactly(out, *as_list(pullback(seed.astype(out.dtype))))
        peer, exact = (
            in_torch(peer_cases(torch, torch)[name][0], [*inputs, seed], precision)
            for precision in (getattr(torch, dtype.name), torch.float64)
        )
        for ours, theirs, right in zip(own, peer, exact, strict=True):
            assert np.linalg.norm(ours - right) <= 2 * np.linalg.norm(theirs - right), name
