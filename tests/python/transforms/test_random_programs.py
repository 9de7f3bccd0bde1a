"""Seeded random programs with views, writes and loops, against NumPy and finite differences."""

import functools
import os
import random
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait as pl
from support import assert_close, host

SEEDS = range(int(os.environ.get("PLAIT_TEST_PROGRAMS", "40")))
SHAPES = [(4, 6), (6, 4), (6,)]


def random_view(shape, choose):
    key = tuple(
        choose.choice([np.s_[:], np.s_[::-1], np.s_[1:], np.s_[:-1], np.s_[::2], -1, np.s_[:1]])
        if size > 1
        else np.s_[:]
        for size in shape
    )
    if all(isinstance(item, int) for item in key):
        key = (*key, None)
    return choose.choice([lambda x: x[key]] * 2 + [lambda x: x.transpose(), lambda x: x[None]])


def softmax(xp, x):
    return pl.nn.softmax(x) if xp is pl else np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def scan(xp, f, carry, xs, reverse=False, checkpoint=False):
    if xp is pl:
        return pl.scan(f, carry, xs, reverse=reverse, checkpoint=checkpoint)
    ys = [None] * len(xs)
    for i in reversed(range(len(xs))) if reverse else range(len(xs)):
        carry, y = f(carry.copy(), xs[i])
        ys[i] = y.copy()
    return carry.copy(), np.stack(ys)


def cond(xp, predicate, if_true, if_false, x):
    if xp is pl:
        return pl.cond(predicate, if_true, if_false, x)
    return (if_true if predicate else if_false)(x).copy()


def count_down(xp, body, x, count):
    def step(carry):
        return carry[0] - 1, body(carry[1])

    if xp is pl:
        return pl.while_loop(lambda carry: carry[0] > 0, step, (count, x))[1]
    return functools.reduce(lambda carry, _: step(carry), range(count), (count, x.copy()))[1]


def write(operation):
    def run(xp, x, y):
        operation(xp, x, y)
        return x

    return run


UNARY = [
    lambda xp, x: xp.sin(x),
    lambda xp, x: x * 0.5 + 0.25,
    lambda xp, x: x.copy(),
    lambda xp, x: x.copy().reshape(-1),
    lambda xp, x: x.sum(axis=0, keepdims=True) / x.shape[0],
    lambda xp, x: x.mean(axis=-1, keepdims=True),
    lambda xp, x: xp.cumulative_sum(x, axis=-1) / x.shape[-1],
    lambda xp, x: xp.concat([x[:1], x[::-1]])[1:],
    lambda xp, x: x[[0, -1, 0]],
    lambda xp, x: xp.ones_like(x),
    lambda xp, x: xp.tanh(x[None] @ x[None].mT),
    softmax,
]
BINARY = [
    lambda xp, x, y: x + y,
    lambda xp, x, y: xp.tanh(x * y),
    write(lambda xp, x, y: x.__setitem__(..., y)),
    write(lambda xp, x, y: x.__iadd__(y)),
    write(lambda xp, x, y: x.__imul__(xp.cos(y))),
    write(lambda xp, x, y: x.__setitem__([-1], 0.5)),
]


def random_control(shapes, choose, depth, differentiable):
    """A loop or a branch over x, whose body is a random program that also captures y."""
    programs = [
        make_program(choose.random(), shapes, choose.randrange(1, 5), depth + 1, differentiable)
        for _ in range(2)
    ]
    kind = choose.choice(["scan", "cond", *([] if differentiable else ["while"])])
    options = {"reverse": choose.random() < 0.5, "checkpoint": choose.random() < 0.5}
    count, threshold = choose.randrange(6), choose.choice([-9, 9])

    def body(xp, which, x, y):
        results = programs[which](xp, [x.copy(), y.copy()], read_from_copies)
        last = results[0] if results[0].shape == x.shape else results[0].mean()
        return xp.sin(x * 0.5 + last + results[1].mean())

    def control(xp, x, y):
        first, second = (functools.partial(body, xp, which, y=y) for which in (0, 1))
        if kind == "cond":
            return cond(xp, xp.tanh(y.sum()) > threshold, first, second, x)
        if kind == "while":
            return count_down(xp, first, x, count)
        xs = xp.stack([x * (0.1 * i) for i in range(count + 1)])
        carry, ys = scan(xp, lambda c, entry: (first(c + entry), c * entry), x, xs, **options)
        return carry + ys[0] - ys.mean(axis=0)

    control.only_reads = True
    return control


