"""Limits on memory, repeatable results, and profiles."""

import json

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal, host

MIB = 2**20


def test_the_memory_limit_counts_the_cache_and_can_be_lifted(device):
    def allocate(mebibytes):
        return pl.empty(mebibytes * MIB, dtype=pl.uint8, device=device)

    pl.empty_cache(device)
    pl.set_memory_limit(pl.memory_stats(device).live_bytes + 10 * MIB, device)
    try:
        allocate(6)
        held = allocate(8)
        assert pl.memory_stats(device).cached_bytes == 0
        with pytest.raises(MemoryError, match=f"empty: the memory limit on {device}"):
            allocate(4)
        with pytest.raises(MemoryError, match="compile: the memory limit"):
            pl.compile(lambda x: x + 1)(held)
        assert pl.ones(2, device=device).tolist() == [1, 1]
    finally:
        pl.set_memory_limit(None, device)
    assert allocate(20).size == 20 * MIB
    with pytest.raises(ValueError, match="negative"):
        pl.set_memory_limit(-1, device)


def test_idle_compiled_functions_give_their_memory_up_before_it_runs_out(device):
    @pl.compile
    def f(x):
        for _ in range(4):
            x = pl.cumulative_max(x, axis=1)
        return x.max()

    x = pl.ones((MIB // 8, 8), device=device)
    pl.set_memory_limit(pl.memory_stats(device).live_bytes + 3 * x.nbytes, device)
    try:
        for rows in [0, 0, 0, 1, 1, 1, 2, 0, 0, 0]:
            assert f(x[rows:]).item() == 1
    finally:
        pl.set_memory_limit(None, device)


def test_frozen_allocations_serve_only_from_the_cache(device):
    pl.empty_cache(device)
    pl.empty(MIB, device=device)
    with pl.freeze_allocations(device):
        with pl.freeze_allocations(device):
            held = pl.empty(MIB, device=device)
        with pytest.raises(MemoryError, match="inside freeze_allocations"):
            pl.empty(MIB, device=device)
    assert not pl.empty(MIB, device=device).shares_storage_with(held)


def test_a_non_blocking_copy_takes_the_values_at_the_call(device):
    for size in (10, 3 * MIB + 1):
        source = pl.arange(size, dtype=pl.int32)
        copies = [(source + i).to_device(device, non_blocking=True) for i in range(3)]
        for i, x in enumerate(copies):
            assert_equal(x, np.arange(size) + i)


def assert_repeats(f, rtol):
    assert pl.is_deterministic()
    first = [host(x) for x in f()]
    for _ in range(3):
        for x, expected in zip(f(), first, strict=True):
            assert_equal(x, expected)
    pl.set_deterministic(False)
    for x, expected in zip(f(), first, strict=True):
        assert_close(x, expected, rtol, rtol)


@pytest.mark.usefixtures("deterministic")
def test_deterministic_scatters(tensor, rng):
    table = tensor(rng.normal(size=(7, 5)), pl.float32)
    values = tensor(rng.uniform(0.99, 1.01, (3000, 5)), pl.float32)
    ids = tensor(rng.integers(-7, 7, (3000, 5)))

    def f():
        return [
            pl.grad(lambda table: (pl.nn.embedding(ids[:, 0], table) * values).sum())(table),
            pl.grad(lambda table: (table.T[:, ids[:, 0]].T * values).sum())(table),
            pl.scatter_reduce(table, ids, values, 0, "sum"),
            pl.scatter_reduce(table, ids, values, 0, "prod"),
            pl.grad(lambda x: (pl.scatter_reduce(table, ids, x, 0, "sum") ** 2).sum())(values),
        ]

    assert_repeats(f, 1e-4)


@pytest.mark.usefixtures("deterministic")
def test_of_deterministic_writes_to_one_element_the_last_stays(device):
    x, values = pl.zeros(2, device=device), pl.arange(5000.0, device=device)
    x[values.astype(pl.int64) % 2] = values
    assert x.tolist() == [4998, 4999]


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("is_packed", [False, True])
def test_deterministic_attention(tensor, rng, is_packed):
    shape = (700, 2, 64) if is_packed else (1, 2, 700, 64)
    q, k, v, seed = (tensor(rng.normal(size=shape), pl.float32).astype(pl.float16) for _ in "qkvs")
    starts = tensor([0, 10, 500, 700])

    def attend(*qkv):
        if is_packed:
            return pl.nn.attention_varlen(*qkv, starts, starts, causal=True)
        return pl.nn.attention(*qkv)

    assert_repeats(lambda: pl.vjp(attend, q, k, v)[1](seed), 5e-3)


def test_a_profile_has_eager_and_fused_kernels_in_order(device, tmp_path):
    x, path = pl.ones((64, 64), device=device), tmp_path / "trace.json"
    f = pl.compile(lambda x: pl.exp(x * 2))
    with pl.profile(path):
        f(x @ x)
        with pytest.raises(ValueError, match="still open"), pl.profile(path):
            pass
    pl.exp(x)
    events = json.loads(path.read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    product, chain = (event for event in events if event.get("cat") == "kernel")
    assert (product["name"], chain["name"]) == ("matmul", "multiply + exp")
    assert chain["args"] == {
        "primitive": "Map",
        "operands": "float32 [64, 64] -> float32 [64, 64]",
    }
    assert 0 < product["dur"] <= chain["ts"] - product["ts"] + 1
    assert tracks[chain["tid"]] == ("thread 0" if device == "cpu" else f"{device} stream 0")


def test_a_profile_is_written_after_an_error_and_needs_a_folder(tmp_path):
    with pytest.raises(KeyError), pl.profile(tmp_path / "trace.json"):
        raise KeyError
    assert json.loads((tmp_path / "trace.json").read_text()) == {"traceEvents": []}
    with pytest.raises(OSError, match="profile"), pl.profile(tmp_path / "missing" / "trace.json"):
        pass
