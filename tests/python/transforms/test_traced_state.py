"""A compiled or fused function equals the plain one, whatever state it reaches, or refuses."""

import contextvars
import copy
import dataclasses
import functools
import itertools
import random
import threading
import types
from collections import Counter, OrderedDict, defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal, host

BOTH = pytest.mark.parametrize("transform", [pl.compile, pl.fuse])
SCALE = 1.0


def plain(f):
    return f


def assert_as_eager(scenario, transform=pl.compile):
    """`scenario(wrap)` gives a list of tensors or None."""
    for x, eager in zip(scenario(transform), scenario(plain), strict=True):
        assert (x is None) == (eager is None)
        if x is not None:
            assert_close(x.detach(), host(eager.detach()), 1e-5, 1e-6)


class Base:
    scale = 1.0

    def forward(self, x):
        return x * self.scale


class Inherits(Base):
    def __call__(self, x):
        return super().forward(x)


class Slotted:
    __slots__ = ("_scale",)

    @property
    def scale(self):
        return self._scale


def through_attribute():
    holder = types.SimpleNamespace(inner=types.SimpleNamespace(scale=1.0))
    return lambda x: x * holder.inner.scale, lambda v: setattr(holder.inner, "scale", v)


def through_closure():
    scale = 1.0

    def change(value):
        nonlocal scale
        scale = value

    return lambda x: x * scale, change


def through_global():
    def helper(x):
        return x * SCALE

    return lambda x: helper(x), lambda v: globals().update(SCALE=v)


def through_class_attribute_then_instance():
    model = Inherits()
    return model, lambda v: setattr(model, "scale", v)


def through_list_of_layers():
    layers = [Inherits(), Inherits()]
    return (
        lambda x: functools.reduce(lambda y, layer: layer(y), layers, x),
        lambda v: setattr(layers[1], "scale", v),
    )


def through_slots_and_property():
    model = Slotted()
    return lambda x: x * model.scale, lambda v: setattr(model, "_scale", v)


def through_dict_and_partial():
    config = {"scales": [0, 1.0]}
    f = functools.partial(lambda c, x: x * c["scales"][-1], config)
    return f, lambda v: config["scales"].__setitem__(1, v)


def through_list_length():
    scales = []
    return lambda x: x * scales[-1], scales.append


def through_getattr():
    model, name = Base(), "scale"
    return lambda x: x * getattr(model, name), lambda v: setattr(model, "scale", v)


def through_numpy():
    array, dtype = np.ones(3), np.dtype(float)
    return lambda x: x * float(array.astype(dtype)[1]), array.fill


def through_default_argument():
    box = [1.0]
    return lambda x, box=box: x * box[0], lambda v: box.__setitem__(0, v)


def through_decorated_method():
    class Model(Base):
        @pl.no_grad()
        def run(self, x):
            return self.forward(x)

    model = Model()
    return model.run, lambda v: setattr(model, "scale", v)


def through_inner_transforms():
    model = Base()
    inner = pl.compile(pl.fuse(model.forward))
    return lambda x: inner(x), lambda v: setattr(model, "scale", v)


def through_thread_local():
    local = threading.local()
    return lambda x: x * local.scale, lambda v: setattr(local, "scale", v)


def through_context_variable():
    variable = contextvars.ContextVar("scale")
    return lambda x: x * variable.get(), variable.set


WAYS = [way for name, way in list(globals().items()) if name.startswith("through_")]


@BOTH
@pytest.mark.parametrize("way", WAYS)
def test_a_number_that_the_function_reaches_is_read_anew(transform, way):
    f, change = way()
    f = transform(f)
    for value in (2.0, 3.0, 2.0, -0.0, 0.0, 5):
        change(value)
        assert repr(f(pl.ones(())).item()) == repr(float(value))


