"""What `compile` promises. `test_passes.py` checks what it fuses."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal, host


def counting(f):
    """`f` compiled, with the number of its traces in `traces`."""

    def traced(*args, **kwargs):
        compiled.traces += 1
        return f(*args, **kwargs)

    compiled = pl.compile(traced)
    compiled.traces = 0
    return compiled


def chain(x):
    """Enough kernels for a GPU to record."""
    for _ in range(4):
        x = pl.cumulative_sum(x, axis=-1)
    return x


def test_it_traces_once_for_each_signature(tensor):
    f = counting(lambda x, y, scale=1: {"sum": x * scale + y, "axes": x.ndim})
    assert isinstance(f, pl.Compiled)
    a, b = tensor([[1.0, 2.0], [3.0, 4.0]]), tensor([[1.0, 0.0], [0.0, 1.0]])
    calls = [
        (a, b),
        (a.T, b),
        (a, a),
        (a[0], b[1]),
        (a, b, 2),
        (a, b, 2.0),
        (a.astype(pl.int32), b),
    ]
    for _ in range(2):
        for x, y, *scale in calls:
            out = f(x, y, *scale)
            assert_equal(out["sum"], host(x) * (scale or [1])[0] + host(y))
            assert out["axes"] == x.ndim
    assert f(a[1], b[0])["sum"].tolist() == [4, 4]
    assert f.traces == len(calls)
    with pl.no_grad():
        f(a, b)
    assert f.traces == len(calls) + 1


def test_the_cache_is_bounded(device):
    f = counting(chain)
    for size in [*range(1, 40), 39]:
        f(pl.ones(size, device=device))
    assert f.traces == 39
    f(pl.ones(1, device=device))
    assert f.traces == 40


def test_results_belong_to_the_caller(device):
    f = pl.compile(
        lambda x: (chain(x), pl.asarray([1.0], device=device), pl.empty(3, device=device))
    )
    for size in (3, 2**19):  # A GPU copies the small ones out.
        arguments = [pl.zeros(size, device=device) for _ in range(5)]
        for i, x in enumerate(arguments):
            x[-1] = i
        for _ in range(3):
            results = [f(x) for x in arguments]
            assert [last[-1].item() for last, _, _ in results] == list(range(5))
            results[0][1].assign(7)
            assert results[1][1].item() == 1


def test_captured_tensors_are_read_and_written_where_they_live(tensor):
    weight, total = tensor([1.0, 2.0]), tensor([0.0, 0.0])

    @pl.compile
    def f(x):
        total.__iadd__(chain(weight) * x)
        x[0] += 1

    x = tensor([1.0, 1.0])
    for _ in range(4):
        f(x)
        weight *= 2
    assert (total.tolist(), x.tolist()) == ([1 + 4 + 12 + 32, 6 * 15], [5, 1])


def test_an_argument_that_is_also_captured(tensor):
    state = tensor([1.0, 2.0, 3.0])

    @pl.compile
    def f(x):
        state.__iadd__(1)
        return x * 2

    other = tensor([0.0, 0.0])
    calls = [other, state[:2], state[1:], other, state[:2]]
    assert [f(x).tolist() for x in calls] == [[0, 0], [6, 8], [10, 12], [0, 0], [12, 14]]


def test_overlapping_arguments_and_writes(tensor):
    add = pl.compile(lambda a, b: a.__iadd__(b) * 1)
    x = tensor([1, 10, 100, 1000])
    add(x[1:], x[:-1])
    assert x.tolist() == [1, 11, 110, 1100]
    add(x[:-1], x[1:])
    assert x.tolist() == [12, 121, 1210, 1100]


def test_memory_that_is_borrowed_twice_is_refused_if_written():
    memory = np.zeros(4, np.float32)
    a, b = pl.asarray(memory[1:]), pl.asarray(memory[:-1])
    assert pl.compile(pl.add)(a, b).tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="compile: writes to borrowed memory"):
        pl.compile(lambda a, b: a.__iadd__(b))(a, b)


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda params: pl.optim.AdamW(params, weight_decay=0.5),
        lambda params: pl.optim.SGD(params, momentum=0.9, dampening=0.1),
        pl.optim.SGD,
    ],
)
def test_training_follows_eager_with_a_changing_rate_and_dropout(device, make_optimizer):
    def train(wrap):
        pl.random.seed(0)
        shapes = [(10, 8), (16, 8), (16,), (10, 16)]
        params = [pl.random.normal(shape=shape, device=device) for shape in shapes]
        for x in params:
            x.requires_grad = True
        optimizer = make_optimizer(params)

        @wrap
        def step(ids):
            optimizer.zero_grad()
            x = pl.nn.layer_norm(pl.nn.embedding(ids, params[0]))
            x = pl.nn.dropout(pl.nn.linear(x, *params[1:3], activation="gelu"), 0.25)
            loss = pl.nn.cross_entropy(pl.nn.linear(x, params[3]), (ids + 1) % 10)
            loss.backward()
            pl.optim.clip_grad_norm(params, 1.0)
            optimizer.step()
            return loss

        losses = []
        for i in range(8):
            optimizer.lr = 0.1 / (1 + i)
            losses.append(step(pl.random.integers(0, 10, shape=12, device=device)).detach())
        state = list(optimizer.state_dict().values())
        return [pl.stack(losses), *(x.detach() for x in params), *(x.grad for x in params), *state]

    for x, eager in zip(train(pl.compile), train(lambda f: f), strict=True):
        assert_close(x, host(eager), 1e-3, 1e-4)


def test_grad_accumulates_as_it_does_eagerly(tensor):
    weight = tensor([1.0, 2.0], grad=True)
    f = counting(lambda x: (chain(weight * x)[0] + (weight * x).sum()).backward())
    x, other = tensor([1.0, 3.0], grad=True), tensor([1.0, 3.0], grad=True)
    for count in range(1, 5):
        f(x)
        assert (weight.grad.tolist(), x.grad.tolist()) == ([2 * count, 3 * count], [2 * count] * 2)
    kept, weight.grad = weight.grad, None
    f(other)
    assert (kept.tolist(), weight.grad.tolist(), other.grad.tolist()) == ([8, 12], [2, 3], [2, 2])
    assert (x.grad.tolist(), f.traces) == ([8, 8], 2)


def test_a_leaf_that_is_an_argument_and_a_parameter(tensor):
    weight = tensor([4.0], grad=True)
    optimizer = pl.optim.SGD([weight], lr=0.25)

    @pl.compile
    def step(x):
        (x * x).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    for expected in (2, 1, 0.5):
        step(weight)
        assert (weight.item(), weight.grad) == (expected, None)


def test_hooks_run_once_and_their_work_is_replayed(tensor):
    x, calls = tensor([1.0], grad=True), []
    x.grad = tensor([0.0])
    x.register_hook(lambda g: calls.append(1) or g * 10)
    f = pl.compile(lambda x: (x * 2).sum().backward())
    for _ in range(3):
        f(x)
    assert (x.grad.item(), calls) == (60, [1])


@pytest.mark.parametrize("engine", ["philox", "threefry", "pcg64", "xoshiro256"])
def test_draws_are_those_of_eager_calls(device, engine):
    def draws(wrap):
        generator = pl.random.Generator(5, engine)
        options = {"shape": 37, "device": device, "generator": generator}
        f = wrap(lambda: [chain(pl.random.integers(0, 9, **options)), pl.random.uniform(**options)])
        start = generator.state
        results = [x for _ in range(3) for x in f()]
        generator.state = start
        return [*results, *f(), generator.state]

    for x, eager in zip(draws(pl.compile), draws(lambda f: f), strict=True):
        assert_equal(x, host(eager))


def test_a_generator_restarts_only_if_it_is_the_functions_own(device):
    kept = []

    @pl.compile
    def f():
        kept.append(pl.random.Generator(1))
        return [g.bits(2, device=device) for g in (pl.random.Generator(1), kept[0])]

    (own, first), (again, second) = f(), f()
    assert own.tolist() == again.tolist() == first.tolist() != second.tolist()


def test_results_differentiate(tensor):
    def run(wrap):
        weight, x = tensor([[1.0, -2.0], [0.5, 3.0]], grad=True), tensor([[0.1, 0.2]], grad=True)
        f = wrap(lambda x: (pl.tanh(chain(x) @ weight), x.argmax(), x))
        for _ in range(3):
            (y, _, same), (z, _, _) = f(x * 0.5), f(x * -1)
            (y * z + same).sum().backward()
        return x.grad, weight.grad, pl.grad(lambda x: f(x)[0].sum())(x).detach()

    for x, eager in zip(run(pl.compile), run(lambda f: f), strict=True):
        assert_close(x, host(eager), 1e-5)


def test_a_gradient_is_right_or_an_error(tensor):
    x, scale = tensor([2.0], grad=True), tensor([3.0])
    cube = pl.compile(lambda x: (x**3 * scale).sum())
    for call in (lambda: pl.hessian(cube)(x), lambda: pl.jvp(cube, x, x)):
        with pytest.raises(ValueError, match="only a first derivative"):
            call()
    assert pl.compile(pl.hessian(cube))(x).item() == 36

    bump = pl.compile(lambda: scale.__iadd__(1))
    for y in (lambda: cube(x), lambda: (x * scale).sum()) * 2:
        loss = y()
        bump()
        with pytest.raises(ValueError, match="overwritten since"):
            loss.backward()
    with pytest.raises(ValueError, match="gradient of argument 0"):
        pl.compile(lambda a: a.__iadd__(x))(tensor([0.0]))
    with pytest.raises(ValueError, match="computed outside"):
        pl.compile(lambda a: a.sum().backward())(x * 2)


def test_reading_while_tracing_is_an_error_that_changes_nothing(device, tensor):
    weight, leaked = tensor([1.0, 2.0], grad=True), []
    state = pl.random.default_generator(device).state

    def f(read):
        pl.nn.dropout(weight, 0.5).sum().backward()
        weight.detach().assign(0)
        doubled = weight * 2
        leaked.append(doubled)
        read(doubled)

    for read in (pl.Tensor.tolist, pl.nonzero, lambda x: x[x > 0], lambda x: bool(x.sum())):
        with pytest.raises(ValueError, match="while tracing"):
            pl.compile(f)(read)
    with pytest.raises(ZeroDivisionError):
        pl.compile(f)(lambda _: 1 / 0)
    assert (weight.tolist(), weight.grad) == ([1, 2], None)
    assert_equal(pl.random.default_generator(device).state, host(state))
    for use in (lambda: leaked[0] + 1, pl.compile(lambda: leaked[0] + 1)):
        with pytest.raises(ValueError, match="has no value"):
            use()
    with pytest.raises(TypeError, match="compile: arguments must be tensors or hashable"):
        pl.compile(f)(np.zeros(2))


def test_replays_report_bad_indices_and_go_on(device, tensor):
    f = pl.compile(lambda i: chain(pl.arange(3, device=device)[i]))
    for _ in range(3):
        with pytest.raises(IndexError, match="index 7"):
            f(tensor([7])).tolist()
        assert f(tensor([2])).tolist() == [2]


def test_a_tensor_that_the_function_keeps_is_not_overwritten(tensor):
    kept = []
    f = pl.compile(lambda x: kept.append(x * 2) or kept[0])
    first, second = f(tensor(1.0)), f(tensor(2.0))
    assert (first.item(), second.item(), [x.item() for x in kept]) == (2, 2, [2, 4])


def test_methods_and_nested_calls(tensor):
    class Model:
        scale = 2

        @pl.compile
        def forward(self, x):
            return x * self.scale

    model = Model()
    outer = pl.compile(lambda x: model.forward(x) + 1)
    assert (model.forward(tensor(3.0)).item(), outer(tensor(3.0)).item()) == (6, 7)
    assert outer.explain().startswith("1 steps")


def nested_by_size(x):
    return [[x + 1], {"size": x.size, "y": x + 1}, (None, x + 1)][x.size % 3]


@pytest.mark.parametrize("transform", [pl.compile, pl.fuse])
def test_each_trace_keeps_its_own_nesting_among_threads(transform):
    f = transform(nested_by_size)

    def work(first):
        # More sizes than either keeps traces, so some are dropped while others replay.
        for size in [*range(first, 90, 2), 1, 2, 3, 1, 2, 3]:
            assert repr(f(pl.ones(size))) == repr(nested_by_size(pl.ones(size)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 2, 1, 2]))


class Label:
    """A result that is not a tensor."""


@pytest.mark.parametrize("transform", [pl.compile, pl.fuse])
def test_a_nesting_is_dropped_with_its_trace(transform):
    f = transform(lambda x: (x + 1, Label()))
    first = weakref.ref(f(pl.ones(1))[1])
    assert f(pl.ones(1))[1] is first()
    for size in range(2, 90):
        f(pl.ones(size))
    assert first() is None


@pytest.mark.parametrize("transform", [pl.compile, pl.fuse])
def test_a_function_whose_result_refers_to_it_is_collected(transform):
    def make():
        owner = Label()
        owner.f = transform(lambda x: (x + 1, owner))
        return weakref.ref(owner.f(pl.ones(1))[1])

    reference = make()
    gc.collect()
    assert reference() is None


def test_work_on_two_devices(device):
    f = pl.compile(lambda x: chain(chain(x.to_device(device)).to_device("cpu")).to_device(device))
    for value in range(4):
        assert f(pl.full(1, value)).tolist() == [value]


def test_threads_and_streams_share_a_function(device):
    f = pl.compile(chain)

    def work(value):
        with pl.Stream(device):
            return [f(pl.full(2, value, device=device)).tolist() for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[[i, 5 * i]] * 20 for i in range(8)]


def test_replays_ask_for_no_memory_and_do_not_grow(device):
    weight = pl.ones((64, 64), device=device)
    weight.requires_grad = True
    optimizer = pl.optim.AdamW([weight])

    @pl.compile
    def step(x):
        optimizer.zero_grad()
        loss = pl.nn.softmax(pl.nn.dropout(x @ weight, 0.1) @ weight).var()
        loss.backward()
        optimizer.step()
        return loss

    def run(count):
        for _ in range(count):
            loss = step(pl.random.normal(shape=(300, 64), device=device))
        stats = pl.memory_stats(device)
        assert pl.isfinite(loss)
        return stats.live_bytes + stats.cached_bytes

    run(5)
    held = run(5)
    with pl.freeze_allocations(device):
        assert run(200) == held
    assert ("as one recording" in step.explain()) == (device != "cpu")


def test_a_gradient_of_zero_stays_one_beside_an_unused_result(tensor):
    pair = pl.fuse(lambda a, b: (pl.sin(a), pl.cos(b)))

    def f(a, b, c):
        overwritten = b * 2
        overwritten[...] = a
        first, second = pair(overwritten, c)
        return first.sum(), second.sum() + b.sum()

    for run in (f, pl.compile(f)):
        a, b, c = (tensor([1.0, 2.0], pl.float32, grad=True) for _ in range(3))
        run(a, b, c)[0].backward()
        assert b.grad.tolist() == [0, 0]
        assert c.grad is None
