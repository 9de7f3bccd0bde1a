import itertools

import numpy as np
import pytest

import plait as pl
from records import losses
from support import assert_close, assert_equal, gradients, host
from support.memory import peak_bytes

nn = pl.nn
REDUCTIONS = ["mean", "sum", "none"]


def calls(rng):
    """Each function's name, its floating arguments, its other arguments, and its options."""
    x, y, shares = rng.normal(0, 2, (6, 5)), rng.normal(size=(6, 5)), rng.dirichlet([1] * 5, 6)
    targets, weight = np.array([0, 4, -100, 2, 2, 1]), rng.uniform(0.5, 2, 5)
    for how in ({"reduction": name} for name in REDUCTIONS):
        yield "mse_loss", [x, y], [], how
        yield "l1_loss", [x, y], [], how
        yield "huber_loss", [x, y], [], how | {"delta": 0.7}
        yield "binary_cross_entropy_with_logits", [x, shares], [], how
        weights = {"weight": shares, "pos_weight": weight}
        yield "binary_cross_entropy_with_logits", [x], [shares], how | weights
        yield (
            "kl_div",
            [x, shares],
            [],
            how | {"reduction": how["reduction"].replace("mean", "batchmean")},
        )
        for weights, smoothing in itertools.product([{}, {"weight": weight}], [0, 0.1, 1]):
            options = how | weights | {"label_smoothing": smoothing}
            yield "cross_entropy", [x], [targets], options
            yield "cross_entropy", [x, shares], [], options
            yield "nll_loss", [x], [targets], how | weights
    yield "kl_div", [x, y], [], {"reduction": "sum", "log_target": True}
    yield "normalize", [x * (targets > 0)[:, None]], [], {"eps": 0.1}
    yield "normalize", [x], [], {"p": 3}
    yield "cosine_similarity", [x[:, None], y], [], {}
    for name in ["log_sigmoid", "hardswish", "mish"]:
        yield name, [np.append(x * 5, 0)], [], {}


def test_values_and_gradients_are_pytorchs(torch, rng):
    for name, floats, others, options in calls(rng):

        def call(function, convert, *tensors, others=others, options=options):
            named = {k: convert(x) if isinstance(x, np.ndarray) else x for k, x in options.items()}
            return function(*tensors, *map(convert, others), **named)

        theirs = [torch.tensor(x, requires_grad=True) for x in floats]
        ours = [pl.asarray(x) for x in floats]
        for x in ours:
            x.requires_grad = True
        function = getattr(torch.nn.functional, name.replace("log_sig", "logsig"))
        expected, found = (
            call(function, torch.tensor, *theirs),
            call(getattr(nn, name), pl.asarray, *ours),
        )
        seed = rng.normal(size=found.shape)
        expected.backward(torch.tensor(seed))
        found.backward(pl.asarray(seed))
        pairs = [
            (found, expected.detach()),
            *((x.grad, y.grad) for x, y in zip(ours, theirs, strict=True)),
        ]
        for x, y in pairs:
            np.testing.assert_allclose(host(x), y, 1e-7, 1e-12, err_msg=f"{name} {options}")


def test_what_is_ruled_out_costs_nothing():
    x, shares = pl.asarray([[0, 0, -np.inf]]), pl.asarray([[0.5, 0.5, 0]])
    assert_close(nn.cross_entropy(x, shares), np.log(2))
    assert_equal(gradients(lambda y: nn.cross_entropy(y, shares), [x])[0], [[0, 0, 0]])
    assert_close(nn.kl_div(x, shares, "sum"), -np.log(2))
    assert_close(nn.kl_div(x, pl.log(shares), "sum", log_target=True), -np.log(2))
    logits, labels = pl.asarray([np.inf, -np.inf, 200, -200]), pl.asarray([True, False] * 2)
    assert_close(
        nn.binary_cross_entropy_with_logits(logits, labels, reduction="none"), [0] * 4, atol=1e-37
    )
    assert_equal(
        nn.binary_cross_entropy_with_logits(logits, ~labels, reduction="none"),
        [np.inf, np.inf, 200, 200],
    )


def test_hubers_slope_at_an_infinite_error_is_delta(device):
    def loss(x):
        return nn.huber_loss(x, pl.zeros_like(x), reduction="none", delta=2)

    x = pl.asarray([np.inf, -np.inf, 1.0], device=device)
    values, tangents = pl.jvp(loss, [x], [pl.ones_like(x)])
    assert_equal(values, [np.inf, np.inf, 0.5])
    assert_equal(tangents, [2, -2, 1])
    assert_equal(pl.vjp(loss, x)[1](pl.ones_like(x))[0], [2, -2, 1])


def test_an_ignored_row_may_hold_anything():
    x, targets = pl.asarray([[np.nan, np.inf], [0.0, 0.0]]), pl.asarray([-100, 1])
    loss, gradient = pl.value_and_grad(nn.cross_entropy)(x, targets, label_smoothing=0.5)
    assert_close(loss, np.log(2))
    assert_equal(gradient, [[0, 0], [0.25, -0.25]])
    assert_equal(nn.nll_loss(x, targets), 0)


