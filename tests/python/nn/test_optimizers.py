"""Adam, Muon and L-BFGS, and what all optimizers share: groups, names, skipping and schedules."""

from functools import partial

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal, host, widest

WRAPS = pytest.mark.parametrize("wrap", [lambda f: f, pl.compile], ids=["eager", "compiled"])
KINDS = {
    "SGD": pl.optim.SGD,
    "momentum": partial(pl.optim.SGD, momentum=0.9, dampening=0.5),
    "Adam": partial(pl.optim.Adam, amsgrad=True),
    "AdamW": pl.optim.AdamW,
    "Muon": partial(pl.optim.Muon, ns_steps=1),
}


def stepping(optimizer, parameters, **options):
    def step(*gradients):
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        return optimizer.step(**options)

    return step


@WRAPS
@pytest.mark.parametrize("is_special", [False, True])
def test_adam_follows_its_definition(wrap, is_special, tensor, rng):
    x, *gradients = rng.normal(size=(6, 50))
    parameter = tensor(x, pl.float32, grad=True)
    optimizer = pl.optim.Adam(
        [parameter], 0.1, (0.8, 0.5), 1e-3, 0.2, is_special, maximize=is_special
    )
    step, mean, square, peak = wrap(stepping(optimizer, [parameter])), 0, 0, 0
    for count, gradient in enumerate(gradients, 1):
        step(tensor(gradient, pl.float32))
        g = (-gradient if is_special else gradient) + 0.2 * x
        mean, square = 0.8 * mean + 0.2 * g, 0.5 * square + 0.5 * g * g
        peak = np.maximum(peak, square) if is_special else square
        x = x - 0.1 * mean / (1 - 0.8**count) / (np.sqrt(peak / (1 - 0.5**count)) + 1e-3)
    assert_close(parameter, x, 1e-5, 1e-6)


@WRAPS
@pytest.mark.parametrize(
    ("shape", "options", "factor"),
    [((8, 2), {}, 2), ((3, 5, 5), {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}, 1)],
)
def test_muon_follows_its_definition(wrap, shape, options, factor, tensor, rng):
    x, *gradients = rng.normal(size=(4, *shape))
    parameter = tensor(x, pl.float32, grad=True)
    optimizer = pl.optim.Muon([parameter], 0.1, 0.2, 0.9, ns_dtype=pl.float32, **options)
    step, buffer = wrap(stepping(optimizer, [parameter])), 0
    for g in gradients:
        step(tensor(g, pl.float32))
        buffer = 0.9 * buffer + 0.1 * g
        update = buffer if options else 0.9 * buffer + 0.1 * g
        u, s, vt = np.linalg.svd(update.reshape(len(x), -1), full_matrices=False)
        s /= np.linalg.norm(s)
        for _ in range(5):
            s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
        x = x * (1 - 0.1 * 0.2) - 0.1 * factor * (u * s @ vt).reshape(shape)
    assert_close(parameter, x, 1e-4, 1e-5)


def rosenbrock(point):
    def closure():
        loss = (100 * (point[1:] - point[:-1] ** 2) ** 2 + (1 - point[:-1]) ** 2).sum()
        loss.backward()
        return loss

    return closure


@WRAPS
def test_lbfgs_finds_a_minimum(wrap, tensor):
    point = tensor(np.array([-1.2, 1.0]), grad=True)
    optimizer = pl.optim.LBFGS([point], max_iter=100, line_search_fn="strong_wolfe")
    assert optimizer.step(wrap(rosenbrock(point))).item() == pytest.approx(24.2)
    assert_close(point, [1, 1], 1e-3)


def test_the_line_search_retreats_from_nan(tensor):
    point = tensor(np.array([3.0]), grad=True)

    def closure():
        loss = (point - pl.log(point)).sum()
        loss.backward()
        return loss

    pl.optim.LBFGS([point], lr=50, line_search_fn="strong_wolfe", max_eval=200).step(closure)
    assert_close(point, [1], 1e-2)


def test_lbfgs_resumes_exactly(device, tensor, tmp_path):
    make = partial(pl.optim.LBFGS, max_iter=4, history_size=2, line_search_fn="strong_wolfe")
    first = tensor([0.0, 0.5, -0.5], widest(device), grad=True)
    optimizer = make([first])
    optimizer.step(rosenbrock(first))
    pl.io.save(tmp_path / "state.safetensors", optimizer.state_dict())
    second = tensor(host(first), grad=True)
    resumed = make([second])
    resumed.load_state_dict(pl.io.load(tmp_path / "state.safetensors"))
    optimizer.step(rosenbrock(first)), resumed.step(rosenbrock(second))
    assert_equal(second, first)


