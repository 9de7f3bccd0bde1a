"""A language model's compiled decoding step, with all its fusions, against the eager one."""

import pytest

import plait as pl
from plait import nn

WIDTH, HEADS, KV_HEADS, SIZE, HIDDEN, VOCABULARY, PAGE = 256, 4, 2, 64, 512, 100, 64


def decoder(dtype, weight_dtype, device):
    def weight(out, width):
        dense = pl.random.normal(0, width**-0.5, shape=(out, width), device=device)
        return nn.pack(dense.astype(weight_dtype))

    table, gain = weight(VOCABULARY, WIDTH), pl.random.uniform(0.5, 1.5, shape=WIDTH, device=device)
    shapes = [
        ((HEADS + 2 * KV_HEADS) * SIZE, WIDTH),
        (WIDTH, WIDTH),
        (2 * HIDDEN, WIDTH),
        (WIDTH, HIDDEN),
    ]
    layers = [[weight(*shape) for shape in shapes] for _ in range(2)]

    def step(tokens, at, pages, caches):
        slots = pages[pl.arange(len(at), device=device), at // PAGE] * PAGE + at % PAGE
        x = nn.embedding(tokens, table, dtype=dtype) * WIDTH**0.5
        for (qkv, out, up, down), (keys, values) in zip(layers, caches, strict=True):
            heads = nn.linear(nn.rms_norm(x, gain), qkv).reshape(len(x), -1, SIZE)
            keys.flatten(0, 1)[slots] = nn.rope(heads[:, HEADS:-KV_HEADS], at)
            values.flatten(0, 1)[slots] = heads[:, -KV_HEADS:]
            mixed = nn.attention_paged(nn.rope(heads[:, :HEADS], at), keys, values, pages, at + 1)
            x = nn.linear(mixed.flatten(1), out, residual=x)
            both = nn.linear(nn.rms_norm(x, gain), up)
            x = nn.linear(nn.gated(both[:, :HIDDEN], both[:, HIDDEN:]), down, residual=x)
        return nn.linear(nn.rms_norm(x, gain), table)

    return step


@pytest.mark.parametrize("weight_dtype", [pl.bfloat16, pl.quant.q4_k], ids=str)
@pytest.mark.parametrize("batch", [1, 2, 5, 8])
def test_compiled_logits_equal_eager_ones(batch, weight_dtype, device):
    pl.random.seed(0)
    dtype = pl.bfloat16 if device.startswith("cuda") else pl.float32
    step = decoder(dtype, weight_dtype, device)
    compiled = pl.compile(step)
    pages = pl.arange(batch * 8192 // PAGE, device=device).reshape(-1, batch).T.copy()
    filled = pl.random.normal(shape=(pages.size, PAGE, KV_HEADS, SIZE), dtype=dtype, device=device)
    own, eager = ([(filled.copy(), -filled) for _ in range(2)] for _ in range(2))
    for context in (1, 2, 65, 1000, 8192):
        tokens = pl.random.integers(0, VOCABULARY, shape=batch, device=device)
        at = (context - 1) // pl.arange(1, batch + 1, device=device)
        expected = step(tokens, at, pages, eager).astype(pl.float32)
        error = pl.linalg.vector_norm(compiled(tokens, at, pages, own) - expected, axis=1)
        # A sum in another order may round the other way, to bfloat16 or to a packed product's int8.
        assert pl.all(error <= 2**-7 * pl.linalg.vector_norm(expected, axis=1))
