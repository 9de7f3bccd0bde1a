"""Attention over a cache in pages."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal, host, num_threads, numpy_dtype, widened
from support import attention_reference as reference
from support.attention_problems import BF16, F16, F32, assert_agree
from support.memory import peak_bytes

E4M3, E5M2 = pl.float8_e4m3fn, pl.float8_e5m2


@dataclass
class Paged:
    dtype: pl.DType
    stored: pl.DType
    # Of q, and of the pages.
    heads: tuple[int, int]
    keys: list[int]
    size: int
    options: dict = field(default_factory=dict)
    # Without them, each sequence has one query.
    queries: list[int] | None = None
    page_size: int = 16
    v_size: int | None = None
    index_dtype: type = np.int32

    def draw(self, rng):
        """The arguments and the expected result. All that is unused holds NaN or no page."""
        queries = self.queries or [1] * len(self.keys)
        q = rng.standard_normal((sum(queries), self.heads[0], self.size))
        q = q.astype(numpy_dtype(self.dtype))
        counts = -(-np.array(self.keys) // self.page_size)
        order = iter(rng.permutation(counts.sum() + 2))
        table = rng.choice([-1, 2**31 - 1], (len(counts), counts.max() + 1))
        for row, count in zip(table, counts, strict=True):
            row[:count] = [next(order) for _ in range(count)]
        sequence = np.repeat(range(len(self.keys)), self.keys)
        page, slot = np.divmod(np.concatenate([np.arange(n) for n in self.keys]), self.page_size)

        options = dict(self.options)
        caches, dense = [], []
        for size, scale in (self.size, "k_scale"), (self.v_size or self.size, "v_scale"):
            rows = rng.standard_normal((len(page), self.heads[1], size))
            rows = (rows * 30 if self.stored == pl.int8 else rows).astype(numpy_dtype(self.stored))
            shape = (counts.sum() + 2, self.page_size, *rows.shape[1:])
            caches.append(np.full(shape, 127 if self.stored == pl.int8 else np.nan, rows.dtype))
            caches[-1][table[sequence, page], slot] = rows
            dense.append(np.float64(widened(rows)) * np.reshape(options.pop(scale, 1.0), (-1, 1)))

        starts = [np.cumsum([0, *lengths]) for lengths in (queries, self.keys)]
        dy = np.zeros((*q.shape[:2], dense[1].shape[2]))
        options = {"causal": True} | options
        expected = reference.attention_varlen(widened(q), *dense, dy, *starts, **options)
        indices = [np.asarray(x, self.index_dtype) for x in (table, self.keys, starts[0])]
        return [q, *caches, *indices], {"result": expected["result"]}

    def attend(self, tensor):
        options = {
            n: tensor(x) if isinstance(x, np.ndarray) else x for n, x in self.options.items()
        }

        def f(*arguments):
            starts = arguments[5] if self.queries else None
            return pl.nn.attention_paged(*arguments[:5], cu_seqlens_q=starts, **options)

        return f

    def check(self, tensor, rng, transform=lambda f: f):
        arguments, expected = self.draw(rng)
        result = transform(self.attend(tensor))(*map(tensor, arguments))
        assert result.dtype == self.dtype
        assert_agree({"result": widened(host(result))}, expected, self.dtype)


def floats(*values):
    return np.array(values, np.float32)


def leaning(score, sequence, head, query, key):
    return score + (sequence + head + query + key) % 3


MIXED = {"queries": [1, 70, 0, 3, 1, 4], "keys": [333, 100, 20, 3, 0, 2]}
PROBLEMS = {
    "decoding": Paged(BF16, BF16, (8, 2), [1, 16, 0, 17, 1300], 128),
    "decoding, float32": Paged(F32, F32, (3, 3), [700, 5], 20, page_size=256, index_dtype=np.int64),
    "decoding, narrower": Paged(F32, F16, (7, 1), [257, 900], 64, {"sinks": floats(*range(7))}),
    "decoding, fp8": Paged(
        BF16, E4M3, (4, 2), [1100, 31], 64, {"k_scale": 0.5, "v_scale": floats(2, -3)}, page_size=32
    ),
    "decoding, int8": Paged(
        F16, pl.int8, (6, 2), [129, 800], 64, {"k_scale": floats(0.02, -0.03), "v_scale": 0.1}
    ),
    "decoding, window": Paged(BF16, F16, (8, 1), [900, 7], 64, {"window": 130}, page_size=64),
    "decoding, latent": Paged(BF16, BF16, (16, 1), [300, 65], 576, page_size=64, v_size=512),
    "decoding, scores": Paged(
        BF16, BF16, (4, 2), [800, 40], 64, {"softcap": 2.0, "alibi_slopes": floats(0, 1, 2, 3) / 99}
    ),
    "mixed": Paged(BF16, BF16, (4, 2), size=128, options={"sinks": floats(1, 2, 3, 4)}, **MIXED),
    "mixed, fp8": Paged(
        F32, E5M2, (2, 1), size=24, options={"k_scale": floats(0.7), "v_scale": 2.0}, **MIXED
    ),
    "mixed, int8": Paged(
        BF16, pl.int8, (2, 2), size=64, options={"k_scale": 0.03, "window": 40}, **MIXED
    ),
    "mixed, two sides": Paged(
        F16,
        F16,
        (2, 1),
        size=192,
        options={"causal": False, "window": (30, 9), "score": leaning},
        page_size=128,
        v_size=128,
        index_dtype=np.int64,
        **MIXED,
    ),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_values(name, tensor, rng):
    PROBLEMS[name].check(tensor, rng)


@pytest.mark.parametrize("name", ["decoding, fp8", "mixed"])
def test_compiled(name, tensor, rng):
    PROBLEMS[name].check(tensor, rng, pl.compile)


@pytest.mark.parametrize("name", ["decoding, fp8", "decoding, scores", "mixed"])
def test_the_cpu_runs_nothing_but_the_kernel(name, rng):
    attend = pl.compile(PROBLEMS[name].attend(pl.asarray))
    attend(*map(pl.asarray, PROBLEMS[name].draw(rng)[0]))
    assert attend.explain().startswith("1 steps from 1 traced")


@pytest.mark.parametrize("name", ["decoding, int8", "decoding, window", "mixed, two sides"])
def test_the_composition_agrees(name, rng):
    problem = Paged(**vars(PROBLEMS[name]) | {"dtype": pl.float64})
    arguments, expected = problem.draw(rng)
    result = problem.attend(pl.asarray)(*map(pl.asarray, arguments))
    assert_close(result, expected["result"], 1e-9, 1e-9)


@pytest.mark.parametrize("stored", [BF16, E4M3, pl.int8], ids=str)
@pytest.mark.parametrize("page_size", [16, 64, 256])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_many_sequences_on_a_gpu(is_mixed, page_size, stored, cuda, rng):
    keys = [*rng.integers(0, 700, 40), 9000]
    queries = [*rng.choice([0, 1, 1, 1, 5, 200], 40), 3] if is_mixed else None
    options = {"k_scale": 0.03} if stored == pl.int8 else {}
    problem = Paged(BF16, stored, (8, 2), keys, 128, options, queries, page_size)
    problem.check(lambda x: pl.asarray(x, device=cuda), rng)


LONG = {"queries": [300, 1, 140], "keys": [700, 90, 140]}
ON_A_GPU = {
    "one long sequence": Paged(BF16, E4M3, (8, 1), [40000], 64, {"sinks": floats(*range(8))}),
    "a chunk of a long prompt": Paged(F16, F16, (2, 1), [5000, 2300], 64, {}, [70, 1]),
    "a few queries each": Paged(BF16, BF16, (8, 2), [600, 4, 77], 96, {"window": 50}, [4, 4, 3]),
    "all queries in one sequence": Paged(F16, E5M2, (8, 1), [0, 300, 9], 128, {}, [0, 3, 0]),
    "a large group": Paged(BF16, pl.int8, (72, 1), [300, 33], 80, {"k_scale": 0.03}),
    "wider pages": Paged(F16, F32, (4, 2), size=64, **LONG),
    "float32 prompts": Paged(F32, BF16, (4, 2), size=128, page_size=32, **LONG),
    "wide prompts": Paged(BF16, E4M3, (2, 1), size=256, options={"window": 200}, **LONG),
    "latent prompts": Paged(BF16, E4M3, (4, 1), size=576, v_size=512, **MIXED),
    "latent float32": Paged(F32, F32, (16, 1), [300, 65], 576, v_size=512),
    "many prompts": Paged(BF16, E4M3, (8, 8), [450] * 9, 128, {}, [400] * 9),
}


@pytest.mark.parametrize("name", ON_A_GPU)
def test_every_plan_on_a_gpu(name, cuda, rng):
    ON_A_GPU[name].check(lambda x: pl.asarray(x, device=cuda), rng)


@pytest.mark.parametrize(("heads", "size", "v_size"), [(128, 576, 512), (4, 72, 40)])
def test_values_may_be_a_view_of_the_keys(heads, size, v_size, tensor, rng):
    (q, k, _, *indices), _ = Paged(BF16, BF16, (heads, 1), [70, 17], size).draw(rng)
    q, k, table, lengths, _ = map(tensor, (q, k, *indices))
    expected = pl.nn.attention_paged(q, k, k[..., :v_size].copy(), table, lengths)
    found = pl.nn.attention_paged(q, k, k[..., :v_size], table, lengths)
    assert_agree({"result": widened(host(found))}, {"result": widened(host(expected))}, BF16)


@pytest.mark.parametrize(("name", "is_compiled"), [("decoding, narrower", True), ("mixed", False)])
def test_views(name, is_compiled, tensor, rng):
    """Keys and values share their pages, and the other operands are columns of wider ones."""
    problem = PROBLEMS[name]
    arguments, expected = problem.draw(rng)
    q, k, v, *indices = map(tensor, arguments)
    both = pl.stack([k, v], axis=2)
    q, *indices = (pl.stack([x, x], axis=1)[:, 1] for x in (q, *indices))
    attend = pl.compile(problem.attend(tensor)) if is_compiled else problem.attend(tensor)
    result = attend(q, both[:, :, 0], both[:, :, 1], *indices)
    assert_agree({"result": widened(host(result))}, expected, problem.dtype)


def test_what_lies_past_a_length_reaches_no_gradient(tensor, rng):
    problem = Paged(F32, F32, (2, 1), [20, 3], 8, queries=[3, 2])
    (q, k, v, table, lengths, starts), _ = problem.draw(rng)

    def attend(q, k, v, k_scale, v_scale):
        options = {"cu_seqlens_q": tensor(starts), "k_scale": k_scale, "v_scale": v_scale}
        return pl.nn.attention_paged(q, k, v, tensor(table), tensor(lengths), **options)

    def gradients(k, v):
        result, pullback = pl.vjp(attend, *map(tensor, (q, k, v, floats(2), floats(3))))
        return pullback(result)

    clean = gradients(np.nan_to_num(k), np.nan_to_num(v))
    for found, expected in zip(gradients(k, v), clean, strict=True):
        assert host(expected).any()
        assert_close(found, host(expected), 1e-5, 1e-5)


def test_cpu_results_do_not_depend_on_the_thread_count(rng):
    problem = PROBLEMS["decoding"]
    arguments = list(map(pl.asarray, problem.draw(rng)[0]))
    runs = []
    for count in (1, 3):
        with num_threads(count):
            runs.append(widened(host(problem.attend(pl.asarray)(*arguments))))
    np.testing.assert_equal(*runs)


@pytest.mark.parametrize("stored", [BF16, E4M3], ids=str)
def test_pages_are_read_in_place(stored, device):
    # The cache must dwarf the partial results of the many splits that a large GPU takes.
    pages = pl.ones((1024, 16, 4, 64), dtype=stored, device=device)
    q = pl.ones((2, 8, 64), dtype=BF16, device=device)
    table = pl.arange(1024, device=device).reshape(2, 512)
    arguments = (q, pages, pages, table, pl.asarray([8192, 8001], device=device))
    assert peak_bytes(device, lambda: pl.nn.attention_paged(*arguments)) < pages.size // 4
    assert_equal(pl.nn.attention_paged(*arguments), np.ones(q.shape))


@pytest.mark.parametrize("dtype", [F32, BF16, pl.float64], ids=str)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_bad_pages_lengths_and_starts_are_named(is_compiled, dtype, tensor):
    q, pages = tensor(np.ones((2, 1, 64)), dtype), tensor(np.ones((3, 16, 1, 64)), dtype)

    def paged(table, lengths, starts):
        return pl.nn.attention_paged(q, pages, pages, table, lengths, cu_seqlens_q=starts)

    paged = pl.compile(paged) if is_compiled else paged

    def attend(page=1, length=17, starts=None):
        table, lengths = tensor([[0, 9], [2, page]]), tensor([16, length])
        return widened(host(paged(table, lengths, tensor(starts) if starts else None)))

    for bad in (3, -1, 2**32):
        with pytest.raises(IndexError, match=f"page_table: index {bad} .* size 3"):
            attend(page=bad)
        assert (attend(page=bad, length=16) == 1).all()
    for bad in (33, -1, 2**32):
        with pytest.raises(IndexError, match=f"paged's kv_lengths: index {bad} .* size 32"):
            attend(length=bad)
    for bad in ([1, 1, 2], [0, 3, 2], [0, -1, 2], [0, 1, 1], [0, 1, 10**12]):
        with pytest.raises(ValueError, match="cu_seqlens_q must start at 0"):
            attend(starts=bad)
    assert (attend(starts=[0, 0, 2]) == 1).all()


def test_pages_before_a_window_may_be_freed(tensor):
    q, pages = tensor(np.ones((1, 1, 64)), BF16), tensor(np.ones((2, 16, 1, 64)), BF16)
    table = tensor([[-1] * 20 + [1, 0]])
    assert_equal(pl.nn.attention_paged(q, pages, pages, table, tensor([340]), window=20), host(q))


def test_bad_arguments_are_named():
    q, pages = pl.ones((2, 4, 8)), pl.ones((3, 16, 2, 8))
    good = {"q": q, "k_pages": pages, "v_pages": pages}
    good |= {"page_table": pl.asarray([[0], [1]]), "kv_lengths": pl.asarray([1, 1])}
    for bad, error, message in [
        ({"q": q[None]}, ValueError, r"q must be \[tokens, heads, head size\]"),
        ({"q": q[:, :3]}, ValueError, "heads of k do not divide"),
        ({"q": q[:1]}, ValueError, "q has 1 tokens and page_table 2 sequences"),
        ({"k_pages": pages[:, :8], "v_pages": pages[:, :8]}, ValueError, "page size is 8"),
        ({"v_pages": pages.astype(pl.uint8)}, TypeError, "v_pages must be .* int8, not uint8"),
        ({"page_table": pl.asarray([0, 1])}, ValueError, r"page_table is \[2\]"),
        ({"page_table": pl.ones((2, 1))}, TypeError, "page_table must be integers"),
        ({"kv_lengths": pl.asarray([1])}, ValueError, r"kv_lengths is \[1\] but must be \[2\]"),
        (
            {"cu_seqlens_q": pl.asarray([0, 2])},
            ValueError,
            r"cu_seqlens_q is \[2\] but must be \[3",
        ),
        ({"k_scale": pl.ones(4)}, ValueError, r"k_scale is \[4\] but must have one element"),
    ]:
        with pytest.raises(error, match=f"attention_paged: .*{message}"):
            pl.nn.attention_paged(**good | bad)
