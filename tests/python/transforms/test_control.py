"""scan, while_loop and cond, against Python's own loops and branches."""

import dataclasses
import gc
import json
import re

import numpy as np
import pytest

import plait as pl
from support import assert_close, host, processes
from support.memory import peak_bytes

# A loop over the first is one kernel, and over the second runs step by step.
WIDTHS = [3, 40]
WRAPS = pytest.mark.parametrize("wrap", [lambda f: f, pl.compile], ids=["eager", "compiled"])


def unrolled(f, carry, xs=None, length=None, reverse=False, checkpoint=False):
    ys = {}
    for i in range(length or len(xs))[:: -1 if reverse else 1]:
        carry, ys[i] = f(carry, None if xs is None else xs[i])
    return carry, None if ys[0] is None else pl.stack([ys[i] for i in sorted(ys)])


def assert_all_close(results, expected, tolerance=1e-4):
    for x, y in zip(results, expected, strict=True):
        assert_close(x.detach(), host(y.detach()), tolerance, tolerance)


def recurrent_loss(scan, **options):
    def loss(weight, start, xs):
        def step(carry, x):
            h, count = carry
            h = pl.tanh(h @ weight + x)
            return (h, count + 1), h * weight[0, 1] * count

        (h, _), ys = scan(
            step, (start, pl.zeros((), dtype=pl.int32, device=xs.device)), xs, **options
        )
        return pl.sin(h).sum() + pl.square(ys[1:] * 0.1).sum()

    return loss


@pytest.fixture
def problem(tensor, rng):
    def make(width, length=7):
        shapes = [(width, width), (width,), (length, width)]
        return [tensor(rng.normal(0, width**-0.5, shape), pl.float32) for shape in shapes]

    return make


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(("reverse", "checkpoint"), [(False, False), (True, True)])
def test_scan_and_its_derivatives_follow_a_plain_loop(width, reverse, checkpoint, problem):
    x, v = problem(width), problem(width)

    def derivatives(scan):
        f = recurrent_loss(scan, reverse=reverse, checkpoint=checkpoint)
        gradient = pl.grad(f, (0, 1, 2))
        return [*pl.jvp(f, x, v), *gradient(*x), *pl.hvp(f, x, v), *pl.jvp(gradient, x, v)[1]]

    expected = derivatives(unrolled)
    assert_all_close(derivatives(pl.scan), expected)
    compiled = pl.compile(lambda: derivatives(pl.scan))
    for _ in range(3):
        assert_all_close(compiled(), expected)


def test_third_derivatives(tensor):
    def power(x):
        return pl.scan(lambda c, _: (c * x, None), x, length=4)[0]

    def slope(f):
        return lambda x: pl.jvp(f, x, pl.ones_like(x))[1]

    x = tensor(2.0, pl.float32)
    assert pl.grad(pl.grad(pl.grad(power)))(x).item() == 240
    assert pl.grad(slope(slope(power)))(x).item() == 240


@WRAPS
def test_backward_reaches_captured_leaves(wrap, problem):
    weight, start, xs = problem(3)
    weight.requires_grad = True
    expected = pl.grad(recurrent_loss(unrolled))(weight, start, xs)
    loss = wrap(lambda: recurrent_loss(pl.scan)(weight, start, xs))
    for count in (1, 2):
        loss().backward()
        assert_all_close([weight.grad], [expected * count])


def test_functions_are_traced_once(tensor):
    calls = []

    def counted(name, f):
        return lambda *x: (calls.append(name), f(*x))[1]

    def f(x):
        sides = counted("true", pl.sin), counted("false", pl.cos)
        step = counted("step", lambda c, _: (pl.cond(c > 0, *sides, c), None))
        return pl.scan(step, x, length=50, checkpoint=True)[0]

    x = tensor(0.5, pl.float32)
    pl.grad(pl.grad(f))(x)
    pl.while_loop(counted("cond", lambda c: c < 9), counted("body", lambda c: c + 1), x)
    assert sorted(calls) == ["body", "cond", "false", "step", "true"]


def test_a_small_state_is_one_kernel(problem, tmp_path):
    x = problem(3, length=20)
    compiled = pl.compile(pl.grad(recurrent_loss(pl.scan)))
    compiled(*x)
    assert re.findall(r"(\w+)\(scan\)", compiled.explain()).count("LoopMap") == 2
    with pl.profile(tmp_path / "profile.json"):
        pl.scan(lambda c, x: (pl.nn.softmax(c) * x, c.max()), x[1], x[2])
    events = json.loads((tmp_path / "profile.json").read_text())["traceEvents"]
    # CUDA has a second track, with the times on the device.
    kernels = [event for event in events if event["ph"] == "X"]
    assert [event["name"] for event in kernels] == ["scan"] * len(
        {(x["pid"], x["tid"]) for x in kernels}
    )
    assert "LoopMap" in str(events)


