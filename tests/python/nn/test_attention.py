"""Attention's kernels, at sizes that cross their tiles. Its records cover the small cases."""

import numpy as np
import pytest

import plait as pl
from support import (
    assert_close,
    assert_equal,
    host,
    num_threads,
    torch_device,
    widened,
)
from support import attention_reference as reference
from support.attention_problems import (
    BF16,
    DTYPES,
    F16,
    F32,
    Problem,
    assert_agree,
    causal,
    lengths,
)
from support.memory import peak_bytes


def padding(keys, *ranges):
    """[batch, 1, 1, keys]: a mask that keeps one range of keys in each batch entry."""
    first, end = np.array(ranges).T[..., None, None, None]
    return (first <= np.arange(keys)) & (np.arange(keys) < end)


PROBLEMS = {
    "plain": Problem(BF16, (2, 2), 259, 391, 128, batch=2),
    "plain float32": Problem(F32, (2, 2), 131, 261, 72, batch=2),
    "causal": Problem(BF16, (4, 1), 515, 515, 128, causal()),
    "causal float32": Problem(F32, (6, 2), 301, 301, 64, causal(), has_sinks=True),
    "whole tiles": Problem(F16, (2, 1), 256, 256, 64, causal()),
    "fewer queries": Problem(F16, (3, 1), 133, 397, 72, causal(), batch=2),
    "more queries": Problem(BF16, (2, 2), 397, 133, 64, causal(), has_sinks=True),
    "more queries float32": Problem(F32, (2, 1), 397, 133, 20, causal()),
    "window": Problem(BF16, (8, 1), 389, 389, 64, causal(window=128), has_sinks=True),
    "short window": Problem(F32, (7, 1), 141, 300, 8, causal(window=3)),
    "long window": Problem(F16, (2, 1), 450, 601, 128, causal(window=301)),
    "size 8": Problem(BF16, (7, 1), 150, 277, 8, {"scale": -0.4}),
    "size 20": Problem(F16, (4, 2), 150, 277, 20, causal(), v_size=13),
    "size 192": Problem(BF16, (2, 1), 261, 261, 192, causal(), v_size=128),
    "size 256": Problem(F16, (2, 1), 261, 277, 256, causal(scale=-0.05)),
    "size 256 float32": Problem(F32, (1, 1), 135, 150, 256, has_sinks=True),
    "wider v": Problem(BF16, (2, 2), 140, 270, 64, v_size=256),
    "size 576": Problem(BF16, (16, 1), 1, 700, 576, lengths(700, 33), batch=2, v_size=512),
    "two sides": Problem(BF16, (4, 2), 301, 301, 64, {"window": (70, 33)}),
    "two sides, lengths": Problem(
        F32, (2, 1), 150, 200, 20, lengths(200, 90, window=(0, 140)), batch=2, has_sinks=True
    ),
    "two sides, more queries": Problem(F16, (2, 1), 290, 100, 64, {"window": (2**62, 95)}),
    "two sides, few queries": Problem(BF16, (4, 1), 3, 2100, 64, {"window": (1500, 1)}),
    "two sides, packed": Problem(
        BF16, (4, 2), [140, 9, 150], [300, 0, 60], 64, {"window": (40, 9)}
    ),
    "two sides, causal": Problem(F32, (2, 1), 150, 150, 20, causal(window=(20, 20))),
    "padding": Problem(
        BF16, (4, 2), 140, 600, 64, {"mask": padding(600, (0, 131), (390, 600), (0, 0))}, batch=3
    ),
    "padding, added": Problem(
        F32,
        (2, 1),
        1,
        2100,
        20,
        {"mask": np.float32(np.where(padding(2100, (900, 1300), (0, 2100)), 0, -np.inf))},
        batch=2,
    ),
    "boolean mask": Problem(BF16, (4, 2), 141, 275, 64, batch=2, mask=((2, 1, 141, 275), pl.bool)),
    "key mask": Problem(F32, (3, 1), 70, 275, 20, causal(), batch=2, mask=((275,), pl.bool)),
    "additive mask": Problem(
        F16, (4, 2), 141, 275, 128, causal(), has_sinks=True, mask=((4, 141, 275), F16)
    ),
    "wide mask": Problem(BF16, (2, 1), 141, 275, 72, {"scale": -0.1}, mask=((141, 275), F32)),
    "float32 mask": Problem(F32, (2, 2), 141, 275, 64, mask=((141, 275), F32)),
    "lengths": Problem(BF16, (4, 2), 131, 300, 64, lengths(257, 0, 300, 100, causal=True), batch=4),
    "lengths float32": Problem(F32, (2, 1), 70, 300, 72, lengths(129, 0, 300), batch=3),
    "one query": Problem(BF16, (8, 1), 1, 4099, 64, batch=2, has_sinks=True),
    "one query, no groups": Problem(F32, (1, 1), 1, 5003, 72, has_sinks=True, v_size=20),
    "one query, lengths": Problem(F16, (6, 2), 1, 3001, 128, lengths(3001, 0, 130), batch=3),
    "one query, window": Problem(
        BF16, (2, 1), 1, 3001, 64, lengths(2900, 7, **causal(window=1500)), batch=2, has_sinks=True
    ),
    "one query, size 256": Problem(F32, (5, 1), 1, 70, 256, v_size=200, has_sinks=True),
    "two queries, few keys": Problem(BF16, (3, 1), 2, 50, 13, causal(), batch=2, v_size=5),
    "few queries": Problem(BF16, (7, 1), 5, 4099, 128, causal(), has_sinks=True),
    "few queries, mask": Problem(F32, (1, 1), 3, 4099, 64, causal(), mask=((3, 4099), pl.bool)),
    "packed": Problem(BF16, (4, 2), [130, 0, 1, 300, 77], [130, 0, 1, 300, 77], 128, causal()),
    "packed, uneven": Problem(F16, (3, 1), [0, 140, 9, 150, 0], [5, 300, 0, 60, 0], 72, v_size=64),
    "packed, window": Problem(
        F32, (4, 1), [140, 9, 150, 2], [300, 0, 60, 133], 20, causal(window=70), has_sinks=True
    ),
    "packed, one query each": Problem(
        BF16, (8, 2), [1, 1, 1], [1500, 3, 700], 64, causal(), has_sinks=True
    ),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_values_and_gradients(name, tensor, rng):
    problem = PROBLEMS[name]
    operands, options = problem.draw(rng)
    expected = problem.expected(operands, options)
    for entry, valid in enumerate(options.get("kv_lengths", [])):
        for x in operands[1:3]:
            x[entry, :, valid:] = np.nan
    actual = problem.actual(map(tensor, operands), options)
    assert_agree(actual, expected, problem.dtype)
    for entry, valid in enumerate(options.get("kv_lengths", [])):
        assert not actual["k"][entry, :, valid:].any()


HOLES = padding(700, (150, 520), (0, 700)) & (np.arange(700) % 200 != 7)
ON_A_GPU = {
    "size 128 and 64": Problem(BF16, (2, 1), 261, 277, 128, causal(), v_size=64),
    "size 192 and 192": Problem(F16, (2, 1), 140, 277, 192, causal()),
    "size 256 and 64": Problem(BF16, (2, 1), 140, 277, 256, v_size=64),
    "size 192 float32": Problem(F32, (2, 1), 140, 150, 160, causal(), v_size=64),
    "size 512": Problem(F16, (2, 1), 140, 150, 512, causal(window=90)),
    "padding with holes": Problem(BF16, (4, 2), 300, 700, 128, causal(mask=HOLES), batch=2),
    "padding and lengths": Problem(
        F16,
        (4, 1),
        300,
        700,
        64,
        lengths(100, 600, mask=padding(700, (150, 520), (3, 650))),
        batch=2,
    ),
    "padding, few queries": Problem(
        BF16, (32, 8), 8, 1100, 64, {"mask": padding(1100, (333, 1100), (0, 21))}, batch=2
    ),
}


@pytest.mark.parametrize("name", ON_A_GPU)
def test_every_plan_on_a_gpu(name, cuda, rng):
    problem = ON_A_GPU[name]
    operands, options = problem.draw(rng)
    actual = problem.actual([pl.asarray(x, device=cuda) for x in operands], options)
    assert_agree(actual, problem.expected(operands, options), problem.dtype)


def inside(x, before, after):
    """x as a view into a buffer of NaN that is longer by so much on each axis."""
    shape = [sum(sizes) for sizes in zip(before, x.shape, after, strict=True)]
    buffer = pl.full(shape, np.nan, dtype=x.dtype, device=x.device)
    view = buffer[tuple(slice(at, at + size) for at, size in zip(before, x.shape, strict=True))]
    view[...] = x
    return view


VIEWS = {
    "heads within tokens": lambda x: x.transpose(1, 2).copy().transpose(1, 2),
    "slice of a cache": lambda x: inside(x, (1, 0, 8, 0), (0, 1, 40, 0)),
    "misaligned": lambda x: inside(x, (0, 0, 0, 1), (0, 0, 0, 2)),
    "broadcast batch": lambda x: pl.broadcast_to(x[:1], x.shape),
    "transposed": lambda x: x.mT.copy().mT,
    "reversed": lambda x: x[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    "problem",
    [
        Problem(BF16, (4, 2), 139, 203, 64, causal(), batch=2),
        Problem(F32, (2, 1), 70, 139, 24, causal(), batch=2),
        Problem(BF16, (2, 2), 1, 1100, 64, batch=2),
    ],
    ids=["bfloat16", "float32", "one query"],
)
def test_views(problem, view, tensor, rng):
    operands, options = problem.draw(rng)
    views = [VIEWS[view](tensor(x)) for x in operands]
    expected = problem.expected([host(x) for x in views], options)
    assert_agree(problem.actual(views, options), expected, problem.dtype)


@pytest.mark.parametrize("dtype", [F32, BF16, pl.float64], ids=str)
@pytest.mark.parametrize("poisoned", ["q", "k", "v"])
def test_nan_stays_within_its_sequence(poisoned, dtype, tensor, rng):
    problem = Problem(dtype, (4, 2), [70, 5, 140], [70, 5, 140], 128, causal())
    operands, options = problem.draw(rng)
    expected = problem.expected(operands, options)
    operands["qkv".index(poisoned)][70:75] = operands[3][70:75] = np.nan
    actual = problem.actual(map(tensor, operands), options)
    assert all(np.isnan(actual[name][70:75]).all() for name in ("result", "q", "k"))
    others = np.r_[:70, 75:215]
    assert_agree(
        {name: x[others] for name, x in actual.items()},
        {name: expected[name][others] for name in actual},
        BF16 if dtype == BF16 else F32,
    )


@pytest.mark.parametrize("queries", [1, 150])
def test_a_nan_score_reaches_the_result(queries, tensor, rng):
    (q, k, v, _), _ = Problem(BF16, (2, 2), queries, 1100, 64).draw(rng)
    k[0, 1, 600, 3] = np.nan
    result = widened(host(pl.nn.attention(tensor(q), tensor(k), tensor(v))))
    assert np.isfinite(result[0, 0]).all()
    assert np.isnan(result[0, 1]).all()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("queries", [1, 150])
def test_huge_scores_pick_one_key(queries, dtype, tensor, rng):
    (q, k, v, _), _ = Problem(dtype, (2, 2), queries, 1100, 64).draw(rng)
    q[...], k[..., 700, :] = 100, 10
    result = pl.nn.attention(tensor(q), tensor(k), tensor(v))
    assert_close(result, np.broadcast_to(v[:, :, 700:701], q.shape), 1e-3 if dtype == F32 else 0.01)


HIDING = {
    "causal": Problem(BF16, (4, 2), 150, 150, 128, causal()),
    "causal float32": Problem(F32, (2, 1), 150, 170, 20, causal(), has_sinks=True),
    "window": Problem(F16, (2, 1), 200, 200, 64, causal(window=9), batch=2, v_size=40),
    "two sides": Problem(BF16, (2, 1), 150, 170, 64, {"window": (9, 5)}),
    "soft cap": Problem(BF16, (2, 1), 150, 150, 64, causal(softcap=2.0)),
    "size 256": Problem(BF16, (2, 1), 100, 100, 256, causal(window=30)),
    "boolean mask": Problem(BF16, (2, 2), 70, 140, 64, mask=((70, 140), pl.bool)),
    "additive mask": Problem(F32, (2, 1), 70, 140, 8, mask=((70, 140), F32)),
    "splits": Problem(BF16, (2, 1), 3, 2100, 64, causal(), has_sinks=True),
    "splits, mask": Problem(F32, (1, 1), 3, 2100, 16, mask=((3, 2100), pl.bool)),
    "packed": Problem(BF16, (4, 2), [70, 5, 90], [70, 9, 90], 64, causal(window=20)),
    "composed": Problem(F32, (4, 2), 20, 23, 1028, causal(window=5), has_sinks=True),
    "composed, mask": Problem(F32, (2, 1), 20, 140, 1028, mask=((20, 140), F32)),
    "composed, packed": Problem(BF16, (2, 1), [7, 9], [7, 12], 1028, causal(window=3)),
}


def visible_pairs(problem, options):
    """[queries, keys], the same for every head and batch entry."""
    sizes = [np.atleast_1d(counts) for counts in (problem.queries, problem.keys)]
    pairs = np.zeros([counts.sum() for counts in sizes], bool)
    for queries, keys, row, column in zip(*sizes, *map(np.cumsum, sizes), strict=True):
        pairs[row - queries : row, column - keys : column] = reference.visible_keys(
            1, queries, keys, options.get("causal"), options.get("window"), None
        )[0, 0]
    mask = options.get("mask", np.True_)
    return pairs & (mask if mask.dtype == bool else mask > -np.inf)


@pytest.mark.parametrize("name", HIDING)
@pytest.mark.parametrize(
    ("poisoned", "poison"),
    [("q", np.nan), ("k", np.nan), ("v", np.nan), ("v", np.inf), ("cotangent", np.nan)],
)
def test_nan_passes_only_between_visible_pairs(name, poisoned, poison, tensor, rng):
    problem = HIDING[name]
    operands, options = problem.draw(rng)
    expected = problem.expected(operands, options)
    pairs = visible_pairs(problem, options)

    def by_position(x):
        return x if problem.is_packed else np.moveaxis(x, 2, 0)

    is_key = poisoned in ("k", "v")
    seen_by = pairs.sum(axis=0 if is_key else 1)
    at = np.flatnonzero((seen_by > 0) & (seen_by < len(pairs) if is_key else True))[-1]
    at = at if is_key else min(at, len(pairs) // 2)
    by_position(operands[["q", "k", "v", "cotangent"].index(poisoned)])[at, ..., 3] = poison
    queries = pairs[:, at] if is_key else np.arange(len(pairs)) == at
    keys = pairs[queries].any(axis=0)
    reached = {"result": queries & (poisoned != "cotangent"), "q": queries, "k": keys}
    reached["v"] = keys & (poisoned != "v")

    actual = problem.actual(map(tensor, operands), options)
    for output, rows in reached.items():
        found, exact = by_position(actual[output]), by_position(expected[output])
        assert not np.isfinite(found[rows]).all(axis=-1).any(), output
        found[rows] = exact[rows]
    assert_agree({output: actual[output] for output in reached}, expected, problem.dtype)


def test_a_huge_hidden_value_has_no_effect_on_gradients(tensor, rng):
    """Its product with a cotangent overflows."""
    problem = Problem(F32, (1, 1), 9, 12, 8)
    operands, options = problem.draw(rng)
    options["mask"] = np.arange(12) != 5
    expected = problem.expected(operands, options)
    operands[2][:, :, 5] = 3e38
    assert_agree(problem.actual(map(tensor, operands), options), expected, F32)


def test_a_hidden_nan_has_no_effect_on_other_derivatives(tensor, rng):
    (q, k, v, direction), _ = Problem(F32, (2, 1), 5, 7, 8).draw(rng)
    mask = tensor(np.where(np.arange(7) == 2, -np.inf, 0), F32)

    def derivatives():
        inputs, seed = [*map(tensor, (q, k, v)), mask], tensor(direction)

        def f(q, k, v, mask):
            return pl.nn.attention(q, k, v, mask=mask)

        def gradient(*inputs):
            return pl.vjp(f, *inputs)[1](seed)[0]

        tangent = pl.jvp(f, inputs, [pl.ones_like(x) for x in inputs])[1]
        return [tangent, *pl.vjp(f, *inputs)[1](seed), *pl.vjp(gradient, *inputs)[1](seed)]

    expected = [host(x) for x in derivatives()]
    k[:, :, 2] = v[:, :, 2] = np.nan
    for found, exact in zip(derivatives(), expected, strict=True):
        assert np.isfinite(exact).all()
        assert_equal(found, exact)


@pytest.mark.parametrize("dtype", [F32, BF16, pl.float64], ids=str)
@pytest.mark.parametrize("keys", [4, 2100])
@pytest.mark.parametrize("level", [-1e9, np.finfo(np.float32).min, 1e9])
@pytest.mark.parametrize("has_sink", [False, True])
def test_a_large_row_max_does_not_swallow_the_sum(has_sink, level, keys, dtype, tensor):
    """All scores are equal. Many keys are split unevenly."""
    q, k = (tensor(np.zeros((1, 1, n, 8)), dtype) for n in (1, keys))
    v = tensor(np.arange(keys)[:, None] / keys + np.ones((1, 1, 1, 8)), dtype)
    mask = tensor(np.full(keys, level), F32)
    sinks = tensor([level if has_sink else -np.inf], F32)
    result, pullback = pl.vjp(lambda v, s: pl.nn.attention(q, k, v, mask=mask, sinks=s), v, sinks)
    by_v, by_sinks = pullback(pl.ones_like(result))
    weight, rtol = 1 / (keys + has_sink), 0.01 if dtype == BF16 else 1e-5
    exact = widened(host(v)).sum(axis=2, keepdims=True) * weight
    assert_close(result, exact, rtol)
    assert_close(by_v, np.full(v.shape, weight), rtol)
    assert_close(by_sinks, [-exact.sum() * weight * has_sink], rtol)


@pytest.mark.parametrize(
    ("dtype", "size"), [(BF16, 30), (BF16, 1000), (BF16, 1e6), (F16, 1e4), (F32, 1000)], ids=str
)
@pytest.mark.parametrize("form", ["plain", "mask", "splits", "packed"])
def test_the_weights_of_huge_scores_add_up_to_one(form, dtype, size, tensor, rng):
    problem = {
        "plain": Problem(dtype, (1, 1), 40, 40, 16),
        "mask": Problem(dtype, (2, 1), 40, 200, 64, mask=((200,), F32)),
        "splits": Problem(dtype, (2, 1), 2, 2100, 128),
        "packed": Problem(dtype, (2, 1), [40, 150], [40, 150], 64, causal()),
    }[form]
    (q, k, v, dy), options = problem.draw(rng)
    operands = [(widened(x) * size).astype(x.dtype) for x in (q, k)] + [v, np.ones_like(dy)]
    actual = problem.actual(map(tensor, operands), options)
    assert all(np.isfinite(actual[name]).all() for name in ("result", "v"))
    by_keys = actual["v"].sum(axis=0 if problem.is_packed else 2)
    np.testing.assert_allclose(by_keys, q.size / problem.size, 1e-5 if dtype == F32 else 4e-3)
    expected = problem.expected(operands, options)
    for name in ("result", "v"):
        assert np.linalg.norm(actual[name] - expected[name]) < 0.01 * np.linalg.norm(expected[name])


@pytest.mark.parametrize("dtype", [F32, BF16, pl.float64], ids=str)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_lengths_out_of_range_are_named(is_compiled, dtype, tensor):
    q, kv = (tensor(np.ones((2, 1, n, 8)), dtype) for n in (1, 4))

    def attend(lengths):
        return pl.nn.attention(q, kv, kv, kv_lengths=lengths)

    attend = pl.compile(attend) if is_compiled else attend
    for bad in (99, -1, 5, 2**32):
        assert host(attend(tensor([0, 4])))[:, 0, 0, 0].tolist() == [0, 1]
        with pytest.raises(IndexError, match=f"kv_lengths: index {bad} .* size 4"):
            host(attend(tensor([4, bad])))


def test_a_sink_counts_once_among_many_keys(tensor):
    """The keys repeat two of scores 0 and 1, so their terms add up to those two."""
    copies = 4096
    q = tensor(np.eye(8)[:1], F32)[None, None]
    k = tensor(np.tile([[0], [1]], (copies, 8)) - np.log(copies), F32)[None, None]
    v = tensor(np.tile([[2], [6]], (copies, 8)), F32)[None, None]
    sinks = tensor([0.5], F32, grad=True)
    result = pl.nn.attention(q, k, v, scale=1, sinks=sinks)[0, 0, 0, 0]
    result.backward()
    # The roundings of equal terms do not cancel. A second sink would move the result by 23%.
    rtol = copies * pl.finfo(F32).eps / 2
    assert_close(result.detach(), 3.411530, rtol)
    assert_close(sinks.grad, [-1.048008], rtol)


def test_the_gradient_of_an_additive_mask(tensor, rng):
    problem = Problem(F32, (2, 1), 33, 40, 8, batch=2, mask=((2, 33, 40), F32))
    operands, options = problem.draw(rng)
    q, k, v, dy = map(tensor, operands)
    mask = tensor(options["mask"], grad=True)
    pl.nn.attention(q, k, v, mask=mask).backward(dy)
    assert_close(mask.grad, problem.expected(operands, options)["mask"].sum(axis=0), 1e-5, 1e-5)


def test_other_derivatives_go_through_the_composition(device, rng):
    operands, _ = Problem(F32, (2, 1), 9, 12, 8).draw(rng)

    def derivatives(dtype, place):
        q, k, v, direction = (pl.asarray(x, dtype=dtype, device=place) for x in operands)

        def f(q):
            return pl.nn.attention(q, k, v, causal=True)

        def gradient(q):
            result, pullback = pl.vjp(f, q)
            return pullback(result)[0]

        return pl.jvp(f, [q], [direction])[1], pl.vjp(gradient, q)[1](direction)[0]

    for found, exact in zip(derivatives(F32, device), derivatives(pl.float64, "cpu"), strict=True):
        assert_close(found, host(exact), 1e-4, 1e-4)


def test_cpu_results_do_not_depend_on_the_thread_count(rng):
    for problem in (PROBLEMS["causal float32"], PROBLEMS["one query, no groups"]):
        operands, options = problem.draw(rng)
        runs = []
        for count in (1, 3):
            with num_threads(count):
                runs.append(problem.actual(map(pl.asarray, operands), options))
        np.testing.assert_equal(*runs)


def training_bytes(function, q, k, v):
    """The peak memory of a forward and a backward pass, over that of the operands."""

    def step():
        result, pullback = pl.vjp(function, q, k, v)
        pullback(result)

    return peak_bytes(q.device, step) / (sum(x.size for x in (q, k, v)) * q.dtype.itemsize)


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_memory_is_linear_in_the_length(dtype, device):
    """The scores alone would be 20 times the operands."""
    length = 4096
    q, k, v = (pl.ones((1, 1, length, 64), dtype=dtype, device=device) for _ in range(3))
    starts = pl.asarray([0, 1000, length], device=device)

    def batched(q, k, v):
        return pl.nn.attention(q, k, v, causal=True)

    def packed(q, k, v):
        return pl.nn.attention_varlen(q, k, v, starts, starts, causal=True)

    assert training_bytes(batched, q, k, v) < 8
    assert training_bytes(packed, *(x[0].transpose(0, 1) for x in (q, k, v))) < 8


def test_a_cache_is_read_in_place(device):
    cache = pl.ones((2, 2, 5000, 4, 64), dtype=BF16, device=device)
    k, v = cache[:, :, :4001].transpose(2, 3)
    q = pl.ones((2, 8, 1, 64), dtype=BF16, device=device)
    assert peak_bytes(device, lambda: pl.nn.attention(q, k, v)) < k.size // 2
    assert_equal(pl.nn.attention(q, k, v), np.ones(q.shape))


NARROWER = [(F32, BF16), (F32, F16), (BF16, pl.float8_e4m3fn), (F16, pl.float8_e5m2)]


@pytest.mark.parametrize(("dtype", "stored"), NARROWER, ids=str)
@pytest.mark.parametrize("queries", [1, 70])
def test_narrower_keys_and_values(queries, dtype, stored, tensor, rng):
    problem = Problem(dtype, (4, 1), queries, 1100 if queries == 1 else 150, 64, causal())
    (q, k, v, dy), options = problem.draw(rng)
    q, k, v = tensor(q), tensor(k).astype(stored), tensor(v).astype(stored)
    expected = problem.expected([host(q), host(k), host(v), dy], options)
    result, pullback = pl.vjp(lambda q: pl.nn.attention(q, k, v, **options), q)
    actual = {"result": result, "q": pullback(tensor(dy))[0]}
    assert_agree({name: widened(host(x)) for name, x in actual.items()}, expected, dtype)


@pytest.mark.parametrize(("dtype", "stored"), NARROWER[::2], ids=str)
def test_a_narrower_cache_is_not_copied(dtype, stored, device):
    cache = pl.ones((2, 4, 4000, 64), dtype=stored, device=device)
    q = pl.ones((2, 8, 1, 64), dtype=dtype, device=device)
    assert peak_bytes(device, lambda: pl.nn.attention(q, cache, cache)) < cache.size // 2


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_error_is_at_most_twice_pytorchs(dtype, device, tensor, rng, torch):
    problem = Problem(dtype, (4, 2), 389, 389, 128, causal())
    operands, options = problem.draw(rng)
    expected = problem.expected(operands, options)
    actual = problem.actual(map(tensor, operands), options)

    kind = {"dtype": getattr(torch, dtype.name), "device": torch_device(device)}
    q, k, v, dy = (torch.tensor(widened(x), **kind, requires_grad=True) for x in operands)
    result = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, enable_gqa=True
    )
    result.backward(dy.detach())
    for name, peer in {"result": result.detach(), "q": q.grad, "k": k.grad, "v": v.grad}.items():
        peer_error = np.linalg.norm(peer.double().cpu().numpy() - expected[name])
        assert np.linalg.norm(actual[name] - expected[name]) <= 2 * peer_error, name


@pytest.mark.parametrize("is_packed", [False, True])
def test_wide_float32_heads_differentiate_in_bands_on_a_gpu(is_packed, cuda, rng):
    if is_packed:
        problem = Problem(F32, (4, 2), [1500, 901], [1500, 1001], 136, causal(), has_sinks=True)
    else:
        options = lengths(2450, **causal(window=900))
        problem = Problem(F32, (4, 2), 2401, 2501, 136, options, mask=((2501,), pl.bool))
    operands, options = problem.draw(rng)
    actual = problem.actual([pl.asarray(x, device=cuda) for x in operands], options)
    assert_agree(actual, problem.expected(operands, options), F32)


def test_bad_packed_arguments_are_named(tensor, device):
    x = tensor(np.zeros((5, 4, 8)), F32)
    good = tensor([0, 2, 5])
    for arguments, error, message in [
        ((x[None], x, x, good, good), ValueError, r"\[tokens, heads, head size\]: q is \[1, 5"),
        ((x, x[:, :3], x[:, :3], good, good), ValueError, "heads of k do not divide"),
        ((x, x, x[1:], good, good), ValueError, r"v is \[4, 4, 8\]"),
        ((x, x[..., 1:], x, good, good), ValueError, "differ in head size"),
        ((x, x, x, good, good[1:]), ValueError, r"cu_seqlens_q is \[3\] and cu_seqlens_k is \[2\]"),
        ((x, x, x, good[:0], good[:0]), ValueError, r"must be \[sequences \+ 1\]"),
        ((x, x, x, good, good * 1.0), TypeError, "cu_seqlens_k must be integers, not float32"),
    ]:
        with pytest.raises(error, match=f"attention_varlen: .*{message}"):
            pl.nn.attention_varlen(*arguments)

    def finish(*starts):
        pl.nn.attention_varlen(x, x, x, *starts)
        pl.synchronize(device)

    for bad in map(tensor, ([1, 2, 5], [0, 6, 5], [0, -1, 5], [0, 2, 4], [0, 2, 10**12])):
        for starts in ((bad, good), (good, bad)):
            with pytest.raises(ValueError, match="cu_seqlens_k must start at 0"):
                finish(*starts)


@pytest.mark.large
def test_131072_tokens(cuda):
    length, tail = 131072, 3
    generator = pl.random.Generator(0)
    q, k, v, dy = (
        pl.random.normal(
            shape=(1, heads, length, 128), dtype=BF16, device=cuda, generator=generator
        )
        for heads in (32, 8, 8, 32)
    )
    found = {}

    def step():
        found["result"], pullback = pl.vjp(lambda *x: pl.nn.attention(*x, causal=True), q, k, v)
        found.update(zip("qkv", pullback(dy), strict=True))

    # The result and the gradients are 2.5 times q; the scores would be 1,024 times.
    assert peak_bytes(cuda, step) < 8 * q.size * BF16.itemsize

    for shared, end in [(0, tail), (2, 130), (5, 65537), (7, length)]:
        rows = np.s_[:, 4 * shared : 4 * shared + 4, end - tail : end]
        seen = np.s_[:, shared : shared + 1, :end]
        operands = (widened(host(x)) for x in (q[rows], k[seen], v[seen], dy[rows]))
        expected = reference.attention(*operands, causal=True)
        actual = {name: widened(host(found[name][rows])) for name in ("result", "q")}
        if end == length:  # Only the last queries see the last keys.
            for name in "kv":
                actual[name] = widened(host(found[name][seen][:, :, -tail:]))
                expected[name] = expected[name][:, :, -tail:]
        assert_agree(actual, expected, BF16)
    pl.empty_cache()