def make_program(seed, shapes=SHAPES, length=25, depth=0, differentiable=True):
    """A function of a namespace and arrays of these shapes, which it may write to."""
    choose = random.Random(seed)
    values = [np.zeros(shape) for shape in shapes]
    steps = []
    while len(steps) < length:
        i = choose.choice([len(values) - 1, choose.randrange(len(values))])
        shape, kind = values[i].shape, choose.random()
        if depth < 2 and choose.random() < (0.04, 0.15)[depth] and len(shape) < 3:
            j = choose.randrange(len(values))
            control = random_control([shape, values[j].shape], choose, depth, differentiable)
            step = control, [i, j]
        elif kind < 0.25:
            view = random_view(shape, choose)
            step = (lambda _, x, view=view: view(x)), [i]
        elif kind < 0.55:
            step = choose.choice(UNARY), [i]
        else:
            fits = [j for j, y in enumerate(values) if y.shape in (shape, shape[-1:], (1,))]
            step = choose.choice(BINARY), [i, choose.choice(fits)]
        result = step[0](np, *(values[j] for j in step[1]))
        if result.ndim <= 4 and result.size <= 200:
            steps.append(step)
            values.append(result)
    returned = [len(values) - 1, *choose.sample(range(len(values)), 3)]

    def run(xp, inputs, protect=lambda _, operands: operands):
        values = list(inputs)
        for operation, sources in steps:
            values.append(operation(xp, *protect(operation, [values[j] for j in sources])))
        return [values[j] for j in returned]

    return run


def draw(rng):
    return [rng.uniform(-1, 1, shape) for shape in SHAPES]


@pytest.mark.parametrize("seed", SEEDS)
def test_eager_and_compiled_follow_numpy(seed, tensor, rng):
    program = make_program(seed, differentiable=False)
    eager, compiled = ([tensor(x, pl.float32) for x in draw(rng)] for _ in range(2))
    # One input is captured, and the rest are arguments.
    replayed = pl.compile(lambda *others: program(pl, [compiled[0], *others]))
    for _ in range(3):
        arrays = draw(rng)
        for x, array in zip(eager + compiled, arrays * 2, strict=True):
            x.assign(tensor(array, pl.float32))
        expected = [*program(np, arrays), *arrays]
        for results in ([*program(pl, eager), *eager], [*replayed(*compiled[1:]), *compiled]):
            for x, value in zip(results, expected, strict=True):
                assert_close(x, value, 1e-4, 1e-4)


def read_from_copies(operation, operands):
    """A gradient may save what an operation reads, which a later write would make an error."""
    if operation in UNARY or operation in BINARY[:2] or hasattr(operation, "only_reads"):
        return [x.copy() for x in operands]
    return [operands[0], *(x.copy() for x in operands[1:])]


@pytest.mark.parametrize("seed", SEEDS)
def test_derivatives_follow_finite_differences(seed, tensor, rng):
    program, point, direction = make_program(seed), draw(rng), draw(rng)

    def loss(xp, inputs):
        results = program(xp, [x.copy() for x in inputs], read_from_copies)
        return sum(xp.sin(y + i).sum() for i, y in enumerate(results))

    def along(step):
        return loss(np, [x + step * d for x, d in zip(point, direction, strict=True)])

    def f(*inputs):
        return loss(pl, inputs)

    def inner(left, right):
        return sum(np.vdot(host(a), host(b)) for a, b in zip(left, right, strict=True))

    x, v = ([tensor(a, pl.float32) for a in arrays] for arrays in (point, direction))
    slope = pytest.approx((along(1e-5) - along(-1e-5)) / 2e-5, rel=2e-3, abs=2e-3)
    bend = pytest.approx((along(1e-4) - 2 * along(0) + along(-1e-4)) / 1e-8, rel=2e-3, abs=2e-3)
    for wrap in (lambda f: f, pl.compile):
        assert inner(wrap(pl.grad(f, (0, 1, 2)))(*x), v) == slope
        assert wrap(pl.jvp)(f, x, v)[1].item() == slope
        assert inner(wrap(pl.hvp)(f, x, v), v) == bend
    assert inner(pl.grad(pl.compile(f), (0, 1, 2))(*x), v) == slope


