"""What compiling fuses and drops, as `explain` tells it."""

import re

import pytest

import plait as pl
from support import assert_close, assert_equal, host
from support.memory import peak_bytes


@pytest.fixture
def normal(device):
    generator = pl.random.Generator(0)
    return lambda *shape, dtype=pl.float32: pl.random.normal(
        shape=shape, dtype=dtype, device=device, generator=generator
    )


def kernels(f, *arguments, rtol=0):
    """The primitives of `f` compiled, whose results must be the eager ones."""
    compiled = pl.compile(f)
    for _ in range(3):
        results, expected = compiled(*arguments), f(*arguments)
        if isinstance(results, pl.Tensor):
            results, expected = [results], [expected]
        for x, eager in zip(results, expected, strict=True):
            assert_close(x, host(eager), rtol, rtol)
    # A GPU also copies small arguments and results.
    return re.findall(r"(\w+)\((?!argument|result)", compiled.explain())


@pytest.mark.parametrize("dtype", [pl.float32, pl.bfloat16, pl.float8_e4m3fn])
def test_a_chain_is_one_kernel_that_rounds_as_eager_does(normal, dtype):
    def f(a, b):
        t = pl.tanh(a * b + 1.5)
        return t, t * pl.exp(-a * a) + b

    assert kernels(f, normal(50, 70, dtype=dtype), normal(70, dtype=dtype)) == ["Map"]


def test_chains_fuse_through_views(normal):
    def f(x):
        return pl.sin((x * 2).reshape(4, 6, 5).transpose(0, 1)[::-1, 1:]).reshape(6, 15) + 1

    assert kernels(f, normal(24, 5)) == ["Map"]


def test_chains_fuse_into_reductions_and_row_maps(normal):
    x, y = normal(40, 64), normal(40, 64)
    assert kernels(lambda x, y: pl.abs(x - y).max(axis=0), x, y) == ["Reduce"]
    assert kernels(lambda x, y: pl.nn.softmax(x * 0.5 + y) * y, x, y, rtol=1e-6) == ["RowMap"]

    def norms(x, y):
        total = x + y
        normed = pl.nn.rms_norm(pl.nn.layer_norm(total))
        return total, normed, normed.sum(axis=0)

    assert kernels(norms, x, y, rtol=1e-5) == ["RowMap"]


def test_chains_fuse_into_products(normal):
    def f(x, w, b):
        return pl.nn.relu(x @ w + b).flatten() * x.reshape(-1)

    assert kernels(f, normal(3, 20, 32), normal(32, 32), normal(32), rtol=1e-5) == ["FusedMatmul"]


@pytest.mark.parametrize("dtype", [pl.float32, pl.bfloat16])
@pytest.mark.parametrize("shape", [(2, 150, 3, 4, 64), (1, 9, 3, 2, 6), (150, 3, 4, 40)])
def test_attention_joins_its_heads_without_copies_on_cuda(device, tensor, normal, dtype, shape):
    starts = tensor([0, 20, 150])

    def attend(qkv):
        if qkv.ndim == 4:
            parts = pl.unstack(qkv, axis=1)
            return pl.nn.attention_varlen(*parts, starts, starts, causal=True).flatten(1)
        mixed = pl.nn.attention(*qkv.transpose((2, 0, 3, 1, 4)), causal=True)
        return mixed.transpose(1, 2).flatten(2)

    def f(qkv, seed):
        out, pullback = pl.vjp(attend, qkv)
        return out, *pullback(seed)

    qkv = normal(*shape, dtype=dtype)
    seed = normal(*attend(qkv).shape, dtype=dtype)
    found = kernels(f, qkv, seed, rtol=1e-5 if dtype == pl.float32 else 2**-7)
    assert (found[-2:] == ["Attention", "AttentionGradient"]) == device.startswith("cuda")


def test_a_widened_product_is_not_rounded_first(normal):
    a, b = normal(8, 64, dtype=pl.bfloat16), normal(64, 8, dtype=pl.bfloat16)
    product = pl.compile(lambda a, b: (a @ b).astype(pl.float32))(a, b)
    assert_close(product, host(a.astype(pl.float32) @ b.astype(pl.float32)), 1e-5, 1e-5)


def test_dead_and_repeated_work_and_copies_are_dropped(normal):
    def f(x):
        pl.sort(x)
        return pl.cumulative_sum(((x @ x).copy() @ (x @ x)).flatten()).copy()

    assert kernels(f, normal(4, 4), rtol=1e-6) == ["Matmul", "Matmul", "Scan"]


