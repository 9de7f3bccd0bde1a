"""Attention's score programs: soft caps, ALiBi, dropout and a user's function."""

from functools import partial

import numpy as np
import pytest

import plait as pl
from support import assert_close, host
from support.attention_problems import BF16, F16, F32, Problem, assert_agree, causal, lengths
from support.memory import peak_bytes


def uniform(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def slopes(*shape):
    return abs(uniform(*shape)) / 16


def relative_bias(xp, table, score, _batch, head, query, key):
    return score + table[head, xp.clip(key - query, -20, 20) + 20]


def bucketed_bias(xp, buckets, table, score, _batch, head, query, key):
    """Negative indices count from the end, and one table indexes another."""
    bucket = buckets[query - key]
    return score + (table[bucket][head] if xp is pl else table[bucket, head])


def same_document(xp, documents, score, batch, _head, query, key):
    return xp.where(documents[batch, query] == documents[batch, key], score, -np.inf)


def of_every_index(xp, gains, score, batch, head, query, key):
    """It computes with a table before indexing it, and takes a view of that."""
    return xp.sin(score * xp.exp(gains).T[head, batch]) + (query + 2 * key) % 5 / 4


BUCKETS = np.arange(400, dtype=np.int16) % 7
DOCUMENTS = np.array([np.arange(210) // 100, np.arange(210) // 37])
PROBLEMS = {
    "soft cap": Problem(BF16, (4, 2), 150, 277, 128, causal(softcap=1.5), has_sinks=True),
    "soft cap, mask": Problem(F32, (2, 1), 70, 140, 20, {"softcap": 0.7}, mask=((70, 140), F32)),
    "alibi": Problem(
        F16, (4, 2), 70, 200, 64, lengths(200, 50, alibi_slopes=slopes(2, 4)), batch=2
    ),
    "alibi, one query": Problem(BF16, (8, 2), 1, 2100, 64, {"alibi_slopes": slopes(8) / 8}),
    "relative bias": Problem(
        BF16, (4, 1), 150, 150, 64, score=relative_bias, tables=(uniform(4, 41),)
    ),
    "buckets": Problem(
        F32, (3, 1), 100, 130, 20, score=bucketed_bias, tables=(BUCKETS, np.float16(uniform(7, 3)))
    ),
    "documents": Problem(
        BF16, (2, 1), 210, 210, 64, causal(), batch=2, score=same_document, tables=(DOCUMENTS,)
    ),
    "packed, everything": Problem(
        F32,
        (4, 2),
        [70, 0, 3, 40],
        [110, 4, 0, 20],
        24,
        {"window": (60, 5), "softcap": 3.0, "alibi_slopes": slopes(4, 4)},
        has_sinks=True,
        score=of_every_index,
        tables=(uniform(4, 4),),
    ),
}


def check(problem, tensors_of, rng):
    operands, options = problem.draw(rng)
    actual = problem.actual(map(tensors_of, operands), options)
    assert_agree(actual, problem.expected(operands, options), problem.dtype)


@pytest.mark.parametrize("name", PROBLEMS)
def test_values_and_gradients(name, tensor, rng):
    check(PROBLEMS[name], tensor, rng)


@pytest.mark.parametrize("name", ["soft cap", "alibi", "relative bias", "documents"])
@pytest.mark.parametrize(("size", "v_size"), [(64, 64), (128, 128), (192, 128), (256, 256)])
def test_every_head_size_on_a_gpu(name, size, v_size, cuda, rng):
    problem = Problem(**vars(PROBLEMS[name]) | {"size": size, "v_size": v_size})
    check(problem, lambda x: pl.asarray(x, device=cuda), rng)


@pytest.mark.parametrize("name", ["buckets", "documents", "packed, everything"])
def test_the_composition_agrees(name, rng):
    problem = Problem(**vars(PROBLEMS[name]) | {"dtype": pl.float64})
    operands, options = problem.draw(rng)
    expected = problem.expected(operands, options)
    for output, found in problem.actual(map(pl.asarray, operands), options).items():
        # One function takes the exponential of a table in float32.
        np.testing.assert_allclose(found, expected[output], atol=1e-5, err_msg=output)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_captured_tensors_get_gradients(is_compiled, tensor, rng):
    """The function is NaN at the keys that are hidden."""
    problem = Problem(F32, (2, 1), 40, 40, 8, causal())
    operands, options = problem.draw(rng)
    q, k, v, dy = map(tensor, operands)
    table, gains, alibi = uniform(2, 40), uniform(2), slopes(2)

    def decay(xp, table, gains, score, _batch, head, query, key):
        return score + table[head, key] + gains[head] * xp.log(1.0 + query - key)

    leaves = [tensor(x, grad=True) for x in (table, gains, alibi)]

    def attend(q):
        def score(*pair):
            return decay(pl, *leaves[:2], *pair)

        return pl.nn.attention(q, k, v, causal=True, alibi_slopes=leaves[2], score=score)

    (pl.compile(attend) if is_compiled else attend)(q).backward(dy)
    problem.score, problem.tables = decay, (table, gains)
    with np.errstate(all="ignore"):
        by_scores = problem.expected(operands, options | {"alibi_slopes": alibi})["mask"][0]
    age = np.maximum(np.arange(40)[:, None] - np.arange(40), 0)
    assert_close(leaves[0].grad, by_scores.sum(axis=1), 1e-4, 1e-4)
    assert_close(leaves[1].grad, (by_scores * np.log(1 + age)).sum(axis=(1, 2)), 1e-4, 1e-4)
    assert_close(leaves[2].grad, (by_scores * -age).sum(axis=(1, 2)), 1e-4, 1e-3)


@pytest.mark.parametrize(
    ("queries", "options"), [(150, causal()), (150, {"window": (300, 9)}), (700, causal())]
)
def test_a_tables_gradient_adds_up_over_bands_of_queries(queries, options, rng):
    problem = Problem(F32, (8, 2), queries, 520, 8, options, mask=((queries, 520), pl.bool))
    problem.score, problem.tables = relative_bias, (uniform(8, 41),)
    operands, options = problem.draw(rng)
    *primals, dy = map(pl.asarray, [*problem.tables, *operands])

    def attend(table, q, k, v):
        score = partial(relative_bias, pl, table)
        return pl.nn.attention(
            q, k, v, **options | {"mask": pl.asarray(options["mask"])}, score=score
        )

    by_table, *by_operands = map(host, pl.vjp(attend, *primals)[1](dy))
    expected = problem.expected(operands, options)
    assert_agree(dict(zip("qkv", by_operands, strict=True)), expected, F32)
    places = np.clip(np.arange(520) - np.arange(queries)[:, None], -20, 20) + 20
    sums = [np.bincount(places.flat, head.flat) for head in expected["mask"][0]]
    np.testing.assert_allclose(by_table, sums, atol=1e-4)


@pytest.mark.parametrize("dtype", [F32, BF16, pl.float64], ids=str)
def test_a_key_that_the_function_hides_may_hold_nan(dtype, tensor, rng):
    def without_some(xp, score, _batch, _head, query, key):
        return xp.where((key == 100) | (query == 7), -np.inf, score)

    problem = Problem(dtype, (2, 1), 70, 210, 64, score=without_some)
    operands, options = problem.draw(rng)
    expected = problem.expected(operands, options)
    operands[1][:, :, 100] = operands[2][:, :, 100] = operands[3][:, :, 7] = np.nan
    actual = problem.actual(map(tensor, operands), options)
    assert_agree(actual, expected, BF16 if dtype == BF16 else F32)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_function_sees_its_state_change(is_compiled, tensor):
    """With equal scores, the result is the mean of the keys' numbers that the function keeps."""
    q, k = tensor(np.zeros((1, 1, 1, 8)), F32), tensor(np.zeros((1, 1, 6, 8)), F32)
    v = tensor(np.arange(6.0).repeat(8).reshape(k.shape), F32)
    state = {"first": 0, "kept": tensor([True] * 6)}

    def score(score, _batch, _head, _query, key):
        return pl.where(state["kept"][key] & (key >= state["first"]), score, -np.inf)

    def attend(q):
        return pl.nn.attention(q, k, v, score=score)[0, 0, 0, 0]

    attend = pl.compile(attend) if is_compiled else attend
    assert_close(attend(q), 2.5, 1e-6)
    state["first"] = 2
    assert_close(attend(q), 3.5, 1e-6)
    state["kept"][5] = False
    assert_close(attend(q), 3, 1e-6)
    state["kept"] = tensor([False, False, True, False, False, False])
    assert_close(attend(q), 2, 1e-6)


@pytest.mark.parametrize("dtype", [F32, pl.float64], ids=str)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_an_index_out_of_range_is_an_error_only_where_visible(is_compiled, dtype, tensor):
    x = tensor(np.ones((1, 1, 9, 8)), dtype)
    bias = tensor(np.zeros(4), F32)

    def attend(x, window):
        return pl.nn.attention(
            x, x, x, causal=True, window=window, score=lambda s, _b, _h, i, j: s + bias[i - j]
        )

    attend = pl.compile(attend) if is_compiled else attend
    with pytest.raises(IndexError, match="score indexes a tensor out of range"):
        host(attend(x, 5))
    assert_close(attend(x, 4), np.ones(x.shape), 1e-6)


INDICES = {
    "key": (lambda i, j: j, True),
    "difference": (lambda i, j: i - j, True),
    "shifted": (lambda i, j: j + 1, False),
    "below": (lambda i, j: i - j - 2, False),
    "clipped": (lambda i, j: pl.clip(j * j * 2**28 - i, -4, 4) + 4, True),
    "clipped too wide": (lambda i, j: pl.clip(j - i, -4, 5) + 4, False),
    "clipped below": (lambda i, j: pl.clip(j * 2, 3, None), False),
    "halved": (lambda i, j: (i + j + 1) // 2, True),
    "remainder": (lambda i, j: (j - 3 * i) % 10, False),
    "wrapped": (lambda i, j: pl.minimum(abs(j * 2**30), 4), False),
    "wide": (lambda i, j: j.astype(pl.int64) + 2**32, False),
}


@pytest.mark.parametrize("name", INDICES)
def test_only_indices_that_may_be_out_of_range_are_checked(name):
    index, is_in_range = INDICES[name]
    x, bias = pl.ones((1, 1, 9, 8)), pl.zeros(9)

    @pl.compile
    def attend(x):
        return pl.nn.attention(x, x, x, score=lambda s, _b, _h, i, j: s + bias[index(i, j)])

    if is_in_range:
        attend(x)
        assert attend.explain().startswith("1 steps")
    else:
        with pytest.raises(IndexError, match="out of range"):
            attend(x)


def test_bad_options_are_named():
    x, table = pl.ones((2, 3, 4, 8)), pl.ones(4)

    def overwrites(score, *_):
        score += 1
        return score

    for options, error, message in [
        ({"softcap": 0.0}, ValueError, "softcap is 0"),
        ({"softcap": np.nan}, ValueError, "softcap is nan"),
        ({"dropout": 1.5}, ValueError, "dropout is 1.5"),
        ({"window": (3, -1)}, ValueError, r"window is \(3, -1\)"),
        (
            {"alibi_slopes": table},
            ValueError,
            r"alibi_slopes is \[4\] but must be \[3\] or \[2, 3\]",
        ),
        ({"score": lambda s, *_: s + table}, ValueError, r"turns one score into \[4\]"),
        ({"score": lambda s, *_: s + table.sum()}, ValueError, "sum, which is not element-wise"),
        ({"score": lambda *_: 0.0}, TypeError, "must return a tensor"),
        ({"score": lambda *_: None}, TypeError, "must return a tensor"),
        ({"score": overwrites}, ValueError, "writes in place"),
        ({"score": lambda s, *_: s > 0}, TypeError, "must return floats, not bool"),
        ({"score": lambda s, *_: s + pl.random.normal(shape=())}, ValueError, "random numbers"),
    ]:
        with pytest.raises(error, match=f"attention: .*{message}"):
            pl.nn.attention(x, x, x, **options)


def dropout_factors(shape, p, seed):
    """What multiplies each weight: equal weights pick the rows of an identity, in float64."""
    q, k = (pl.zeros((*shape[:2], length, 1), dtype=pl.float64) for length in shape[2:])
    v = pl.broadcast_to(pl.eye(shape[3], dtype=pl.float64), (*shape[:2], shape[3], shape[3]))
    return host(pl.nn.attention(q, k, v, dropout=p, generator=pl.random.Generator(seed))) * shape[3]


@pytest.mark.parametrize(
    "problem",
    [
        Problem(BF16, (4, 2), 150, 200, 64, causal(softcap=4.0), batch=2, has_sinks=True),
        Problem(F32, (2, 1), 1, 900, 20),
    ],
    ids=["bfloat16", "one query"],
)
def test_dropout_has_one_mask_on_every_path(problem, tensor, rng):
    operands, options = problem.draw(rng)
    factors = dropout_factors((*operands[0].shape[:3], problem.keys), 0.3, 5)
    expected = problem.expected(operands, options | {"dropout_factors": factors})
    options |= {"dropout": 0.3, "generator": pl.random.Generator(5)}
    assert_agree(problem.actual(map(tensor, operands), options), expected, problem.dtype)


def test_dropout_is_fair_and_independent():
    shape, p = (3, 4, 128, 128), 0.25
    factors = dropout_factors(shape, p, 0)
    assert set(factors.round(6).flat) == {0, 1.333333}
    noise = ((factors == 0) - p) / np.sqrt(p * (1 - p))
    limit = 4.5 / np.sqrt(noise.size)
    assert abs(noise.mean()) < limit
    others = [np.roll(noise, 1, axis) for axis in (0, 1, 2, 3, (2, 3))]
    for other in [*others, (dropout_factors(shape, p, 1) - 1) * np.sqrt(3)]:
        assert abs((noise * other).mean()) < limit
    for axis in (2, 3):
        assert noise.sum(axis).var() / 128 == pytest.approx(1, abs=0.15)
    assert not dropout_factors((1, 1, 9, 9), 1, 0).any()


@pytest.mark.parametrize("transform", [pl.compile, pl.checkpoint])
def test_dropout_draws_anew_and_repeats_for_gradients(transform, tensor, rng):
    q, k, v, dy = map(tensor, Problem(F32, (2, 1), 20, 30, 8).draw(rng)[0])

    def runs(transform):
        generator = pl.random.Generator(3)
        f = transform(lambda q: pl.nn.attention(q, k, v, dropout=0.5, generator=generator))
        for _ in range(2):
            result, pullback = pl.vjp(f, q)
            yield host(pl.stack([result, *pullback(dy)]))

    first, second = runs(lambda f: f)
    assert abs(first - second).max() > 0.1
    assert_close(pl.asarray(np.stack(list(runs(transform)))), np.stack([first, second]), 1e-5, 1e-5)


def test_forward_mode_drops_the_same_weights(tensor, rng):
    """The result is linear in v."""
    q, k, v, _ = map(tensor, Problem(F32, (2, 1), 20, 30, 8).draw(rng)[0])
    result, tangent = pl.jvp(lambda v: pl.nn.attention(q, k, v, dropout=0.5, softcap=2.0), [v], [v])
    assert_close(tangent, host(result), 1e-5, 1e-5)


def test_packed_sequences_drop_what_a_batch_does(tensor, rng):
    q, k, v, _ = map(tensor, Problem(F32, (2, 1), 20, 20, 8, batch=3).draw(rng)[0])
    starts = tensor([0, 20, 40, 60])

    def packed(x):
        return x.transpose(1, 2).reshape(60, -1, 8)

    def options():
        return {"dropout": 0.5, "generator": pl.random.Generator(1)}

    found = pl.nn.attention_varlen(*map(packed, (q, k, v)), starts, starts, **options())
    assert_close(found, host(packed(pl.nn.attention(q, k, v, **options()))), 1e-5, 1e-5)


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_a_soft_cap_tames_huge_scores_and_spares_the_sinks(dtype, tensor):
    x = tensor(np.full((1, 1, 3, 8), 1e15), dtype)
    result = pl.nn.attention(x, x, pl.ones_like(x), softcap=2.0, sinks=tensor([5.0], F32))
    share = 3 / (3 + np.exp(5 - 2))
    assert_close(result, np.full(x.shape, share), 1e-5 if dtype == F32 else 0.01)


def test_memory_is_linear_in_the_length(device):
    """The scores alone would be 20 times the operands."""
    x = pl.ones((1, 1, 4096, 64), dtype=F32, device=device)
    bias = pl.zeros(4096, device=device)
    options = {"softcap": 9.0, "dropout": 0.1, "score": lambda s, _b, _h, i, j: s + bias[i - j]}

    def step():
        result, pullback = pl.vjp(lambda *x: pl.nn.attention(*x, causal=True, **options), x, x, x)
        pullback(result)

    assert peak_bytes(device, step) < 8 * 3 * x.nbytes


def test_memory_is_linear_with_a_tables_gradient():
    """The scores alone would be 64 times x."""
    x = pl.ones((1, 1, 4096, 64))

    def loss(bias):
        return pl.nn.attention(x, x, x, causal=True, score=lambda s, *at: s + bias[at[3]]).sum()

    assert peak_bytes("cpu", lambda: pl.grad(loss)(pl.zeros(4096))) < 16 * x.nbytes
