"""Problems of attention, which give Plait's results and the reference's under the same names."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

import plait as pl
from support import attention_reference as reference
from support import host, numpy_dtype, widened

F32, F16, BF16 = pl.float32, pl.float16, pl.bfloat16
DTYPES = [F32, F16, BF16]


@dataclass
class Problem:
    dtype: pl.DType
    # Of q, and of k and v.
    heads: tuple[int, int]
    # Lists of lengths make packed sequences.
    queries: int | list[int]
    keys: int | list[int]
    size: int
    options: dict = field(default_factory=dict)
    batch: int = 1
    v_size: int | None = None
    has_sinks: bool = False
    # The mask's shape and dtype.
    mask: tuple | None = None
    # A score function whose first arguments are NumPy or Plait, and then the tables.
    score: Callable | None = None
    tables: tuple = ()

    @property
    def is_packed(self):
        return isinstance(self.queries, list)

    def starts(self):
        return [np.cumsum([0, *lengths], dtype=np.int32) for lengths in (self.queries, self.keys)]

    def draw(self, rng):
        """q, k, v and a cotangent in the problem's dtype, and every option."""

        def operand(heads, length, size):
            shape = (sum(length), heads) if self.is_packed else (self.batch, heads, length)
            return rng.standard_normal((*shape, size), np.float32).astype(numpy_dtype(self.dtype))

        (heads, shared), v_size = self.heads, self.v_size or self.size
        options = dict(self.options)
        if self.has_sinks:
            # Large enough to matter beside all the keys.
            options["sinks"] = np.float32(rng.normal(size=heads) + np.log(np.max(self.keys)))
        if self.mask:
            options["mask"] = draw_mask(*self.mask, rng)
        return [
            operand(heads, self.queries, self.size),
            operand(shared, self.keys, self.size),
            operand(shared, self.keys, v_size),
            operand(heads, self.queries, v_size),
        ], options

    def expected(self, operands, options):
        operands = [widened(x) for x in operands]
        options = {n: widened(x) if isinstance(x, np.ndarray) else x for n, x in options.items()}
        if self.score:
            options["score"] = partial(self.score, np, *map(widened, self.tables))
        if self.is_packed:
            return reference.attention_varlen(*operands, *self.starts(), **options)
        return reference.attention(*operands, **options)

    def actual(self, tensors, options):
        """The result and the gradients, named as the reference names them."""
        q, k, v, dy = tensors

        def on_device(x):
            return pl.asarray(x, device=q.device, copy=True) if isinstance(x, np.ndarray) else x

        options = {name: on_device(x) for name, x in options.items()}
        if self.score:
            options["score"] = partial(self.score, pl, *map(on_device, self.tables))
        varying = {"q": q, "k": k, "v": v}
        if "sinks" in options:
            varying["sinks"] = options.pop("sinks")
        function = pl.nn.attention_varlen if self.is_packed else pl.nn.attention
        starts = [on_device(x) for x in self.starts()] if self.is_packed else []

        def f(q, k, v, sinks=None):
            return function(q, k, v, *starts, sinks=sinks, **options)

        result, pullback = pl.vjp(f, *varying.values())
        gradients = dict(zip(varying, pullback(dy), strict=True))
        assert result.dtype == self.dtype
        assert all(gradients[name].dtype == x.dtype for name, x in varying.items())
        return {name: widened(host(x)) for name, x in ({"result": result} | gradients).items()}


def draw_mask(shape, dtype, rng):
    """Hides scattered keys, the first tile of some rows, and all of others."""
    keeps = rng.random(shape) < 0.7
    if len(shape) > 1 and shape[-2] > 1:
        keeps[..., 1::3, :130] = False
        keeps[..., 2::50, :] = False
    if dtype == pl.bool:
        return keeps
    return np.where(keeps, rng.normal(size=shape), -np.inf).astype(numpy_dtype(dtype))


def assert_agree(actual, expected, dtype):
    """A narrow float is rounded a few times in all, and float32 at each term."""
    unit = pl.finfo(dtype).eps * (16 if dtype == F32 else 1)
    for name, found in actual.items():
        exact = expected[name]
        assert found.shape == exact.shape, name
        error = np.abs(found - exact)
        if name == "sinks":
            assert (error <= 2 * unit * expected["sink_terms"]).all(), f"{found} for {exact}"
            continue
        worst = np.unravel_index(error.argmax(), error.shape)
        where = f"{name}{list(map(int, worst))} is {found[worst]} for {exact[worst]}"
        assert error.max() <= 2 * unit * np.abs(exact).max(), where
        assert np.linalg.norm(error) <= unit * np.linalg.norm(exact), where
        if name in ("result", "v"):  # Rows that nothing reaches are exactly zero.
            assert not found[~exact.any(axis=-1)].any(), name


def causal(**options):
    return {"causal": True, **options}


def lengths(*counts, **options):
    return {"kv_lengths": np.array(counts), **options}