@pytest.mark.parametrize("width", [2, 300])
@pytest.mark.parametrize(
    "dtype", [pl.bool_, pl.int8, pl.int64, pl.bfloat16, pl.float64, pl.complex64], ids=str
)
def test_each_step_rounds_as_eager_work_does(dtype, width, tensor, rng):
    xs = tensor(rng.uniform(-2, 3, (9, width)).astype("f4")).astype(dtype)

    def step(carry, x):
        a, b = carry
        return (b, a ^ x if dtype == pl.bool_ else a * 3 + x), pl.where(a == x, b, a)

    (a, b), ys = pl.scan(step, (xs[0], xs[1]), xs)
    expected = unrolled(step, (xs[0], xs[1]), xs)
    assert [x.tobytes() for x in (a, b, ys)] == [x.tobytes() for x in (*expected[0], expected[1])]


def test_a_long_scan_spans_launches(tensor):
    xs = tensor(np.arange(3_000_000 if tensor(0).device.type != "webgpu" else 20_000) % 7, pl.int32)
    total, ys = pl.scan(lambda c, x: (c + x * x - x, c), xs[0], xs, reverse=True)
    sums = np.cumsum((host(xs) ** 2 - host(xs))[::-1])
    assert total.item() == sums[-1]
    np.testing.assert_array_equal(host(ys)[-2::-1], sums[:-1])


@dataclasses.dataclass
class State:
    position: object
    steps: int = 0
    name: str = "state"


def test_trees_numbers_and_empty_scans(tensor):
    xs = {"a": tensor(np.arange(6.0).reshape(2, 3), pl.float32).T, "b": np.ones(3, "f4")}

    def step(carry, x):
        state = carry["state"]
        moved = State(state.position + x["a"].sum() * x["b"], state.steps + 1)
        return {"last": 1, "state": moved}, [x["a"][::-1], None, 2]

    carry, ys = pl.scan(step, {"state": State(0.0), "last": 0.0}, xs)
    assert (carry["state"].position.item(), carry["state"].steps.item()) == (15, 3)
    assert (carry["state"].name, carry["last"].item()) == ("state", 1)
    assert [ys[0].tolist(), ys[1], ys[2].tolist()] == [[[3, 0], [4, 1], [5, 2]], None, [2] * 3]

    carry, ys = pl.scan(lambda c, x: (c + x, x), xs["a"][0], xs["a"][:0])
    assert (carry.tolist(), ys.shape) == ([0, 3], (0, 2))
    assert pl.scan(lambda c, x: (c, x), None, length=2) == (None, None)


@pytest.mark.parametrize("width", [4, 300])
def test_a_step_may_write_to_its_carry(width, tensor):
    start, xs = tensor(np.ones(width), pl.float32), tensor([2, 3, 4], pl.float32)

    def f(scan, start, xs):
        def step(carry, x):
            carry[1] = carry[0].copy() * x
            carry[0] += carry[1]
            return carry, carry[:2].copy()

        carry, ys = scan(step, start if scan is pl.scan else start.copy(), xs)
        return pl.square(carry).sum() + ys.sum()

    found, expected = (
        pl.value_and_grad(f, (1, 2))(scan, start, xs) for scan in (pl.scan, unrolled)
    )
    assert_all_close([found[0], *found[1]], [expected[0], *expected[1]])
    assert start.tolist() == [1] * width


@WRAPS
@pytest.mark.parametrize("options", [{}, {"reverse": True, "checkpoint": True}], ids=str)
def test_steps_draw_as_a_plain_loop_does(wrap, options, tensor, device):
    def path(scan, scale):
        def step(c, _):
            return c * pl.random.normal(shape=2, device=device) + scale, c

        return pl.square(scan(step, scale, length=5, **options)[1]).sum()

    def twice(f, scan):
        pl.random.seed(1)
        return [f(scan, tensor([0.5, 1], pl.float32)) for _ in range(2)]

    assert_all_close(twice(wrap(pl.grad(path, 1)), pl.scan), twice(pl.grad(path, 1), unrolled))


