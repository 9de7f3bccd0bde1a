import pytest

import plait as pl
from support import assert_close, assert_equal, host


def test_a_replay_reads_and_writes_the_same_tensors(tensor):
    x, count, kept = tensor([1.0, 2.0]), tensor(0), {}

    def f():
        count.__iadd__(1)
        kept["double"] = x * 2
        return kept["double"].sum()

    graph = pl.capture(f)
    assert isinstance(graph, pl.Graph)
    assert (graph.result.item(), count.item()) == (6, 1)
    x[0] = 10
    graph.replay()
    assert (graph.result.item(), kept["double"].tolist(), count.item()) == (24, [20, 4], 2)


def test_a_replay_draws_anew_and_keeps_its_memory_through_empty_cache(device):
    x = pl.ones((64, 4096), device=device)

    def f():
        dropped = pl.nn.dropout(x, 0.5)
        return pl.cumulative_sum(pl.sort(dropped @ dropped.T).flatten()), dropped.sum()

    pl.random.seed(3)
    expected = [[host(y) for y in f()] for _ in range(5)]
    assert len({float(total) for _, total in expected}) > 1
    pl.random.seed(3)
    graph = pl.capture(f)
    for values in expected:
        for y, value in zip(graph.result, values, strict=True):
            assert_close(y, value, 1e-5)
        pl.empty_cache()
        bystanders = [pl.full(2**n, 7, dtype=pl.uint8, device=device) for n in range(6, 22)]
        graph.replay()
        assert all(bool((y == 7).all()) for y in bystanders)
    assert ("as one recording" in graph.explain()) == (device != "cpu")


def test_a_training_step_goes_on_from_replay_to_replay(tensor):
    def train(captures):
        weight = tensor([1.0, -2.0], grad=True)
        optimizer = pl.optim.AdamW([weight], lr=0.1)

        def step():
            optimizer.zero_grad()
            (weight**2).sum().backward()
            optimizer.step()

        again = pl.capture(step).replay if captures else step() or step
        for rate in (0.2, 0.05, 0.3):
            optimizer.lr = rate
            again()
        return weight.detach(), weight.grad, optimizer.state_dict()["0.step"]

    for x, eager in zip(train(True), train(False), strict=True):
        assert_equal(x, host(eager))


def test_a_replay_outdates_what_gradients_saved(tensor):
    x, scale = tensor([1.0], grad=True), tensor([2.0])
    graph = pl.capture(lambda: x * pl.exp(scale))
    graph.result.backward(create_graph=True)
    assert_close(x.grad.detach(), [7.389056])
    graph.replay()
    with pytest.raises(ValueError, match="overwritten"):
        graph.result.backward()


def test_an_error_leaves_everything_as_it_was(tensor):
    x = tensor([1.0])
    with pytest.raises(ValueError, match="while tracing"):
        pl.capture(lambda: x.__iadd__(1).item())
    graph = pl.capture(lambda: x.__imul__(3))
    with pytest.raises(ValueError, match="replay: cannot run while tracing"):
        pl.capture(graph.replay)
    assert (x + 1).tolist() == [4]
