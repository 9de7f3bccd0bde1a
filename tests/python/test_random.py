import numpy as np
import pytest
import scipy.stats
from support import FLOATS, assert_close, assert_equal, host

import plait as pl

# A right sampler fails a test at this level for one seed in ten thousand, and the seeds are fixed.
LEVEL = 1e-4


@pytest.fixture
def draw(device):
    generator = pl.random.Generator(7)
    return lambda function, *args, **kwargs: function(
        *args, **{"shape": 100_001, "device": device, "generator": generator} | kwargs
    )


def test_philox_matches_its_published_vector(draw):
    # Random123's answer for a zero key and counter. Each word of a block starts one slab.
    words = np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    uniforms = draw(pl.random.uniform, shape=(4, 16), generator=pl.random.Generator(0))
    assert_equal(uniforms[:, 0], (words >> 8) / 2**24)


@pytest.mark.parametrize("dtype", [pl.float32, pl.float64], ids=str)
def test_distributions(dtype, draw):
    assert (
        scipy.stats.kstest(
            host(draw(pl.random.uniform, -1, 3, dtype=dtype)), scipy.stats.uniform(-1, 4).cdf
        ).pvalue
        > LEVEL
    )
    normals = host(draw(pl.random.normal, 2, 3, dtype=dtype, shape=(4, 25_600)))
    assert scipy.stats.kstest(normals.ravel(), scipy.stats.norm(2, 3).cdf).pvalue > LEVEL
    assert np.abs(np.corrcoef(normals) - np.eye(4)).max() < 0.03


def test_integers_and_categories(draw, tensor):
    counts = np.bincount(host(draw(pl.random.integers, -3, 4, dtype=pl.int8)) + 3)
    assert len(counts) == 7
    assert scipy.stats.chisquare(counts).pvalue > LEVEL
    wide = host(draw(pl.random.integers, -(2**63), 2**62))
    assert scipy.stats.kstest(wide / 2**62, scipy.stats.uniform(-2, 3).cdf).pvalue > LEVEL

    logits = tensor([0, -np.inf, np.log(3)])
    counts = np.bincount(host(draw(pl.random.categorical, logits, shape=40_000)))
    assert counts[1] == 0
    assert scipy.stats.chisquare(counts[::2], [10_000, 30_000]).pvalue > LEVEL


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_uniforms_never_reach_the_upper_end(dtype, draw):
    x = draw(pl.random.uniform, shape=1_000_000, dtype=dtype)
    assert 0 <= x.min().item() <= x.max().item() < 1
    assert abs(x.astype(pl.float64).mean().item() - 0.5) < 0.002 + pl.finfo(dtype).eps ** 2
    assert draw(pl.random.uniform, 16, 20, dtype=dtype).max().item() < 20


def test_a_seed_gives_the_same_numbers_on_every_device(device):
    def draws(on):
        pl.random.seed(2**64 - 5)
        return [
            f(*args, shape=70_001, device=on)
            for f, *args in [(pl.random.uniform,), (pl.random.integers, 1000), (pl.random.normal,)]
        ]

    ours, theirs = draws(device), draws("cpu")
    assert_equal(ours[0], host(theirs[0]))
    assert_equal(ours[1], host(theirs[1]))
    assert_close(ours[2], host(theirs[2]), 1e-5, 1e-6)


def test_a_state_resumes_the_stream(device):
    generator = pl.random.default_generator(device)
    state = generator.state
    first, second = (pl.random.normal(shape=5, device=device).tolist() for _ in range(2))
    generator.state = state
    assert pl.random.normal(shape=5, device=device).tolist() == first != second


def test_tensor_parameters_broadcast_and_differentiate(tensor):
    loc, scale = tensor([[0.0], [100.0]], pl.float64, grad=True), tensor(2.0, pl.float64, grad=True)
    x = pl.random.normal(loc, scale, shape=(2, 3))
    x.sum().backward()
    assert (x.dtype, x.device, loc.grad.tolist()) == (pl.float64, loc.device, [[3], [3]])
    assert_close(scale.grad, host((x - loc).sum() / 2), atol=1e-12)


def test_bad_arguments():
    for call, error in [
        (lambda: pl.random.normal(0, -1), ValueError),
        (lambda: pl.random.uniform(dtype=pl.int32), TypeError),
        (lambda: pl.random.integers(3, 3), ValueError),
        (lambda: pl.random.integers(257, dtype=pl.uint8), ValueError),
        (lambda: pl.random.uniform(pl.zeros(3), 1, shape=2), ValueError),
    ]:
        with pytest.raises(error):
            call()
