"""Writes GGUF files of Llama 1B's shape with seeded weights, for Plait and llama.cpp alike."""

from pathlib import Path

import plait as pl

LAYERS, WIDTH, HEADS, KV_HEADS, HIDDEN, VOCABULARY = 16, 2048, 32, 8, 8192, 128_256
# The dtypes that llama-quantize gives most matrices, the head, and the matrices that matter most.
MIXES = {
    "q4_0": (pl.quant.q4_0, pl.quant.q6_k, pl.quant.q4_0),
    "q4_k_m": (pl.quant.q4_k, pl.quant.q6_k, pl.quant.q6_k),
    "q8_0": (pl.quant.q8_0, pl.quant.q8_0, pl.quant.q8_0),
}


def byte_tokens() -> list[str]:
    """The characters by which byte-level BPE spells the 256 bytes."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    return [chr(code) for code in [*printable, *range(256, 512 - len(printable))]]


def write_llama_1b(folder: Path, mix: str) -> Path:
    usual, of_head, finer = MIXES[mix]
    generator = pl.random.Generator(0)
    # Encoding a billion numbers is slow, so a few blocks are encoded, and then drawn from.
    numbers = pl.random.normal(shape=(2**16,), generator=generator) * 0.02
    pools = {dtype: pl.to_blocks(numbers.astype(dtype)) for dtype in MIXES[mix]}

    def matrix(out: int, width: int, dtype: pl.DType = usual) -> pl.Tensor:
        count = pools[dtype].shape[0]
        shape = (out, width * count // numbers.size)
        picks = pl.random.integers(0, count, shape=shape, generator=generator)
        return pl.from_blocks(pools[dtype][picks], dtype)

    tensors = {"token_embd": matrix(VOCABULARY, WIDTH, of_head), "output_norm": pl.ones(WIDTH)}
    keys = WIDTH * KV_HEADS // HEADS
    for i in range(LAYERS):
        is_finer = not LAYERS // 8 <= i < 7 * LAYERS // 8 or (i - LAYERS // 8) % 3 == 2
        varying = finer if is_finer else usual
        layer = {
            "attn_norm": pl.ones(WIDTH),
            "attn_q": matrix(WIDTH, WIDTH),
            "attn_k": matrix(keys, WIDTH),
            "attn_v": matrix(keys, WIDTH, varying),
            "attn_output": matrix(WIDTH, WIDTH),
            "ffn_norm": pl.ones(WIDTH),
            "ffn_gate": matrix(HIDDEN, WIDTH),
            "ffn_up": matrix(HIDDEN, WIDTH),
            "ffn_down": matrix(WIDTH, HIDDEN, varying),
        }
        tensors |= {f"blk.{i}.{name}": tensor for name, tensor in layer.items()}
    tokens = [*byte_tokens(), "ab"]
    tokens += [f"t{i}" for i in range(len(tokens), VOCABULARY)]
    file = folder / f"llama-1b-{mix}.gguf"
    pl.io.save(
        file,
        {f"{name}.weight": tensor for name, tensor in tensors.items()},
        metadata={
            "general.architecture": "llama",
            "llama.block_count": LAYERS,
            "llama.context_length": 8192,
            "llama.embedding_length": WIDTH,
            "llama.feed_forward_length": HIDDEN,
            "llama.attention.head_count": HEADS,
            "llama.attention.head_count_kv": KV_HEADS,
            "llama.attention.layer_norm_rms_epsilon": 1e-5,
            "tokenizer.ggml.model": "gpt2",
            "tokenizer.ggml.pre": "llama-bpe",
            "tokenizer.ggml.tokens": tokens,
            "tokenizer.ggml.token_type": [1] * VOCABULARY,
            "tokenizer.ggml.merges": ["a b"],
        },
    )
    return file