@BOTH
@pytest.mark.parametrize("way", [way for way in WAYS if way is not through_numpy])
def test_a_tensor_that_the_caller_rebinds_is_read_anew(transform, way):
    f, change = way()
    f = transform(f)
    for value in range(5):
        change(pl.full((), value, dtype=pl.float32))
        assert f(pl.ones(())).item() == value


def test_leaving_training_mode_stops_dropout(device):
    class Model:
        training = True

        @pl.compile
        def forward(self, x):
            return pl.nn.dropout(x, 0.5) if self.training else x * 1

    model, x = Model(), pl.ones(256, device=device)
    assert model.forward(x).min().item() == 0
    model.training = False
    assert model.forward(x).min().item() == 1
    model.training = True
    assert model.forward(x).min().item() == 0
    model.training = 0
    model.forward(x)
    assert model.forward.explain().endswith("since self.training changed\n")


def test_state_that_the_function_does_not_read_causes_no_trace():
    class Trainer:
        def __init__(self):
            self.weight = pl.ones(2)
            self.weight.requires_grad = True
            self.optimizer = pl.optim.SGD([self.weight])
            self.step, self.losses, self.traces, self.by_shape = 0, [], 0, Counter()

        @pl.compile
        def train(self, x):
            self.traces += 1
            self.by_shape["any"] += 1
            self.optimizer.zero_grad()
            loss = (self.weight * x).sum()
            loss.backward()
            self.optimizer.step()
            return loss

    trainer = Trainer()
    for _ in range(5):
        trainer.losses.append(trainer.train(pl.ones(2)))
        trainer.step += 1
    assert (trainer.traces, trainer.by_shape["any"]) == (1, 1)


def test_state_that_the_function_rebinds_goes_on_without_tracing_again(tensor):
    state, traces = {"h": tensor(0.0), "pair": (tensor(1.0), [tensor(2.0)])}, []

    @pl.compile
    def f(x):
        traces.append(1)
        state["h"] = state["h"] + x
        a, (b,) = state["pair"]
        state["pair"] = b, [a + b]
        return state["h"]

    kept = [f(tensor(1.0)) for _ in range(6)]
    assert [x.item() for x in kept] == [1, 2, 3, 4, 5, 6]
    assert (state["h"].item(), state["pair"][0].item(), len(traces)) == (6, 21, 2)


def test_tensors_that_the_function_stores_are_new_at_each_call(tensor):
    model, losses, traces, seen = types.SimpleNamespace(), [], [], []

    @pl.compile
    def f(x):
        traces.append(1)
        model.last = x * 2
        losses.append({"loss": x * 3})

    for value in range(6):
        f(tensor(float(value)))
        seen.append(model.last)
    assert [x.item() for x in seen] == [0, 2, 4, 6, 8, 10]
    assert [x["loss"].item() for x in losses] == [0, 3, 6, 9, 12, 15]
    assert len(traces) == 2


def test_arguments_that_the_function_stores(tensor):
    def scenario(wrap):
        model = types.SimpleNamespace(previous=tensor(0.0), window=[tensor(1.0) for _ in range(3)])

        @wrap
        def f(x, shrinks):
            change, model.previous = x - model.previous, x
            model.window.pop(0)
            if not shrinks:
                model.window.append(x)
            return change + sum(model.window)

        results = [f(tensor(float(i * i)), i in (4, 6)) for i in range(8)]
        return [*results, model.previous, *model.window]

    assert_as_eager(scenario)


def test_an_optimizer_that_is_made_on_first_use(tensor):
    def scenario(wrap):
        model = types.SimpleNamespace(weight=None)

        @wrap
        def step(x):
            if model.weight is None:
                model.weight = pl.ones_like(x)
                model.weight.requires_grad = True
                model.optimizer = pl.optim.SGD([model.weight], lr=0.1, momentum=0.5)
            model.optimizer.zero_grad()
            (model.weight * x).sum().backward()
            model.optimizer.step()
            return model.weight.detach() * 1

        return [step(tensor([1.0, 2.0])) for _ in range(4)]

    assert_as_eager(scenario)


