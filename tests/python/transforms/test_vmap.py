"""`vmap`: axes, writes, draws, errors and nesting. `test_records.py` maps each function."""

import dataclasses

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal, host
from support.memory import peak_bytes


def loop(f, in_axes=0):
    """What `vmap` means, for tensors as arguments and one as the result."""

    def looped(*args):
        axes = in_axes if isinstance(in_axes, tuple) else [in_axes] * len(args)
        pairs = list(zip(args, axes, strict=True))
        size = next(x.shape[0] for x, axis in pairs if axis == 0)
        return pl.stack(
            [f(*(x if axis is None else x[i] for x, axis in pairs)) for i in range(size)]
        )

    return looped


@pytest.fixture
def normal(tensor, rng):
    return lambda *shape: tensor(rng.normal(size=shape), pl.float32)


def assert_like_a_loop(program, *args):
    """`program` takes `vmap` or `loop`, and gives a function that returns tensors."""
    expected = program(loop)(*args)
    for f in (program(pl.vmap), pl.compile(program(pl.vmap))):
        found = f(*args)
        pairs = (
            [(found, expected)]
            if isinstance(found, pl.Tensor)
            else zip(found, expected, strict=True)
        )
        for x, y in pairs:
            assert_close(x, host(y), 2e-4, 2e-5)


@dataclasses.dataclass
class Point:
    x: object
    y: object


def test_axes_are_trees(normal):
    x, y, z = normal(2, 3), normal(3, 4), normal(5)

    def f(point, table, *, scale, name):
        assert (point.x.shape, point.y.shape, name) == ((2,), (4,), "f")
        return {"outer": point.x[:, None] * point.y * scale, "rest": (table["z"] * 2, point.x, 7)}

    axes = (Point(-1, 0), {"z": None}), {"outer": 1, "rest": (None, -1, 0)}
    found = pl.vmap(f, *axes)(Point(x, y), {"z": z}, scale=y[:, 0], name="f")
    assert_close(found["outer"], np.einsum("ib,bj,b->ibj", host(x), host(y), host(y)[:, 0]), 1e-5)
    assert_equal(found["rest"][0], 2 * host(z))
    assert_equal(found["rest"][1], host(x))
    assert found["rest"][2] == 7


def test_a_result_that_the_examples_share_is_repeated(tensor):
    ones = pl.vmap(lambda _: tensor([1.0, 1.0]))(tensor([0, 0, 0]))
    ones[0] = 5
    assert ones.tolist() == [[5, 5], [1, 1], [1, 1]]


def test_no_examples_and_empty_ones(normal):
    def total(w, x):
        return pl.vmap(lambda row: pl.tanh(w @ row).sum())(x).sum()

    assert pl.vmap(pl.sort)(normal(0, 3)).shape == (0, 3)
    assert_equal(pl.grad(total)(normal(2, 3), normal(0, 3)), np.zeros((2, 3)))
    assert_equal(pl.vmap(pl.sum)(normal(2, 0)), np.zeros(2))


def test_it_nests_with_itself(normal):
    def distances(vmap):
        return lambda x, y: vmap(lambda a: vmap(lambda b: pl.linalg.vector_norm(a - b) + a @ b)(y))(
            x
        )

    assert_like_a_loop(distances, normal(3, 4), normal(2, 4))
    assert_like_a_loop(
        lambda vmap: pl.grad(lambda x, y: pl.sin(distances(vmap)(x, y)).sum(), (0, 1)),
        normal(3, 4),
        normal(2, 4),
    )


def network(w, x):
    hidden = pl.tanh(pl.nn.layer_norm(w.T @ x, w[0]))
    return pl.sin((w * 2) @ hidden).sum() + (w**2).sum()


def mean_loss(vmap):
    return lambda w, x: pl.sin(vmap(network, (None, 0))(w, x)).mean()