def head(rng, dtype, device, rows=50, width=32, classes=40):
    x = pl.asarray(rng.normal(size=(rows, width)), dtype=dtype, device=device)
    weight, bias = (
        pl.asarray(rng.normal(0, 0.2, shape), dtype=pl.float32, device=device)
        for shape in [(classes, width), classes]
    )
    targets = np.where(rng.random(rows) < 0.2, -100, rng.integers(0, classes, rows))
    return x, weight, bias, pl.asarray(targets, device=device)


@pytest.mark.parametrize(("reduction", "smoothing"), [("mean", 0.0), ("none", 0.1)])
def test_the_chunked_loss_is_that_of_the_two_steps(reduction, smoothing, device, rng):
    *inputs, targets = head(rng, pl.bfloat16, device)
    options = {"reduction": reduction, "label_smoothing": smoothing}

    def with_gradients(f):
        return lambda *inputs: [f(*inputs), *gradients(lambda *xs: f(*xs) * 4, inputs)]

    fused = with_gradients(
        lambda x, w, b: nn.linear_cross_entropy(x, w, targets, b, chunk_size=16, **options)
    )
    expected = with_gradients(lambda *xs: nn.cross_entropy(nn.linear(*xs), targets, **options))(
        *inputs
    )
    for found in (fused(*inputs), pl.compile(fused)(*inputs)):
        for x, y in zip(found, expected, strict=True):
            assert x.dtype == y.dtype
            assert_close(x, y, rtol=0, atol=abs(y).max().item() / 64)


def test_the_chunked_loss_takes_a_packed_head_and_no_rows(rng):
    x, weight, _, targets = head(rng, pl.float32, "cpu")
    blocks = weight.astype(pl.quant.q8_0)
    expected = pl.value_and_grad(lambda y: nn.cross_entropy(nn.linear(y, blocks), targets))(x)
    for given in (blocks, nn.pack(blocks)):
        found = pl.value_and_grad(
            lambda y, w=given: nn.linear_cross_entropy(y, w, targets, chunk_size=7)
        )(x)
        for a, b in zip(found, expected, strict=True):
            # How a product with a packed weight rounds x depends on the number of rows.
            assert pl.linalg.vector_norm(a - b) <= 0.01 * pl.linalg.vector_norm(b)
    assert_equal(nn.linear_cross_entropy(x[:0], weight, targets[:0], reduction="sum"), 0)


@pytest.mark.parametrize("wrap", [lambda f: f, pl.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_the_chunked_loss_never_holds_the_logits(wrap, reduction, rng):
    x, weight, _, targets = head(rng, pl.float32, "cpu", rows=2048, width=8, classes=1000)

    @wrap
    def step(*inputs):
        return gradients(
            lambda x, w: nn.linear_cross_entropy(x, w, targets, reduction=reduction), inputs
        )

    assert peak_bytes("cpu", lambda: step(x, weight)) < 0.35 * 2048 * 1000 * 4
    expected = losses.linear_cross_entropy(host(x), host(weight), host(targets))
    assert_close(nn.linear_cross_entropy(x, weight, targets), expected, rtol=1e-5)


X, ROWS = pl.ones((3, 4)), pl.asarray([0, 1, 2])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.mse_loss(X[:, :1], X[:, 0]), ValueError, r"mse_loss: the target is \[3\]"),
        (lambda: nn.l1_loss(ROWS, ROWS), TypeError, "must be floating"),
        (lambda: nn.mse_loss(X, X, "batchmean"), ValueError, "unknown reduction"),
        (lambda: nn.huber_loss(X, X, delta=0), ValueError, "delta is 0"),
        (lambda: nn.binary_cross_entropy_with_logits(X, X, pos_weight=ROWS), ValueError, "pos_w"),
        (lambda: nn.cross_entropy(X, ROWS, label_smoothing=2), ValueError, "smoothing is 2"),
        (lambda: nn.cross_entropy(X, ROWS, weight=ROWS), ValueError, r"weight is \[3\]"),
        (lambda: nn.cross_entropy(X, ROWS - 1, label_smoothing=0.1), IndexError, "-1"),
        (lambda: nn.nll_loss(X, ROWS + 2), IndexError, "nll_loss.* 4"),
        (lambda: nn.linear_cross_entropy(X, X, ROWS + 1), IndexError, "3"),
        (lambda: nn.linear_cross_entropy(X, X, ROWS[1:]), ValueError, r"targets \[2\]"),
        (lambda: nn.linear_cross_entropy(X, X, ROWS, chunk_size=0), ValueError, "chunk_size is 0"),
        (lambda: nn.normalize(X[0]), IndexError, "normalize"),
    ],
)
def test_a_mistake_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