def test_state_that_is_made_on_first_use(tensor):
    def scenario(wrap):
        model = types.SimpleNamespace(total=None)
        table = functools.cache(lambda device: pl.ones(2, device=device))

        @wrap
        def f(x):
            if model.total is None:
                model.total = pl.zeros_like(x)
            model.total += x * table(x.device)
            return model.total * 1

        return [f(tensor([1.0, 2.0])) for _ in range(4)]

    assert_as_eager(scenario)


def test_host_state_that_the_function_changes_and_reads():
    def scenario(wrap):
        model = types.SimpleNamespace(t=0)
        rng, numpy_rng, items = random.Random(0), np.random.default_rng(0), iter(range(9))

        others = itertools.count()

        def counts(x):
            model.t += 1
            return x * model.t

        draws = [
            counts,
            lambda x: x * rng.random(),
            lambda x: x * numpy_rng.random(),
            lambda x: x * next(items),
            lambda x: x * random.random(),
            lambda x: x * sum(itertools.islice(others, 2)),
        ]
        random.seed(0)
        return [f(pl.ones(())) for f in map(wrap, draws) for _ in range(3)]

    assert_as_eager(scenario)
    assert_as_eager(scenario, pl.fuse)


def test_changes_to_a_container_argument_reach_the_caller(tensor):
    @pl.compile
    def update(params, history, gradient):
        for name in params:
            params[name] = params[name] - gradient
        history[-1]["last"] = gradient * 1
        history.insert(0, history.pop())
        return params

    params, history = {"w": tensor(5.0), "b": tensor(1.0)}, [{}, {}]
    first, second = history
    for _ in range(3):
        assert update(params, history, tensor(1.0)) is params
    assert (params["w"].item(), params["b"].item()) == (2, -2)
    assert (history[0] is second, history[1] is first, first["last"].item()) == (True, True, 1)


def test_an_error_in_tracing_loses_no_state(tensor):
    state = {"h": tensor(1.0)}

    @pl.compile
    def f(x):
        state["h"] = state["h"] + x
        return state["h"].item()

    with pytest.raises(ValueError, match="while tracing"):
        f(tensor(1.0))
    assert state["h"].item() == 1


def test_a_learning_rate_and_a_seed_that_are_set_inside(tensor):
    def scenario(wrap):
        weight = tensor([1.0], grad=True)
        optimizer = pl.optim.SGD([weight], lr=1.0)

        @wrap
        def step(rate):
            optimizer.zero_grad()
            pl.random.seed(7)
            (weight * pl.random.uniform(shape=1, device=weight.device)).sum().backward()
            optimizer.step()
            optimizer.lr = rate or optimizer.lr / 2
            optimizer.step()
            return weight * 1

        results = []
        for rate in (0.5, 0.25, 0.5, None, None, 0.25):
            results += [step(rate), tensor(optimizer.lr)]
        return results

    assert_as_eager(scenario)


def test_freezing_and_thawing_a_captured_weight(tensor):
    traces = []

    def scenario(wrap):
        a, b = tensor([1.0], grad=True), tensor([2.0], grad=True)
        optimizer = pl.optim.AdamW([a, b], lr=0.1, weight_decay=0.5)

        @wrap
        def step(x):
            traces.append(wrap)
            optimizer.zero_grad()
            (a * b * x).sum().backward()
            optimizer.step()

        results = []
        for is_thawed in (True, False, True, False, False, True):
            b.requires_grad = is_thawed
            step(tensor([3.0]))
            results += [a.detach().copy(), b.detach().copy(), b.grad]
        return results

    assert_as_eager(scenario)
    assert traces.count(pl.compile) == 2

    weight = tensor([1.0], grad=True)
    with pytest.raises(ValueError, match="changes whether a captured tensor requires"):
        pl.compile(lambda: setattr(weight, "requires_grad", False))()
    assert weight.requires_grad


