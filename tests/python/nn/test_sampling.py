import numpy as np
import pytest
import scipy.stats

import plait as pl
from support import numpy_dtype


def distribution(logits, temperature=1.0, top_k=None, top_p=None, min_p=None):
    """The definition, for one row, by sorting."""
    logits = np.asarray(logits, float)
    if temperature == 0:
        return np.arange(len(logits)) == logits.argmax()
    p = np.exp((logits - logits.max()) / temperature)
    order = np.argsort(-logits)
    if top_k is not None:
        p[logits < logits[order[min(top_k, len(p)) - 1]]] = 0
    if top_p is not None:
        totals = np.cumsum(p[order])
        p[logits < logits[order[np.searchsorted(totals, top_p * totals[-1])]]] = 0
    if min_p is not None:
        p[p < min_p] = 0
    return p / p.sum()


def assert_drawn_from(tokens, p):
    counts = np.bincount(np.asarray(tokens.to_device("cpu")).ravel(), minlength=len(p))
    assert not counts[p == 0].any()
    if (p > 0).sum() > 1:
        assert scipy.stats.chisquare(counts[p > 0], p[p > 0] * counts.sum()).pvalue > 1e-4


def sample(logits, **settings):
    return pl.nn.sample(logits, **settings, generator=pl.random.Generator(1))


ROW = [0.5, 2, -np.inf, 1, -0.0, 1, -1.5, 0, 1.75]
SETTINGS = [
    {},
    {"temperature": 0},
    {"temperature": 2.5},
    {"top_k": 1},
    {"top_k": 3},  # It ends within a tie.
    {"top_k": 6},  # So does this, since -0 equals 0.
    {"top_k": 100},
    {"top_p": 0},
    {"top_p": 0.6},
    {"top_p": 1},
    {"min_p": 0.2},
    {"top_k": 4, "top_p": 0.65},  # The share is of what top_k leaves.
    {"temperature": 0.7, "top_k": 8, "top_p": 0.97, "min_p": 0.1},
    {"temperature": 1e30, "top_k": 2},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_draws_follow_the_definition(settings, tensor):
    tokens = sample(pl.broadcast_to(tensor(ROW, pl.float32), (2, 2000, len(ROW))), **settings)
    assert (tokens.shape, tokens.dtype) == ((2, 2000), pl.int64)
    assert_drawn_from(tokens, distribution(ROW, **settings))


def test_each_row_has_its_own_settings(tensor):
    neutral = {"temperature": 1.0, "top_k": 2**40, "top_p": 1.0, "min_p": 0.0}
    columns = {
        name: tensor([given.get(name, value) for given in SETTINGS]).astype(
            pl.int64 if name == "top_k" else pl.float32
        )
        for name, value in neutral.items()
    }
    logits = pl.broadcast_to(tensor(ROW, pl.float32), (1500, len(SETTINGS), len(ROW)))
    for tokens, given in zip(sample(logits, **columns).T, SETTINGS, strict=True):
        assert_drawn_from(tokens, distribution(ROW, **given))


@pytest.mark.parametrize("dtype", [pl.float64, pl.float32, pl.float16, pl.bfloat16], ids=str)
@pytest.mark.parametrize("settings", [{"top_k": 3}, {"top_p": 0.001}], ids=str)
def test_a_long_row_is_cut_between_neighbouring_floats(dtype, settings, tensor, rng):
    logits = rng.normal(size=40_000).clip(max=3).astype(numpy_dtype(dtype))
    places = [39_999, 0, 12_345, 7, 20_000]
    logits[places] = 4 + 4 * pl.finfo(dtype).eps * np.arange(5)
    tokens = sample(pl.broadcast_to(tensor(logits, dtype), (24, len(logits))), **settings)
    kept = np.flatnonzero(distribution(logits, **settings))
    assert 1 < len(kept) < 5
    assert set(tokens.tolist()) == set(kept)


def test_a_number_and_a_tensor_of_top_k_keep_the_same_ties(tensor, rng):
    logits = tensor(rng.normal(size=(64, 5000)).round(1), pl.float32)
    assert sample(logits, top_k=9).tolist() == sample(logits, top_k=tensor([9])).tolist()


def test_a_wide_nucleus_is_kept_whole(tensor):
    logits = np.linspace(0, -1, 1000, dtype=np.float32)
    tokens = sample(pl.broadcast_to(tensor(logits), (400, 1000)), top_p=0.5)
    last = np.flatnonzero(distribution(logits, top_p=0.5))[-1]
    assert last - 10 < tokens.max().item() <= last


def test_greedy_rows_take_the_first_of_the_largest(tensor):
    logits = tensor([[1, 3, 3, 2], [np.inf, 0, 1, np.inf], [-np.inf, -np.inf, -5, -5]], pl.float32)
    assert sample(logits, temperature=tensor([0, 0, 0]), top_p=0.5).tolist() == [1, 0, 2]
    generator = pl.random.Generator(0)
    state = generator.state.tolist()
    assert pl.nn.sample(logits, 0, generator=generator).tolist() == [1, 0, 2]
    assert generator.state.tolist() == state


def test_edges_of_shape(tensor):
    assert sample(tensor([[2.0]], pl.float32), top_k=3, top_p=0.5).tolist() == [0]
    assert sample(tensor([-np.inf, 2.0], pl.float32, grad=True), top_p=0.5).tolist() == 1
    assert sample(tensor(np.zeros((0, 5)), pl.float32), top_k=2).shape == (0,)


def test_compiled_draws_are_the_eager_ones(tensor, rng):
    logits, top_p = tensor(rng.normal(size=(8, 300)), pl.float32), tensor(rng.random(8), pl.float32)
    ours, theirs = pl.random.Generator(3), pl.random.Generator(3)
    step = pl.compile(lambda x, p: pl.nn.sample(x, 0.8, 50, p, 0.01, ours))
    draws = [step(logits, top_p).tolist() for _ in range(3)]
    assert draws == [pl.nn.sample(logits, 0.8, 50, top_p, 0.01, theirs).tolist() for _ in range(3)]
    assert draws[1] != draws[2]
    assert "Sort" not in step.explain()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", -1.0),
        ("temperature", np.inf),
        ("temperature", np.nan),
        ("top_k", 0),
        ("top_p", 1.5),
        ("min_p", -0.25),
    ],
)
def test_a_setting_out_of_range_is_named(name, value, tensor):
    logits = tensor([ROW, ROW], pl.float32)
    with pytest.raises(ValueError, match=f"sample: {name} is"):
        sample(logits, **{name: value})
    with pytest.raises(ValueError, match=f"sample: a {name} is"):
        sample(logits, **{name: tensor([1, value])}).tolist()


def test_other_faults_are_named(tensor):
    logits = tensor([ROW, ROW], pl.float32)
    for row in ([0, np.nan], [-np.inf, -np.inf]):
        with pytest.raises(ValueError, match="NaN, or nothing but -infinity"):
            sample(tensor([[1, 2], row], pl.float32), top_k=2, top_p=0.5).tolist()
    with pytest.raises(ValueError, match="whole number"):
        sample(logits, top_k=2.5)
    with pytest.raises(TypeError, match="top_k cannot be float32"):
        sample(logits, top_k=tensor([1, 2], pl.float32))
    with pytest.raises(ValueError, match="one for each row"):
        sample(logits, top_p=tensor([0.5] * 3))
    with pytest.raises(ValueError, match="no token"):
        sample(logits[:, :0])
    with pytest.raises(TypeError, match="logits must be floating"):
        sample(tensor([1, 2]))