class Scenario:
    """A model with state in objects and dicts, whose caller changes something before each call."""

    def __init__(self, seed, tensor, wrap):
        self.choose, self.rng, self.tensor = (
            random.Random(seed),
            np.random.default_rng(seed),
            tensor,
        )
        self.program = make_program(seed)
        self.weights = {"a": self.fresh(1, grad=True), "b": self.fresh(2, grad=True)}
        self.head = self.fresh(2, grad=True)
        self.parameters = [*self.weights.values(), self.head]
        self.settings = types.SimpleNamespace(training=True, scale=1.0)
        self.state = {"hidden": self.fresh(2)}
        kind = self.choose.choice([pl.optim.AdamW, functools.partial(pl.optim.SGD, momentum=0.5)])
        self.optimizer = kind(self.parameters, lr=0.01, weight_decay=0.5)
        self.hooks = []
        self.forward, self.train = wrap(self._forward), wrap(self._train)
        self.accumulate = wrap(self._accumulate)

    def fresh(self, which, grad=False):
        return self.tensor(self.rng.uniform(-1, 1, SHAPES[which]), pl.float32, grad=grad)

    def _results(self, x):
        a, b = self.weights.values()
        inputs = [x * self.settings.scale, a, b + self.state["hidden"]]
        results = self.program(pl, [y.copy() for y in inputs], read_from_copies)
        if self.settings.training:
            results[0] = results[0] * 0.5
        means = [y.mean() + pl.sin(x).sum() for y in results[:2]]
        # The last has an infinite derivative, and is never used.
        return [*means, (x * self.head).sum(), pl.sqrt(0 * self.head)]

    def _forward(self, x):
        results = self._results(x)
        self.state["hidden"] = pl.tanh(self.state["hidden"] + results[0].detach())
        return results

    def _accumulate(self, x):
        self._results(x)[1].backward()

    def _train(self, x, rate):
        self.optimizer.zero_grad()
        self.optimizer.lr = rate
        self._forward(x)[0].backward()
        self.optimizer.step()

    def change_something(self):
        choose, parameter = self.choose, self.choose.choice(self.parameters)
        match choose.randrange(7):
            case 0:
                parameter.requires_grad = not parameter.requires_grad
            case 1:
                self.settings.training = not self.settings.training
            case 2:
                self.settings.scale = choose.choice([0.5, 1.0, 2.0])
            case 3:
                self.state["hidden"] = self.fresh(2)
            case 4 if parameter.requires_grad:
                self.hooks.append(
                    parameter.register_hook(lambda g: pl.tanh(g) * self.settings.scale)
                )
            case 5 if self.hooks:
                self.hooks.pop().remove()
            case _:
                self.optimizer.zero_grad()

    def call_something(self):
        x = self.fresh(0, grad=True)
        match self.choose.randrange(3):
            case 0:
                self.train(x, self.choose.choice([0.01, 0.02]))
            case 1:
                results = self.forward(x)
                sum(self.choose.sample(results[:3], self.choose.choice([1, 2]))).backward()
                self.optimizer.step()
            case 2:
                with ThreadPoolExecutor(3) as pool:
                    list(pool.map(self.accumulate, [x, self.fresh(0, True), self.fresh(0, True)]))
        gradients = [y.grad for y in (x, *self.parameters)]
        return [self.state["hidden"], *self.parameters, *gradients]


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_programs_with_changing_state_follow_eager(seed, tensor):
    eager, compiled = (Scenario(seed, tensor, wrap) for wrap in (lambda f: f, pl.compile))
    for _ in range(12):
        eager.change_something()
        compiled.change_something()
        for x, expected in zip(compiled.call_something(), eager.call_something(), strict=True):
            assert (x is None) == (expected is None)
            if x is not None:
                assert_close(x.detach(), host(expected.detach()), 1e-3, 1e-3)