@dataclasses.dataclass
class Out:
    value: pl.Tensor
    label: str = "out"


class Plain:
    def __init__(self, value):
        self.value = value
        self.itself = self


@BOTH
@pytest.mark.parametrize("kind", [Out, Plain, lambda value: types.SimpleNamespace(value=value)])
def test_tensors_in_returned_objects(transform, kind, tensor):
    f = transform(lambda x: kind(2 * x))
    arguments = [tensor(float(x), grad=True) for x in (1, 2, 3)]
    kept = [f(x) for x in arguments]
    assert [out.value.item() for out in kept] == [2, 4, 6]
    kept[1].value.backward()
    assert [x.grad and x.grad.item() for x in arguments] == [None, 2, None]


def test_dataclasses_and_dict_subclasses_as_arguments(tensor):
    f = pl.compile(copy.copy)
    assert [f(Out(tensor(x))).value.item() for x in (1.0, 2.0)] == [1, 2]
    assert type(f(OrderedDict(a=tensor(1.0)))) is OrderedDict
    assert f(defaultdict(list, a=tensor(1.0)))["b"] == []
    gradient = pl.grad(lambda p: p.value**2)(Out(tensor(3.0)))
    assert (gradient.value.item(), gradient.label) == (6, None)
    x = tensor(3.0, grad=True)
    pl.checkpoint(lambda x: Plain(x * x))(x).value.backward()
    assert x.grad.item() == 6


def test_leaves_that_are_no_tensors_get_no_false_gradient():
    def f(params):
        return (params["w"] * params["k"]).sum()

    for leaf in (3.0, np.float32(3), np.ones(2), Plain(pl.ones(2))):
        for call in (pl.grad(f), pl.jacobian(f), lambda p: pl.vjp(f, p)):
            with pytest.raises(TypeError, match="cannot differentiate by"):
                call({"w": pl.ones(2), "k": leaf})
    assert pl.grad(f)({"w": pl.ones(2), "k": 3})["k"] is None
    assert pl.jvp(lambda x: (x, 2.0), pl.ones(1), pl.ones(1))[1][1] == 0


@BOTH
def test_numbers_that_compare_equal_have_their_own_signatures(transform, tensor):
    f, x = transform(lambda x, k: x * k), tensor([100], pl.int8)
    for number in (np.int64(2), np.float32(2), 2, 2.0, True, 1, np.True_):
        assert f(x, number).dtype == (x * number).dtype
        assert_equal(f(x, number), host(x * number))


def test_hooks_belong_to_their_tensors(tensor):
    def scenario(wrap):
        f = wrap(lambda x: (x * weight).sum().backward())
        weight, hooked, other = (tensor([1.0], grad=True) for _ in range(3))
        config = {"factor": 10}
        hooked.register_hook(lambda g: g * config["factor"])
        results = []

        def call(x):
            x.grad = weight.grad = None
            f(x)
            results.extend([x.grad, weight.grad])

        call(hooked)
        call(other)
        config["factor"] = 20
        call(hooked)
        hook = weight.register_hook(lambda g: -g)
        call(other)
        hook.remove()
        call(other)
        return results

    assert_as_eager(scenario)


@BOTH
def test_a_hook_that_a_replay_could_not_add_is_refused(transform, tensor):
    with pytest.raises(ValueError, match=r"register_hook: .* outside"):
        transform(lambda x: x.register_hook(lambda g: g * 2) and x)(tensor([1.0], grad=True))


@BOTH
def test_an_unused_result_has_no_cotangent(transform, tensor):
    f = transform(lambda x: (x * x, pl.sqrt(x * x)))
    x = tensor(0.0, grad=True)
    f(x)[0].backward()
    assert x.grad.item() == 0


