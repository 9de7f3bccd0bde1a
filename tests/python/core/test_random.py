import numpy as np
import pytest
import scipy.stats

import plait as pl
from support import FLOATS, assert_close, assert_equal, host

# A right sampler fails a test at this level for one seed in ten thousand, and the seeds are fixed.
LEVEL = 1e-4
ENGINES = ["philox", "threefry", "pcg64", "xoshiro256"]
ONES = 2**64 - 1
PI = [0x85A308D3_243F6A88, 0x03707344_13198A2E, 0x299F31D0_A4093822, 0xEC4E6C89_082EFA98]


@pytest.fixture
def draw(device):
    generator = pl.random.Generator(7)
    return lambda function, *args, **kwargs: function(
        *args, **{"shape": 100_001, "device": device, "generator": generator} | kwargs
    )


def in_state(engine, *words):
    generator = pl.random.Generator(0, engine=engine)
    generator.state = pl.asarray(words, dtype=pl.uint64)
    return generator


def hexadecimal(text):
    return [int(word, 16) for word in text.split()]


@pytest.mark.parametrize(
    ("engine", "state", "answer"),
    [
        ("philox", [0] * 3, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("philox", [ONES] * 3, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        ("philox", [PI[2], *PI[:2]], "d16cfe09 94fdcceb 5001e420 24126ea1"),
        ("threefry", [0] * 4, "9c6ca96a e17eae66 fc10ecd4 5256a7d8"),
        ("threefry", [ONES] * 4, "2a881696 57012287 f6c7446e a16a6732"),
        ("threefry", PI[2:] + PI[:2], "59cd1dbb b8879579 86b5d00c ac8b6d84"),
    ],
)
def test_random123s_known_answers(engine, state, answer, device):
    assert in_state(engine, *state).bits(4, device=device).tolist() == hexadecimal(answer)


def test_uniforms_are_the_words_of_philox(draw):
    # Each word of a block starts one slab.
    words = host(pl.random.Generator(0).bits(64)).reshape(16, 4)
    uniforms = draw(pl.random.uniform, shape=(4, 16), generator=pl.random.Generator(0))
    assert_equal(uniforms, (words.T >> 8) / 2**24)


def test_pcg64_matches_its_reference_and_numpy(device):
    # The reference program's state after seeding with 42 on stream 54.
    increment = 2 * 54 + 1
    state = ((increment + 42) * 0x2360ED051FC65DA44385DF649FCCF645 + increment) % 2**128
    generator = in_state("pcg64", state & ONES, state >> 64, increment, 0)
    assert generator.bits(3, device=device).tolist() == hexadecimal(
        "86b1da1d72062b68 1304aa46c9853d39 a3670e9e0dd50358"
    )

    theirs = np.random.PCG64(1)
    state, increment = (theirs.state["state"][name] for name in ("state", "inc"))
    generator = in_state("pcg64", state & ONES, state >> 64, increment & ONES, increment >> 64)
    for count in (1, 0, 1_200_001, 18):
        assert_equal(generator.bits(count, device=device), theirs.random_raw(count))


def test_xoshiro256_matches_its_reference(device):
    outputs = [11520, 0, 1509978240, 1215971899390074240, 1216172134540287360, 607988272756665600]
    generator = in_state("xoshiro256", 1, 2, 3, 4)
    assert [x for n in (1, 5) for x in generator.bits(n, device=device).tolist()] == outputs
    # SplitMix64's first outputs.
    assert pl.random.Generator(1234567, "xoshiro256").state.tolist()[:2] == [
        6457827717110365317,
        3203168211198807973,
    ]


@pytest.mark.parametrize("engine", ENGINES)
def test_bits_do_not_depend_on_how_they_are_divided(engine, device):
    whole, parts = (pl.random.Generator(3, engine) for _ in range(2))
    counts = [2, 254, 4096, *[30_000] * 10, 777]
    expected = np.concatenate([host(parts.bits(n, dtype=pl.uint64)) for n in counts])
    assert_equal(whole.bits(sum(counts), dtype=pl.uint64, device=device), expected)
    assert whole.state.tolist() == parts.state.tolist()
    assert_equal(
        pl.random.Generator(3, engine).bits(11, dtype=pl.uint8, device=device),
        expected.view(np.uint8)[:11],
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_a_state_moves_between_generators(engine, device):
    first, second = pl.random.Generator(1, engine), pl.random.Generator(2, engine)
    assert first.engine == engine
    assert first.bits(5).tolist() != second.bits(5).tolist()
    second.state = first.state.to_device(device)
    assert_equal(second.bits(9, device=device), host(first.bits(9)))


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
    assert (
        abs(x.to_device("cpu").astype(pl.float64).mean().item() - 0.5)
        < 0.002 + pl.finfo(dtype).eps ** 2
    )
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
        (lambda: pl.random.Generator(0, "mt19937"), ValueError),
        (lambda: pl.random.Generator(0).bits(-1), ValueError),
        (lambda: pl.random.Generator(0).bits(1, dtype=pl.int32), TypeError),
        (lambda: in_state("philox", 1, 2, 3, 4), ValueError),
        (lambda: in_state("pcg64", 1, 2, 4, 3), ValueError),
        (lambda: in_state("xoshiro256", 0, 0, 0, 0), ValueError),
    ]:
        with pytest.raises(error):
            call()
