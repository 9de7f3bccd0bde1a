"""Norms and gates that compiling joins with the product of a single row."""

import pytest

import plait as pl
from plait import nn
from support import assert_close, host


@pytest.fixture
def normal(device):
    generator = pl.random.Generator(0)
    return lambda *shape: pl.random.normal(
        shape=shape, dtype=pl.bfloat16, device=device, generator=generator
    )


def prologues(f, *arguments):
    """How many `f` has when compiled, whose results must be the eager ones."""
    compiled = pl.compile(f)
    for _ in range(3):
        for x, eager in zip(compiled(*arguments), f(*arguments), strict=True):
            # Sums in another order may round to the next bfloat16.
            assert_close(x, host(eager), 2**-7, 2**-7 * float(abs(eager).max()))
    return compiled.explain().count("PrologueMatmul")


def expected(device, count):
    return 0 if device == "cpu" else count


@pytest.mark.parametrize(("width", "dtype"), [(2880, pl.quant.q4_0), (776, pl.bfloat16)])
def test_a_norm_and_a_gate_run_inside_the_products(device, normal, width, dtype):
    gain, up, down = normal(width), normal(192, width), normal(50, 96)
    up, down = nn.pack(up.astype(dtype)), nn.pack(down.astype(dtype))

    def f(x, residual):
        normed, total = nn.add_layer_norm(x, residual, gain)
        both = nn.linear(normed, up) / width**0.5
        return nn.linear(nn.gated(both[:, :96], both[:, 96:]), down), total, normed

    assert prologues(f, normal(1, width), normal(1, width)) == expected(device, 2)


def test_each_expert_computes_its_own_row(device, normal):
    first, second = nn.pack(normal(16, 128, 64).astype(pl.quant.mxfp4)), normal(16, 24, 64)

    def f(x, ids):
        both = nn.expert_linear(nn.rms_norm(x), first, ids)
        return [nn.expert_linear(nn.gated(both[..., ::2], both[..., 1::2]), second, ids)]

    ids = pl.asarray([[3, 0, 9], [9, 15, 1]], device=device)
    assert prologues(f, normal(2, 64), ids) == expected(device, 2)


def test_the_row_may_come_before_a_reduction(device, normal):
    weight = normal(40, 512)

    def f(x):
        doubled = x * 2
        return nn.softmax(doubled), nn.linear(doubled, weight)

    assert prologues(f, normal(1, 512)) == expected(device, 1)


def test_a_row_that_the_epilogue_reads_too_is_stored_first(normal):
    weight = normal(512, 512)

    def f(x):
        normed = nn.rms_norm(x)
        return [nn.linear(normed, weight, residual=normed)]

    assert prologues(f, normal(1, 512)) == 0


def test_an_input_that_is_overwritten_before_the_product_is_read_in_time(normal):
    weight = normal(40, 512)

    def f(x):
        state = x * 1
        normed = nn.rms_norm(state)
        state[:, :7] = 5
        return nn.linear(normed, weight), state

    prologues(f, normal(1, 512))
