"""Packing and products with the widths, groups and encodings that no built-in format has."""

import numpy as np
import pytest

import plait as pl
from support import assert_equal, host, numpy_dtype

# A part is (bits, encoding) or (bits, encoding, offset).
INTEGER = "unsigned_integer"
LAYOUTS = {
    "one_bit": (48, 0, "added", {"codes": (1, INTEGER), "minimum": (16, "bfloat16")}),
    "one_block_of_16": (16, 0, "zero_point", {"codes": (3, INTEGER), "minimum": (3, INTEGER, -1)}),
    "odd_groups": (
        144,
        48,
        "subtracted",
        {
            "codes": (5, "signed_integer"),
            "scale": (8, "power_of_two", 127),
            "minimum": (32, "float32"),
            "group_scales": (7, INTEGER, 3),
            "group_minimums": (5, INTEGER),
        },
    ),
    "zeros_in_groups": (
        192,
        96,
        "zero_point",
        {"codes": (8, INTEGER), "minimum": (16, "float16"), "group_minimums": (2, INTEGER)},
    ),
    "fp8_scales": (
        80,
        16,
        "subtracted",
        {"codes": (4, "table"), "group_scales": (8, "float8_e4m3fn")},
    ),
    "e4m3": (16, 0, "subtracted", {"codes": (8, "float8_e4m3fn"), "scale": (16, "bfloat16")}),
    "e5m2": (32, 0, "subtracted", {"codes": (8, "float8_e5m2")}),
}


class Format:
    """Gives each number whole bytes, one part after another."""

    def __init__(self, name, block, group, rule, parts):
        self.block, self.parts, numbers, size = block, [], {}, 0
        for part, (bits, encoding, *offset) in {"scale": (32, "float32"), **parts}.items():
            count = block if part == "codes" else block // group if "group" in part else 1
            numbers[part] = pl.BlockNumbers([pl.BitField(size, bits, count)], encoding, *offset)
            self.parts.append((count, encoding))
            size += count * -(-bits // 8)
        table = np.linspace(-1, 2, 16).tolist()
        layout = pl.BlockLayout(**numbers, group=group, minimum_rule=rule, table=table)
        self.dtype = pl.register_dtype(f"layout_{name}", block, size, layout=layout)

    def draw(self, rng, shape):
        def part(count, encoding):
            size = (*shape[:-1], shape[-1] // self.block, count)
            if "float" in encoding:
                dtype = numpy_dtype(getattr(pl, encoding))
                return rng.standard_normal(size).astype(dtype).view(np.uint8)
            limits = (124, 130) if encoding == "power_of_two" else (0, 256)
            return rng.integers(*limits, size, np.uint8)

        blocks = np.concat([part(*each) for each in self.parts], -1)
        return pl.from_blocks(pl.asarray(blocks), self.dtype)


FORMATS = {name: Format(name, *layout) for name, layout in LAYOUTS.items()}


@pytest.mark.parametrize("name", FORMATS)
def test_values_and_products(name, device, rng):
    format = FORMATS[name]
    turn = list(FORMATS).index(name)
    blocks = format.draw(rng, (133 + turn, 3 * format.block))
    values = host(blocks.astype(pl.float32))
    weight = pl.nn.pack(blocks.to_device(device))
    assert_equal(weight.astype(pl.float32), values)
    for rows in (1, (3, 70)[turn % 2]):
        x = rng.standard_normal((rows, values.shape[1]), np.float32)
        expected = x @ values.T
        error = host(pl.nn.linear(pl.asarray(x, device=device), weight)) - expected
        assert np.linalg.norm(error) <= 0.01 * np.linalg.norm(expected)