def test_a_carry_without_a_cotangent_spoils_nothing(tensor):
    def f(x):
        return pl.scan(lambda c, _: ((c[0] * x, pl.sqrt(c[1] * x)), None), (x, 0.0), length=2)[0][0]

    assert pl.grad(f)(tensor(2.0, pl.float32)).item() == 12


def test_checkpoint_keeps_the_root_of_the_length(tensor, device):
    x = tensor(np.ones(2048), pl.float32)

    def states_kept(**options):
        f = pl.grad(lambda x: pl.scan(lambda c, _: (pl.sin(c), None), x, **options)[0].sum())
        return peak_bytes(device, lambda: f(x)) / x.nbytes

    assert states_kept(length=400) > 400
    assert states_kept(length=403, checkpoint=True) < 4 * 20


@WRAPS
@pytest.mark.parametrize("width", WIDTHS)
def test_while_loop_runs_as_often_as_needed(wrap, width, tensor):
    @wrap
    def roots(a, tolerance):
        def newton(carry):
            return (carry[0] + a / carry[0]) / 2, carry[1] + 1

        return pl.while_loop(lambda c: (abs(c[0] * c[0] - a) > tolerance * a).any(), newton, (a, 0))

    a = tensor(np.linspace(1, 1e6, width * 7 // 3), pl.float32)
    for tolerance, steps in [(1e-5, 13), (1e7, 0), (0.1, 11)]:
        x, count = roots(a, tensor(tolerance, pl.float32))
        assert count.item() == steps
        assert_close(x, host(a) if steps == 0 else np.sqrt(host(a)), max(tolerance, 1e-6))


def test_while_loop_never_steps_past_its_end(tensor):
    values = tensor(np.arange(21.0), pl.float32)

    def step(carry):
        i, out = carry
        out[i] = values[i] * 2
        return i + 1, out

    i, out = pl.while_loop(lambda carry: carry[0] < 21, step, (0, pl.zeros_like(values)))
    assert (i.item(), out.tolist()) == (21, list(range(0, 42, 2)))


@WRAPS
def test_while_loop_draws_anew_at_each_step(wrap, tensor, device):
    def draw(_):
        return pl.random.uniform(device=device)

    pl.random.seed(2)
    expected = next(x for x in iter(lambda: draw(0).item(), None) if x >= 0.9)
    pl.random.seed(2)
    assert wrap(pl.while_loop)(lambda x: x < 0.9, draw, tensor(0.0, pl.float32)).item() == expected


def test_while_loop_differentiates_forwards_only(tensor):
    def power(x):
        return pl.while_loop(lambda c: c < 20, lambda c: c * x, x)

    x = tensor(2.0, pl.float32)
    assert [y.item() for y in pl.jvp(power, x, pl.ones_like(x))] == [32, 80]
    with pytest.raises(ValueError, match="while_loop: has no reverse-mode derivative"):
        pl.grad(power)(x)


@WRAPS
@pytest.mark.parametrize("gathers", [False, True], ids=["both sides run", "one side runs"])
def test_cond_takes_nothing_from_the_other_side(wrap, gathers, tensor):
    def f(choose, x, scale):
        # For a negative x, the first side is NaN, and its index is out of range.
        def root(x):
            index = pl.where(x < 0, 99, 0)
            return (pl.sqrt(x[index] if gathers else x) * scale).sum()

        return choose(x[0] > 0, root, lambda x: (x**3).sum(), x)

    def plain(predicate, if_true, if_false, x):
        return (if_true if predicate else if_false)(x)

    def derivatives(choose, *x):
        def g(*x):
            return f(choose, *x)

        return [*pl.jvp(g, x, x), *pl.grad(g, (0, 1))(*x), *pl.hvp(g, x, x)]

    wrapped = wrap(derivatives)
    for sign in (1, -1, 1):
        x = tensor([4.0 * sign, 9.0 * sign], pl.float32), tensor(3.0, pl.float32)
        assert_all_close(wrapped(pl.cond, *x), derivatives(plain, *x))


def test_cond_takes_trees_and_plain_predicates(tensor):
    x = tensor([1.0, 2.0], pl.float32)
    result = pl.cond(
        x[:1] > 1, lambda p, n: {"a": p[0], "b": x[0]}, lambda p, n: {"b": n, "a": -x}, [x], 5
    )
    assert (result["a"].tolist(), result["b"].item()) == ([-1, -2], 5)
    assert pl.cond(False, None, lambda: 3) == 3


def scan_with(f, init=None, **options):
    init = {"h": [pl.ones(2)], "s": State(pl.ones(1))} if init is None else init
    return lambda: pl.scan(lambda c, x: (f(c), x), init, **(options or {"length": 2}))


def write_to(x):
    x[...] = 0
    return x


OUTSIDE = pl.ones(2)
YES = pl.asarray(True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            scan_with(lambda c: c | {"h": [c["h"][0][:1]]}),
            r"carry\['h'\]\[0\] is float32 \(2,\) bef",
        ),
        (scan_with(lambda c: c | {"s": State(pl.ones(1) > 0)}), r"\['s'\].position .* but bool"),
        (scan_with(lambda c: c | {"s": State(c["s"].position, 0.5)}), r"\.steps is int64 .* 0.5"),
        (scan_with(lambda c: c | {"h": []}), r"carry\['h'\] is a list of 1 .* a list of 0"),
        (scan_with(lambda c: [OUTSIDE], [None]), r"carry\[0\] is None"),
        (scan_with(lambda c: c, xs=[pl.ones(2), pl.ones(3)]), "tensor 1 of xs .* the length is 2"),
        (scan_with(lambda c: c, xs=pl.ones(())), "no axis"),
        (scan_with(lambda c: c, xs=None), "needs xs or a length"),
        (scan_with(lambda c: c, length=-1), "the length is -1"),
        (scan_with(lambda c: write_to(OUTSIDE), OUTSIDE), "writes to a tensor from outside"),
        (scan_with(lambda c: c * c[0].item(), OUTSIDE), "cannot read a value while tracing"),
        (lambda: pl.scan(lambda c, x: (c, write_to(x)), None, OUTSIDE), "that is no carry"),
        (lambda: pl.while_loop(lambda c: c < 2, pl.sin, OUTSIDE), "which is not one bool"),
        (lambda: pl.while_loop(lambda c: c < 2, pl.sin, 0), "carry is int64 .* but float32"),
        (lambda: pl.cond(OUTSIDE[0], pl.sin, pl.cos, OUTSIDE), "predicate is float32"),
        (lambda: pl.cond(YES, pl.sin, pl.sum, OUTSIDE), r"\(2,\) from if_true, but float32 \(\)"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert OUTSIDE.tolist() == [1, 1]


def test_a_gradient_notices_writes_to_what_a_loop_captured(tensor):
    x, factor = tensor(1.0, pl.float32, grad=True), tensor(2.0, pl.float32)
    y, _ = pl.scan(lambda c, _: (c * factor, None), x, length=3)
    factor += 1
    with pytest.raises(ValueError, match="overwritten"):
        y.backward()


def test_loops_keep_no_memory(problem, device):
    x = problem(40)
    gc.collect()
    before = pl.memory_stats(device).live_bytes
    pl.hvp(recurrent_loss(pl.scan, checkpoint=True), x, x)
    gc.collect()
    assert pl.memory_stats(device).live_bytes == before


INTERRUPTED = """
import signal, sys, plait as pl
signal.signal(signal.SIGALRM, signal.default_int_handler)
for width in (1, 300):
    x = pl.zeros(width, device=sys.argv[1])
    for loop in (
        lambda: pl.while_loop(lambda c: c[0] < 1, pl.negative, x),
        pl.compile(lambda: pl.scan(lambda c, _: (-c, None), x, length=1 << 50)),
    ):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            loop()
        except KeyboardInterrupt:
            print((x + 1).sum().item())
"""


def test_ctrl_c_ends_an_endless_loop(device):
    result = processes.python("-c", INTERRUPTED, device, timeout=120)
    assert result.stdout.split() == ["1.0", "1.0", "300.0", "300.0"], result.stderr


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_body_may_bring_constants_from_the_host(is_compiled, tensor, device):
    order, offsets = np.array([2, 0, 1]), pl.asarray([1.0, 2.0, 3.0])

    def step(x):
        return x[[1, 2, 0]][order] + (2 * offsets).to_device(device)

    def run(x):
        x = pl.scan(lambda carry, _: (step(carry), None), x, length=2)[0]
        x = pl.cond(x.sum() > 0, step, lambda y: y, x)
        return pl.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, step(c[1])), (0, x))[1]

    run = pl.compile(run) if is_compiled else run
    x = tensor([1.0, 5.0, 9.0], pl.float32)
    for _ in range(3):
        offsets += 1
        assert_close(run(x), host(step(step(step(step(step(x)))))), 0)