PROGRAMS = {
    "vmap of grad": lambda vmap: vmap(pl.grad(network), (None, 0)),
    "grad of vmap": lambda vmap: pl.grad(mean_loss(vmap), (0, 1)),
    "jvp of vmap": lambda vmap: lambda *x: pl.jvp(mean_loss(vmap), x, x),
    "hvp of vmap": lambda vmap: lambda *x: pl.hvp(mean_loss(vmap), x, x),
    "jvp of grad": lambda vmap: lambda *x: pl.jvp(pl.grad(mean_loss(vmap)), x, x),
    "hessian of vmap": lambda vmap: pl.hessian(mean_loss(vmap)),
    "vmap of jacobian": lambda vmap: vmap(pl.jacobian(network, 1, mode="forward"), (None, 0)),
    "grad of jacobian": lambda vmap: pl.grad(
        lambda w, x: (pl.jacobian(vmap(network, (None, 0)), 1)(w, x) ** 2).sum()
    ),
    "checkpoint inside": lambda vmap: pl.grad(
        lambda w, x: vmap(pl.checkpoint(lambda row: network(w, row)))(x).sum()
    ),
    "checkpoint outside": lambda vmap: pl.grad(pl.checkpoint(mean_loss(vmap))),
    "compile inside": lambda vmap: pl.grad(
        lambda w, x: vmap(pl.compile(network), (None, 0))(w, x).sum()
    ),
    "fuse inside": lambda vmap: pl.grad(
        lambda w, x: vmap(pl.fuse(lambda row: pl.exp(row) * row))(x @ w).sum()
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_nests_with_other_transforms(name, normal):
    assert_like_a_loop(PROGRAMS[name], normal(4, 3) / 2, normal(2, 4))


def test_backward_reaches_what_it_captures(normal):
    w, x = normal(4, 3), normal(2, 4)
    expected = pl.grad(mean_loss(loop), (0, 1))(w, x)
    w.requires_grad = x.requires_grad = True
    losses = pl.vmap(lambda row: network(w, row))
    compiled = pl.compile(losses)
    for f in (losses, compiled, compiled):
        w.grad = x.grad = None
        pl.sin(f(x)).mean().backward()
        for leaf, gradient in zip((w, x), expected, strict=True):
            assert_close(leaf.grad, host(gradient), 2e-4, 2e-5)
    assert "again" not in compiled.explain()


def test_a_rule_of_ones_own_sees_each_example(tensor):
    clipped = pl.custom_gradient(
        lambda x: x, lambda _inputs, _outputs, seeds: pl.clip(seeds[0], -1, 1)
    )

    def total(bias):
        return pl.vmap(lambda x: clipped(x + bias) * x)(tensor([0.5, 3.0, 4.0])).sum()

    assert pl.grad(total)(tensor(0.0)).item() == 2.5


def test_the_gradient_of_a_shared_weight_is_never_held_for_each_example(device):
    table, w = pl.ones((512, 64), device=device), pl.ones((64, 512), device=device)
    tokens = pl.arange(64, device=device)

    def loss(table, w, token):
        hidden = table[token[None]][0]
        return (hidden @ w.astype(pl.float16).astype(pl.float32) + table @ hidden).sum()

    gradient = pl.grad(
        lambda *weights: pl.vmap(loss, (None, None, 0))(*weights, tokens).sum(), (0, 1)
    )
    assert peak_bytes(device, lambda: gradient(table, w)) < 16 * w.nbytes
    assert_equal(gradient(table, w)[1], np.full((64, 512), 64))


def test_per_sample_gradients_are_held_once():
    w, x = pl.ones((256, 256)), pl.ones((16, 256))
    gradients = pl.vmap(pl.grad(lambda w, x: pl.tanh(w @ x).sum()), (None, 0))
    assert peak_bytes("cpu", lambda: gradients(w, x)) < 17 * w.nbytes


def test_a_write_that_a_gradient_needs_is_noticed(tensor):
    x, kept, free = tensor([1.0, 2.0], grad=True), tensor([3.0, 4.0]), tensor([5.0, 6.0])
    total = pl.vmap(lambda x, kept, free: x * kept + free)(x, kept, free).sum()
    free += 1
    total.backward(create_graph=True)
    kept += 1
    with pytest.raises(ValueError, match="overwritten since"):
        total.backward()


def test_writes_and_views(normal, tensor):
    def fill(x, place):
        y = pl.zeros((3, 4), device=x.device)
        before = y.sum()
        y[1] = x
        y[:, ::2] += x[:2]
        y[place[None]] = x[::-1] * y[1, 0].copy()
        return y.T[1:] + before

    x, places = normal(3, 4), tensor([2, 0, -1])
    assert_like_a_loop(lambda vmap: vmap(fill), x, places)
    assert_like_a_loop(lambda vmap: pl.grad(lambda x: (vmap(fill)(x, places) ** 2).sum()), x)

    cache, calls = tensor(np.zeros((2, 3)), pl.float32), tensor(0)

    def store(column, value):
        calls[...] += 1
        column[1] = value

    pl.vmap(store, (1, 0))(cache, tensor([1.0, 2.0, 3.0]))
    assert (cache.tolist(), calls.item()) == ([[0, 0, 0], [1, 2, 3]], 1)


def test_bitcasts_and_block_dtypes(normal, tensor):
    data = tensor(np.arange(18), pl.uint8).reshape((3, 6))
    found = pl.vmap(lambda x: pl.bitcast(x[:4], pl.uint32))(data)
    assert_equal(found, host(data)[:, :4].copy().view(np.uint32))
    blocks = normal(2, 3, 32).astype(pl.quant.q8_0)
    decoded = pl.vmap(lambda w: w.astype(pl.float32), 1, 1)(blocks)
    assert_equal(decoded, host(blocks.astype(pl.float32)))


def test_what_the_examples_share_outlives_the_call(tensor):
    cache = {}

    def f(x):
        cache["own"] = x * 2
        return x * cache.setdefault("table", pl.arange(2, device=x.device) + 1)

    for _ in range(2):
        assert pl.vmap(f)(tensor([1, 2])).tolist() == [[1, 2], [2, 4]]
    assert cache["table"].tolist() == [1, 2]
    with pytest.raises(ValueError, match="has no value outside"):
        cache["own"].tolist()


@pytest.mark.parametrize("engine", ["philox", "threefry", "pcg64", "xoshiro256"])
def test_draws_are_those_of_a_loop(engine, device):
    def draws(transform):
        generator = pl.random.Generator(1, engine=engine)
        f = transform(lambda x: x + pl.random.uniform(shape=3, device=device, generator=generator))
        return pl.stack([f(pl.zeros((2, 3), device=device)) for _ in range(2)])

    expected = host(draws(lambda f: loop(loop(f))))
    assert np.unique(expected).size == expected.size
    assert_equal(draws(lambda f: pl.vmap(pl.vmap(f))), expected)
    assert_equal(draws(lambda f: pl.compile(pl.vmap(pl.vmap(f)))), expected)


def test_an_example_has_its_own_dropout_and_its_own_generator(device):
    x = pl.ones((4, 64), device=device)
    drop = pl.checkpoint(lambda x: pl.nn.dropout(x, 0.5))
    kept, pullback = pl.vjp(pl.vmap(drop), x)
    assert len(np.unique(host(kept), axis=0)) == 4
    assert_equal(pullback(x)[0], host(kept))
    # Running again for a Jacobian's rows is no new draw.
    matrix, kept = pl.jacobian(lambda x: (drop(x),) * 2, has_aux=True)(x[0])
    assert_equal(matrix, np.diag(host(kept)))
    seeded = pl.vmap(lambda x: pl.nn.dropout(x, 0.5, generator=pl.random.Generator(1)))(x)
    assert len(np.unique(host(seeded), axis=0)) == 1


def assert_value_and_gradient_like_a_loop(f, axes, *args):
    def results(vmap):
        floats = [i for i, x in enumerate(args) if x.dtype == pl.float32]
        gradients, y = pl.grad(lambda *x: (pl.sin(y := vmap(f, axes)(*x)).sum(), y), floats, True)(
            *args
        )
        return y, *gradients

    for x, y in zip(results(pl.vmap), results(loop), strict=True):
        assert_close(x, host(y), 1e-3, 1e-4)


def attention_cases(tensor):
    starts, pages = tensor([0, 2, 5]), tensor([[1], [0]])
    heads, packed, paged = (2, 2, 3, 8), (5, 2, 8), (2, 16, 1, 8)

    def biased(q, k, table):
        return pl.nn.attention(q, k, k, score=lambda s, b, h, i, j: s + table[b, h, i - j])

    return [
        (biased, heads, (2, 1, 3, 8), (2, 2, 5)),
        (
            lambda q, k, sinks: pl.nn.attention(q, k, k, sinks=sinks, alibi_slopes=sinks),
            heads,
            heads,
            (2,),
        ),
        (
            lambda q, k: pl.nn.attention_varlen(q, k, k, starts, starts, causal=True),
            packed,
            (5, 1, 8),
        ),
        (lambda q, k: pl.nn.attention_paged(q, k, k, pages, tensor([4, 9])), (2, 2, 8), paged),
    ]


@pytest.mark.parametrize("case", range(4))
def test_attention_takes_examples_as_sequences_or_heads(case, normal, tensor):
    f, *shapes = attention_cases(tensor)[case]
    for varying in range(len(shapes)):
        axes = tuple(0 if i == varying else None for i in range(len(shapes)))
        args = [
            normal(*x) if axis is None else normal(3, *x)
            for x, axis in zip(shapes, axes, strict=True)
        ]
        assert_value_and_gradient_like_a_loop(f, axes, *args)


def indexed_cases(normal, below):
    """Each has a function, the shape of its first argument, and three examples of the others."""
    packed = pl.nn.pack(normal(4, 8, 64).astype(pl.quant.q8_0))
    return {
        "subscript": (lambda x, i: x[i, 1:], (5, 4), below(5)),
        "embedding": (lambda w, i: pl.nn.embedding(i, w), (6, 4), below(6, 5)),
        "targets": (pl.nn.cross_entropy, (5, 6), below(6, 5)),
        "experts": (
            lambda w, x, i: pl.nn.expert_linear(x, w, i),
            (4, 6, 8),
            normal(3, 5, 8),
            below(4, 5, 2),
        ),
        "packed": (lambda x, i: pl.nn.expert_linear(x, packed, i), (5, 64), below(4, 5, 2)),
        "lengths": (
            lambda q, n: pl.nn.attention(q, q, q, kv_lengths=n + 1),
            (2, 2, 5, 8),
            below(5, 2),
        ),
        "pages": (
            lambda k, q, pages, n: pl.nn.attention_paged(q, k, k, pages, n + 1),
            *((4, 16, 2, 8), normal(3, 2, 2, 8), below(4, 2, 2), below(30, 2)),
        ),
    }


@pytest.mark.parametrize(
    "name", ["subscript", "embedding", "targets", "experts", "packed", "lengths", "pages"]
)
def test_each_example_has_its_own_indices(name, normal, tensor, rng):
    f, shape, *others = indexed_cases(normal, lambda n, *x: tensor(rng.integers(n, size=(3, *x))))[
        name
    ]
    assert_value_and_gradient_like_a_loop(f, (0, *[0] * len(others)), normal(3, *shape), *others)
    assert_value_and_gradient_like_a_loop(f, (None, *[0] * len(others)), normal(*shape), *others)


def test_what_cannot_be_mapped_is_an_error(tensor):
    x, shared, leaf = tensor([[1.0, 2.0]] * 3), tensor([0.0, 0.0]), tensor(1.0, grad=True)
    for error, message, call in [
        (ValueError, "different sizes, 3 and 2", lambda: pl.vmap(pl.add)(x, shared)),
        (ValueError, "needs a tensor with an axis", lambda: pl.vmap(pl.exp, None)(x)),
        (ValueError, "2 entries for 1 arguments", lambda: pl.vmap(pl.exp, (0, 0))(x)),
        (ValueError, "in_axes has {'b': 0}", lambda: pl.vmap(print, [{"b": 0}])({"a": x})),
        (IndexError, r"axis 2 of a tensor of the shape \[3, 2\]", lambda: pl.vmap(pl.exp, 2)(x)),
        (IndexError, "axis 3", lambda: pl.vmap(pl.exp, 0, 3)(x)),
        (ValueError, "result 0 no axis, but it differs", lambda: pl.vmap(pl.exp, 0, None)(x)),
        (TypeError, "cannot map over a ndarray", lambda: pl.vmap(pl.add)(x, np.ones(3))),
        (ValueError, "tensor that they share", lambda: pl.vmap(shared.assign)(x)),
        (ValueError, "into argument 0", lambda: pl.vmap(lambda row: row.assign(leaf))(x)),
        (
            ValueError,
            "cannot share a tensor's grad",
            lambda: pl.vmap(lambda row: (row * leaf).sum().backward())(x),
        ),
        (ValueError, "cannot be fused", lambda: pl.fuse(pl.vmap(pl.exp))(x)),
    ]:
        with pytest.raises(error, match=f"^vmap: .*{message}"):
            call()
    for f in (lambda row: row[row > 1], lambda row: row if row[0] > 0 else -row):
        with pytest.raises(
            ValueError, match="cannot read a value while tracing, as compile and vmap"
        ):
            pl.vmap(f)(x)
    assert (shared.tolist(), x[0].tolist(), leaf.grad) == ([0, 0], [1, 2], None)
