"""Scopes as decorators of generators and coroutines."""

import asyncio
import inspect
import json

import pytest

import plait as pl


def test_no_grad_holds_in_a_generator_and_not_in_its_caller():
    seen = []

    @pl.no_grad()
    def steps():
        try:
            seen.append((yield pl.is_grad_enabled()))
            yield pl.is_grad_enabled()
        except KeyError:
            yield pl.is_grad_enabled()
        finally:
            seen.append(pl.is_grad_enabled())
        return "end"

    assert inspect.isgeneratorfunction(steps)
    first, second = steps(), steps()
    assert (next(first), pl.is_grad_enabled(), first.send(7)) == (False, True, False)
    assert (next(second), second.throw(KeyError()), pl.is_grad_enabled()) == (False, False, True)
    second.close()
    with pytest.raises(StopIteration, match="end"):
        next(first)
    assert (seen, pl.is_grad_enabled()) == ([7, False, False], True)


def test_no_grad_holds_in_a_coroutine_and_not_in_other_tasks():
    async def recording():
        before = pl.is_grad_enabled()
        await asyncio.sleep(0)
        return before, pl.is_grad_enabled()

    @pl.no_grad()
    async def stream():
        for _ in range(2):
            yield await recording()

    async def consume():
        return [(item, pl.is_grad_enabled()) async for item in stream()]

    async def main():
        return await asyncio.gather(pl.no_grad()(recording)(), recording(), consume())

    assert asyncio.run(main()) == [(False, False), (True, True), [((False, False), True)] * 2]


def test_a_decorated_generator_freezes_allocations_while_it_runs(device):
    @pl.freeze_allocations(device)
    def steps():
        yield
        yield pl.empty(1 << 22, device=device)

    running = steps()
    next(running)
    assert pl.empty(1 << 21, device=device).size == 1 << 21
    pl.empty_cache(device)
    with pytest.raises(MemoryError, match="freeze_allocations"):
        next(running)


def test_a_decorated_generator_makes_one_profile(tmp_path):
    x = pl.ones(3)

    @pl.profile(tmp_path / "trace.json")
    def steps():
        yield pl.sin(x)
        yield pl.cos(x)

    list(steps())
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"sin", "cos"} <= {event["name"] for event in events}