@WRAPS
@pytest.mark.parametrize("kind", KINDS)
def test_a_skipped_step_leaves_no_trace(wrap, kind, tensor, rng):
    start, gradients = rng.normal(size=(2, 3)), rng.normal(size=(2, 2, 3))
    runs = []
    for skips in (False, True):
        parameters = [tensor(start, dtype, grad=True) for dtype in (pl.float32, pl.bfloat16)]
        optimizer = KINDS[kind]([{"params": [x]} for x in parameters], lr=0.1)
        step = wrap(stepping(optimizer, parameters, skip_nonfinite=skips))
        for g, poison in zip(gradients, (np.inf, np.nan), strict=True):
            spoiled = np.where(g == g.max(), poison, g)
            if skips:
                assert step(tensor(g, pl.float32), tensor(spoiled, pl.bfloat16)).item()
            assert not step(tensor(g, pl.float32), tensor(g, pl.bfloat16))
        runs.append([x.tobytes() for x in (*parameters, *optimizer.state_dict().values())])
    assert runs[0] == runs[1]


@WRAPS
def test_groups_have_their_own_options_and_keep_their_proportions(wrap, tensor):
    a, b, c = parameters = [tensor([1.0], grad=True) for _ in range(3)]
    optimizer = pl.optim.SGD([{"params": [a]}, {"params": [b], "lr": 0.25, "maximize": True}], 0.5)
    step = partial(wrap(stepping(optimizer, parameters)), *[tensor([1.0])] * 3)
    step()
    assert [x.item() for x in parameters] == [0.5, 1.25, 1]
    optimizer.add_param_group({"params": [c], "lr": 1})
    optimizer.lr = 2
    assert [group["lr"] for group in optimizer.param_groups] == [2, 1, 4]
    optimizer.param_groups[0]["lr"] = 0
    step()
    assert [x.item() for x in parameters] == [0.5, 2.25, -3]
    assert "1 parameters, lr=4.0, momentum=0" in repr(optimizer)


def test_state_by_name_survives_a_new_order_and_state_by_position_still_loads(tensor):
    a, b = tensor([1.0], grad=True), tensor([1.0], grad=True)
    named, plain = pl.optim.AdamW({"a": a, "b": b}), pl.optim.AdamW([a, b])
    for optimizer in (named, plain):
        stepping(optimizer, [a, b])(tensor([10.0]), tensor([20.0]))
    assert set(named.state_dict()) == {
        f"{x}.{y}" for x in "ab" for y in ("step", "exp_avg", "exp_avg_sq")
    }
    for source, groups in [
        (named, [("b", b), ("a", a)]),
        (plain, [{"params": {"a": a}}, {"params": {"b": b}}]),
    ]:
        fresh = pl.optim.AdamW(groups)
        fresh.load_state_dict(source.state_dict())
        assert [fresh.state_dict()[f"{x}.exp_avg"].item() for x in "ab"] == pytest.approx([1, 2])
    with pytest.raises(ValueError, match=r'has no "b.step".*lacks "c.step"'):
        pl.optim.AdamW({"a": a, "c": b}).load_state_dict(named.state_dict())


def test_schedules():
    schedules = pl.optim.schedules
    for schedule, rates in [
        (schedules.linear(4, 2, end=1), [4, 2.5, 1, 1]),
        (schedules.cosine(5, 3, end=1), [5, 4, 2, 1, 1]),
        (schedules.step(8, 2, gamma=0.5), [8, 8, 4, 4, 2]),
        (schedules.warmup(schedules.linear(4, 2), 4), [1, 2, 3, 4, 4, 2, 0]),
    ]:
        assert [schedule(step) for step in range(len(rates))] == pytest.approx(rates)
    with pytest.raises(ValueError, match="0 steps"):
        schedules.cosine(1, 0)


def test_bad_arguments_are_named():
    x, y = pl.ones(2), pl.ones(2)
    zero_first = pl.optim.SGD([{"params": [x], "lr": 0}, {"params": [y]}])
    assert isinstance(zero_first, pl.optim.Optimizer)
    for call, error, message in [
        (lambda: pl.optim.SGD([{"params": [x]}, {"params": [y, x]}]), ValueError, "2 is also"),
        (lambda: pl.optim.SGD([{"params": [x], "rate": 1}]), TypeError, "no option rate"),
        (lambda: pl.optim.SGD([{"params": x}]), TypeError, "one Tensor"),
        (lambda: pl.optim.SGD([("a", x), ("a", y)]), ValueError, 'called "a"'),
        (lambda: pl.optim.SGD([{"params": [x]}, {"params": {"a": y}}]), ValueError, "names"),
        (lambda: setattr(zero_first, "lr", 1), ValueError, "rate of each group"),
        (lambda: zero_first.param_groups[0].__setitem__("momentum", 1), ValueError, "fixed"),
        (lambda: pl.optim.Muon(pl.nn.Linear(2, 2)), ValueError, r"bias is \[2\]"),
        (lambda: pl.optim.LBFGS([x.astype(pl.float16)]), TypeError, "coarse"),
        (lambda: pl.optim.LBFGS([x]).step(lambda: None), TypeError, "returned a NoneType"),
        (lambda: pl.optim.LBFGS([x]).load_state_dict({}), ValueError, 'lacks "moves"'),
    ]:
        with pytest.raises(error, match=message):
            call()
