"""The garbage collector frees cycles that pass through C++, and nothing else."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import plait as pl


class Model:
    def __init__(self, w):
        self.w = w

    def block(self, x):
        return x * self.w, x * x

    def frozen_block(self, x):
        return x * self.w.detach(), x * x

    def rule(self, inputs, outputs, cotangents):
        return cotangents[0] * self.w + cotangents[1] * 2 * inputs[0]

    def hook(self, gradient):
        return gradient * self.w.detach()


def checkpointed(model, x):
    model.outputs = pl.checkpoint(model.block)(x)
    model.loss = sum(model.outputs).sum()
    model.kept = {"view": model.outputs[0][:1]}


def nested(model, x):
    model.loss = sum(pl.checkpoint(lambda t: pl.checkpoint(model.block)(t))(x)).sum()


def custom(model, x):
    model.outputs = pl.custom_gradient(model.frozen_block, model.rule)(x)
    model.loss = sum(model.outputs).sum()


def hooked(model, x):
    model.hidden = x * 1
    model.handle = model.hidden.register_hook(model.hook)
    model.loss = (model.hidden * (5 / 3)).sum()


def twice(model, x):
    first, second = pl.checkpoint(model.block)(x)
    model.loss = pl.checkpoint(lambda t: (t + second * (model.w / 3)).sum())(first)


def pulled_back(model, x):
    outputs, model.pullback = pl.vjp(pl.checkpoint(model.block), x)
    model.loss = sum(outputs).sum()


def solved(model, x):
    model.a = pl.sparse.linalg.LinearOperator(
        (x.size, x.size), lambda v: v * model.w, device=x.device
    )
    model.loss = pl.sparse.linalg.cg(model.a, x * 15).x.sum()


CYCLES = [checkpointed, nested, custom, hooked, twice, pulled_back, solved]


@pytest.mark.parametrize("tie", CYCLES)
def test_a_model_that_keeps_its_loss_is_freed(tie, tensor, device):
    x = tensor([1.0], grad=True)
    gc.collect()
    before = pl.memory_stats(device).live_allocations
    model = Model(tensor([3.0], grad=True))
    tie(model, x)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
    assert pl.memory_stats(device).live_allocations == before


@pytest.mark.parametrize("tie", CYCLES)
@pytest.mark.parametrize("keep", [lambda y: y, lambda y: y + 0, lambda y: y[None]])
def test_a_live_tensor_keeps_its_functions(tie, keep, tensor):
    x, model = tensor([1.0], grad=True), Model(tensor([3.0], grad=True))
    tie(model, x)
    loss, reference = keep(model.loss), weakref.ref(model)
    del model
    gc.collect()
    loss.backward()
    assert x.grad.item() == pytest.approx(5)
    del loss
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("hold", [lambda w: pl.optim.AdamW([w]), pl.sparse.from_diagonal])
def test_a_hook_that_reads_what_holds_its_tensor_is_freed(hold, tensor, device):
    gc.collect()
    before = pl.memory_stats(device).live_allocations
    w = tensor([2.0], grad=True)
    holder = hold(w)
    w.register_hook(lambda gradient, holder=holder: gradient * 3)
    del holder
    gc.collect()
    w.backward()
    assert w.grad.item() == 3
    del w
    gc.collect()
    assert pl.memory_stats(device).live_allocations == before


@pytest.mark.parametrize("is_leaf", [True, False])
def test_a_hook_that_reads_its_own_tensor_is_freed(is_leaf, tensor, device):
    def step():
        x = tensor([2.0], grad=True)
        y = x if is_leaf else x * 1
        y.register_hook(lambda gradient: gradient * y)
        gc.collect()
        y.backward()
        assert x.grad.item() == 2

    step()
    gc.collect()
    before = pl.memory_stats(device).live_allocations
    step()
    gc.collect()
    assert pl.memory_stats(device).live_allocations == before


def test_a_function_that_only_a_live_function_leads_to_is_kept(tensor):
    x, inner = tensor([1.0], grad=True), Model(tensor([3.0]))
    checkpointed(inner, x)
    y = tensor([1.0], grad=True)
    y.register_hook(lambda _, inner=inner: inner.loss.backward())
    del inner
    gc.collect()
    y.backward()
    assert x.grad.item() == 5


def test_a_tensor_that_a_finalizer_saves_keeps_its_functions(tensor):
    saved = []

    class Saving(Model):
        def __del__(self):
            saved.append(self.loss)

    x = tensor([1.0], grad=True)
    checkpointed(Saving(tensor([3.0])), x)
    gc.collect()
    gc.collect()
    saved.pop().backward()
    assert x.grad.item() == 5


def test_collections_spare_what_other_threads_differentiate():
    def work(tie):
        for _ in range(30):
            x, model = pl.ones(5000), Model(pl.full(5000, 3.0))
            x.requires_grad = True
            tie(model, x)
            loss = model.loss
            del model
            loss.backward()
            assert x.grad[0].item() == pytest.approx(5)

    with ThreadPoolExecutor(len(CYCLES)) as threads:
        tasks = [threads.submit(work, tie) for tie in CYCLES]
        while not all(task.done() for task in tasks):
            gc.collect()
    for task in tasks:
        task.result()