def test_work_is_not_shared_across_a_write(tensor):
    def f(x):
        before = x.sum()
        x[0] = 5
        return before, x.sum()

    assert [y.item() for y in pl.compile(f)(tensor([1, 2]))] == [3, 7]


def test_checks_stay_though_nothing_reads_them(tensor):
    x = tensor([1.0, 2.0])
    with pytest.raises(ValueError, match="quantile"):
        pl.compile(lambda q: pl.quantile(x, q))(tensor(2.0)).item()


def test_maps_over_many_tensors_share_a_kernel(normal):
    tensors = [normal(size) for size in range(1, 20)]
    assert kernels(lambda all: [x * 2 + 1 for x in all], tensors) == ["MapEach"]


def test_temporaries_share_memory(device):
    def f(x):
        for _ in range(20):
            x = pl.cumulative_max(x, axis=1)
        return x

    x = pl.zeros((2**16, 8), device=device)
    compiled = pl.compile(f)
    assert peak_bytes(device, lambda: compiled(x)) < 2.1 * x.nbytes
    assert_equal(compiled(x), host(x))


@pytest.mark.parametrize("classes", [10, 1000, 40001])
def test_a_loss_and_its_gradient_are_one_pass_over_the_logits_in_place(tensor, normal, classes):
    x, targets = normal(70, classes), tensor(list(range(10)) * 7)

    def f(x):
        logits = pl.cumulative_max(x, axis=1)
        return pl.value_and_grad(pl.nn.cross_entropy)(logits, targets)

    assert kernels(f, x, rtol=1e-5).count("RowMap") == 1
    if x.nbytes > 2**20:
        assert peak_bytes(x.device, lambda: pl.compile(f)(x)) < 1.5 * x.nbytes


def test_explain_names_what_was_fused(normal):
    f = pl.compile(lambda x: pl.exp(x + 1))
    assert f.explain() == "not called yet\n"
    f(normal(2, 3))
    assert "1 steps from 2 traced" in f.explain()
    assert "Map(add + exp) -> float32 [2, 3]" in f.explain()


@pytest.mark.parametrize("size", [2, 3, 8, 9])
@pytest.mark.parametrize("points", [9, 32, 201])
def test_pairs_of_points_keep_their_values_in_any_layout(points, size, normal):
    def pulls(x):
        apart = x[None] - x[:, None]
        squares = pl.sum(apart * apart, axis=-1, keepdims=True) + 1
        return pl.sum(apart / squares, axis=1), apart[::-1, 1:, -1] * 2

    def through_any_view(x):
        apart = pl.sin(x[None] - x[:, None])
        return apart.max(axis=0), apart.flatten()[1::5].sum(), apart[..., ::-1].sum(axis=1)

    for f in (pulls, through_any_view, pl.grad(lambda x: pl.square(pulls(x)[0]).mean())):
        kernels(f, normal(points, size), rtol=1e-4)


def test_a_norm_or_a_gate_rounds_its_result_for_an_fp8_product(normal):
    def f(x, first, second):
        h = pl.nn.rms_norm(x)
        gate, up = pl.quant.fp8_linear(h, first), pl.quant.fp8_linear(h, second)
        return pl.quant.fp8_linear(pl.nn.gated(gate, up), first)

    compiled = pl.compile(f)
    arguments = normal(2, 40, 64), normal(64, 64), normal(64, 64)
    assert_close(compiled(*arguments), host(f(*arguments)), 0, 1e-3)
    assert re.findall(r"RowMap\((.*?)\)", compiled.explain()).count("fp8_linear") <= 2
    assert "gated + fp8_linear) -> float8_e4m3fn" in compiled.explain()
    assert "rms_norm + fp8_linear) -> float8_e4m3fn" in compiled.explain()


def test_a_gpu_computes_a_relus_argument_again_instead_of_storing_it(normal, device):
    def f(x, w):
        y, pullback = pl.vjp(lambda x: pl.nn.relu(x * 2 - 1), x)
        return pullback((y @ w).transpose(0, 1).contiguous())[0] * x

    arguments = normal(512, 512), pl.eye(512, device=device)
    compiled = pl.compile(f)
    assert_equal(compiled(*arguments), host(f(*arguments)))
    stores_both = "relu) -> float32 [512, 512] and 1 more" in compiled.explain()
    assert stores_both == (device == "cpu")
