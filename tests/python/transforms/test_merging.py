"""Small steps that share a launch on a GPU."""

import re

import numpy as np
import pytest

import plait as pl
from plait import nn
from support import assert_close, assert_equal, host


@pytest.fixture
def normal(tensor, rng):
    return lambda *shape, dtype=pl.float32: tensor(rng.normal(size=shape).astype("f4")).astype(
        dtype
    )


def launches(f, *arguments, rtol=0):
    """How many steps `f` compiles to. Its results must be the eager ones, also when replayed."""
    compiled = pl.compile(f)
    expected = [host(x.astype(pl.float32)) for x in f(*(x.copy() for x in arguments))]
    for _ in range(3):
        for x, eager in zip(compiled(*(x.copy() for x in arguments)), expected, strict=True):
            assert_close(x.astype(pl.float32), eager, rtol, rtol)
    return len(re.findall(r"^ *\d+  \w+\((?!argument|result)", compiled.explain(), re.MULTILINE))


@pytest.mark.parametrize(
    ("tokens", "has_norms", "stored", "most"),
    [(1, False, pl.bfloat16, 1), (1, True, pl.float8_e4m3fn, 1), (12, True, pl.bfloat16, 3)],
    ids=str,
)
def test_rotating_and_caching(tokens, has_norms, stored, most, device, tensor, normal):
    weight, places = normal(128), tensor(np.arange(tokens) * 3 + 1)

    def rotated(x):
        return nn.rope(nn.rms_norm(x, weight) if has_norms else x, places)

    def f(qkv, keys, values):
        q = rotated(qkv[:, :16])
        keys[places] = rotated(qkv[:, 16:24]).astype(stored)
        values[places] = qkv[:, 24:].astype(stored)
        return q, keys, values

    keys, values = normal(2, 64, 8, 128, dtype=stored)
    count = launches(f, normal(tokens, 32, 128, dtype=pl.bfloat16), keys, values, rtol=2**-7)
    assert count <= most or device == "cpu"


@pytest.mark.parametrize(("tokens", "experts"), [(1, 32), (3, 100)])
def test_routing(tokens, experts, device, normal):
    def f(logits):
        scores, chosen = pl.topk(logits, 4)
        return nn.softmax(scores), chosen

    count = launches(f, normal(tokens, experts, dtype=pl.bfloat16), rtol=2**-7)
    assert count == 1 or device == "cpu"


def test_the_sum_over_experts_joins_the_next_step(normal):
    def f(x, each, shares):
        return [x + pl.sum(each * shares[..., None], axis=1)]

    assert launches(f, normal(5, 2880), normal(5, 4, 2880), normal(5, 4), rtol=1e-6) == 1


def test_steps_keep_their_order_around_writes(tensor):
    def f(x, y, places):
        before = x[places]
        x[places] = y[places] + before.max()
        y[1:] = x[:-1] * 2
        places[...] = places[::-1] + 1
        for _ in range(8):
            x = pl.sort(x) - y[places].min()
        return before, x, y, places

    launches(f, tensor(np.arange(300) % 7), tensor(np.arange(300)), tensor([4, 250, 9]))


def test_a_large_reduction_leads_a_chain(device, tensor, rng):
    logits = tensor(rng.normal(size=(2, 70000)).astype("f4"))
    count = launches(lambda x, at: (pl.argmax(x, axis=1) + 1, at * 2), logits, tensor([5]))
    assert count == 1 or device == "cpu"


def test_an_index_out_of_range_is_reported_by_its_function(tensor):
    f = pl.compile(lambda x, places: pl.take(x * 2, places) + x[:2])
    x = tensor([1, 2, 3])
    assert_equal(f(x, tensor([2, 0])), np.array([7, 4]))
    with pytest.raises(IndexError, match="take: index 7"):
        host(f(x, tensor([2, 7])))