def test_unused_results_of_a_step_with_several(tensor):
    both = pl.fuse(lambda x: (x * x, pl.sqrt(x * x)))

    def scenario(wrap):
        f = wrap(lambda x, a: (*both(x), *pl.linalg.eigh(a)))
        results = []
        for used in ([0], [2], [0, 2]):
            x, a = tensor(0.0, grad=True), tensor(np.eye(3, dtype=np.float32), grad=True)
            outputs = f(x, a)
            sum(outputs[i].sum() for i in used).backward()
            results += [x.grad, a.grad]
        return results

    assert_as_eager(scenario)


@BOTH
def test_what_no_used_result_depends_on_has_no_gradient(transform, tensor):
    used, head, detached = (tensor([1.0], grad=True) for _ in range(3))
    optimizer = pl.optim.AdamW([used, head, detached], weight_decay=0.5)
    f = transform(lambda x, y: (x * used * y.detach(), x * head))
    f(tensor([2.0]), detached)[0].sum().backward()
    optimizer.step()
    assert (used.grad.item(), head.grad, detached.grad) == (2, None, None)
    assert (head.item(), detached.item()) == (1, 1)


def test_a_hook_outlives_a_freeze(tensor):
    x = tensor(1.0, grad=True)
    x.register_hook(lambda g: g * 10)
    x.requires_grad = False
    x.requires_grad = True
    (x * 2).backward()
    assert x.grad.item() == 20


def test_a_checkpoint_runs_again_in_the_state_of_its_first_run(tensor):
    def scenario(wrap):
        x = y = tensor(1.0, grad=True)
        model = Inherits()
        for mask in (tensor(2.0), tensor(3.0)):
            y = wrap(lambda h: model(h * mask))(y)  # noqa: B023
            model.scale = 5.0
        model.scale = 7.0
        y.backward()
        return [x.grad, mask, tensor(model.scale)]

    assert_as_eager(scenario, pl.checkpoint)


def test_a_custom_gradient_refuses_to_drop_a_captured_tensors(tensor):
    x, scale = tensor(1.0, grad=True), tensor(2.0, grad=True)

    def unchanged(inputs, outputs, cotangents):
        return cotangents

    with pytest.raises(ValueError, match="pass it as an argument, or detach it"):
        pl.custom_gradient(lambda x: x * scale, unchanged)(x)
    pl.custom_gradient(lambda x: x * scale.detach(), unchanged)(x).backward()
    assert (x.grad.item(), scale.grad) == (1, None)


def test_a_new_leaf_is_returned_as_one(tensor):
    @pl.compile
    def renewed(x):
        y = x.detach() * 2
        y.requires_grad = True
        return y

    y = renewed(tensor(1.0))
    (y * 3).backward()
    assert y.grad.item() == 3


def test_threads_lose_no_gradient(tensor):
    weight, x = tensor(np.ones(64, np.float32), grad=True), tensor(np.ones(64, np.float32))
    f = pl.compile(lambda x: (weight * x).sum().backward())

    def work(thread):
        for _ in range(200):
            f(x) if thread else (weight * x).sum().backward()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert_equal(weight.grad, np.full(64, 800, np.float32))


def test_a_graph_accumulates_gradients_or_refuses(tensor):
    weight = tensor([1.0], grad=True)
    graph = pl.capture(lambda: (weight * 3).sum().backward())
    with pytest.raises(ValueError, match="set it to zeros before the capture"):
        graph.replay()
    weight.grad = None
    graph.replay()
    assert weight.grad.item() == 3

    graph = pl.capture(lambda: (weight * 3).sum().backward())
    graph.replay()
    graph.replay()
    assert weight.grad.item() == 12
    weight.requires_grad = False
    with pytest.raises(ValueError, match="frozen"):
        graph.replay()


def test_a_graph_refuses_to_rebind_what_it_reads(tensor):
    state = {"h": tensor(1.0)}
    with pytest.raises(ValueError, match=r"capture: the function changes state\['h'\]"):
        pl.capture(lambda: state.update(h=state["h"] + 1))
    assert state["h"].item() == 1
