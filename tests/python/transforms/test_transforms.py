"""Derivatives as functions, hooks, and rules of the user's own."""

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal, host
from support.memory import peak_bytes


def test_grad_nests_to_any_order(tensor):
    f = pl.sin
    for expected in (np.cos(0.5), -np.sin(0.5), -np.cos(0.5), np.sin(0.5)):
        f = pl.grad(f)
        assert_close(f(tensor(0.5)), expected)


def test_nested_gradients_do_not_confuse_their_variables(tensor):
    def outer(x):
        return x * pl.grad(lambda y: x + y)(x)

    assert pl.grad(outer)(tensor(3.0)).item() == 1


def test_argnums_and_nested_arguments(tensor):
    def loss(params, ids, scale, *, shift):
        return (params["w"][ids] * params["b"][0]).sum() * scale + shift

    params = {"w": tensor([1.0, 2.0], grad=True), "b": [tensor(3.0)]}
    call = (params, tensor([1, 1]), tensor(2.0))
    value, (by_scale, by_params) = pl.value_and_grad(loss, (-1, 0))(*call, shift=1)
    assert (value.item(), by_scale.item()) == (25, 12)
    assert (by_params["w"].tolist(), by_params["b"][0].item()) == ([0, 12], 8)
    assert params["w"].grad is None
    assert pl.grad(loss)(*call, shift=0).keys() == params.keys()


def test_grad_names_what_is_wrong(tensor):
    x = tensor([1.0, 2.0])
    for error, message, call in [
        (ValueError, "not one real number", lambda: pl.grad(pl.exp)(x)),
        (TypeError, "by a tensor of int64", lambda: pl.grad(pl.sum)(tensor([1]))),
        (IndexError, "argnums is 1", lambda: pl.grad(pl.sum, 1)(x)),
        (ValueError, "twice", lambda: pl.grad(pl.sum, (0, -1))(x)),
        (TypeError, "holds no tensor", lambda: pl.grad(pl.sum)(1.0)),
        (TypeError, "returned a tuple", lambda: pl.grad(lambda x: (x, x))(x)),
        (TypeError, "complex64", lambda: pl.jacobian(lambda x: x * 1j)(x)),
    ]:
        with pytest.raises(error, match=f"^(grad|jacobian): .*{message}"):
            call()


def test_auxiliary_results_come_back_without_a_history(tensor):
    def f(x):
        return (x * x).sum(), {"twice": 2 * x, "name": "f"}

    x = tensor([1.0, 2.0])
    gradient, aux = pl.grad(f, has_aux=True)(x)
    (value, same), again = pl.value_and_grad(f, has_aux=True)(x)
    out, pullback, third = pl.vjp(f, x, has_aux=True)
    row, fourth = pl.jacobian(f, has_aux=True)(x)
    assert value.item() == out.item() == 5
    for derivative in (gradient, again, pullback(tensor(1.0))[0], row):
        assert derivative.tolist() == [2, 4]
    for found in (aux, same, third, fourth):
        assert (found["twice"].tolist(), found["name"]) == ([2, 4], "f")
        assert not found["twice"].requires_grad
    with pytest.raises(TypeError, match="grad: with has_aux, the function must return a pair"):
        pl.grad(pl.sum, has_aux=True)(x)


def test_an_outer_transform_differentiates_auxiliary_results(tensor):
    def inner(x, w):
        y = pl.exp(x)
        return y, y * w

    def outer(w):
        return pl.grad(inner, has_aux=True)(tensor(0.0), w * w)[1]

    assert pl.grad(outer)(tensor(3.0)).item() == 6


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_jacobian(mode, tensor, rng):
    a, x = rng.normal(size=(3, 4)), rng.normal(size=4)
    on_device = tensor(a, pl.float32), tensor(x, pl.float32)
    blocks = pl.jacobian(lambda a, x: {"y": pl.tanh(a @ x), "s": x.sum()}, (0, 1), mode=mode)(
        *on_device
    )
    slope = 1 - np.tanh(a @ x) ** 2
    assert_close(blocks["y"][1], slope[:, None] * a, 1e-4, 1e-6)
    assert_close(blocks["y"][0], np.einsum("ij,k->ijk", np.diag(slope), x), 1e-4, 1e-6)
    assert_equal(blocks["s"][0], np.zeros((3, 4)))
    assert_equal(blocks["s"][1], np.ones(4))
    assert pl.jacobian(lambda x: x[:0], mode=mode)(on_device[1]).shape == (0, 4)


def test_a_jacobian_takes_the_cheaper_mode_in_one_pass(tensor):
    passes = []

    def rule(name):
        return lambda _inputs, _outputs, incoming: passes.append(name) or incoming

    same = pl.custom_gradient(lambda x: x, rule("reverse"), rule("forward"))
    x = tensor([1.0, 2.0, 3.0])
    assert_equal(pl.jacobian(lambda x: pl.tile(same(x), (2,)))(x), np.tile(np.eye(3), (2, 1)))
    assert_equal(pl.jacobian(lambda x: same(x)[1:])(x), np.eye(3)[1:])
    assert passes == ["forward", "reverse"]
    with pytest.raises(ValueError, match='jacobian: the mode is "sideways"'):
        pl.jacobian(same, mode="sideways")(x)


def test_a_jacobian_goes_through_rules_that_are_missing_or_cannot_be_traced(tensor):
    def on_the_host(_inputs, _outputs, cotangents):
        return tensor(2 * host(cotangents[0]))

    x = tensor([1.0, 2.0])
    for double in [
        pl.custom_gradient(lambda x: 2 * x, lambda _inputs, _outputs, seeds: 2 * seeds[0]),
        pl.custom_gradient(lambda x: 2 * x, on_the_host),
        pl.compile(lambda x: 2 * x),
    ]:
        tall = pl.jacobian(lambda x, double=double: pl.tile(double(x), (2,)))
        assert tall(x).tolist() == [[2, 0], [0, 2]] * 2
        with pytest.raises(ValueError, match=r"needs a jvp|only a first derivative"):
            pl.jacobian(double, mode="forward")(x)


def test_a_jacobian_of_large_work_goes_in_batches():
    wide = pl.ones(2**20)

    def f(x):
        return (x.sum() * wide)[::-1].reshape((64, -1)).mean(axis=1) * x

    x, found = pl.ones(64), []
    assert peak_bytes("cpu", lambda: found.append(pl.jacobian(f)(x))) < 40 * wide.nbytes
    assert_equal(found[0], 1 + 64 * np.eye(64))


def test_hessian_and_hvp(tensor):
    def f(x, y):
        return (x**3).sum() * y

    x, y = tensor([1.0, 2.0]), tensor(5.0)
    (xx, xy), (yx, yy) = pl.hessian(f, (0, 1))(x, y)
    assert_close(xx, [[30, 0], [0, 60]])
    assert_close(pl.stack([xy, yx]), [[3, 12], [3, 12]])
    assert yy.item() == 0
    by_x, by_y = pl.hvp(f, (x, y), (tensor([1.0, -1.0]), tensor(2.0)))
    assert_close(by_x, [36, -36])
    assert_close(by_y, -9)
    assert_close(pl.hvp(lambda x: f(x, y), x, x), [30, 120])
    with pytest.raises(ValueError, match=r"hvp: .* must be float32 \[2\]"):
        pl.hvp(lambda x: f(x, y), x, y)


def test_second_derivatives_through_fused_kernels_and_attention(tensor, rng):
    swish = pl.fuse(lambda x: x / (1 + pl.exp(-x)))

    def f(x):
        mixed = pl.nn.attention(x, swish(x), pl.nn.layer_norm(x), causal=True)
        return pl.nn.cross_entropy(mixed[0, 0], tensor([0, 3, 1]))

    x, v = (tensor(rng.normal(size=(1, 1, 3, 4)), pl.float32) for _ in range(2))
    product = host(pl.hvp(f, x, v))
    slope = pl.grad(f)
    assert_close(pl.jvp(slope, x, v)[1], product, 1e-3, 1e-5)
    assert_close(pl.tensordot(pl.hessian(f)(x), v, axes=4), product, 1e-3, 1e-5)
    assert_close((slope(x + 0.01 * v) - slope(x - 0.01 * v)) / 0.02, product, 0.02, 2e-3)


def test_the_gradients_of_slices_are_added_in_place(tensor, rng):
    x = tensor(rng.normal(size=(4, 6)), pl.float32)
    for keys in [
        [np.s_[:2], np.s_[2:]],
        [np.s_[:2], np.s_[:2]],
        [np.s_[:, ::2], np.s_[:, 1::2]],
        [np.s_[::-1, :3], np.s_[1], np.s_[...], np.s_[:, 2:], np.s_[1:, 1:]],
    ]:
        for arrange in (lambda x: x, lambda x: x.T):
            expected = np.zeros((4, 6))
            for weight, key in enumerate(keys, 1):
                arrange(expected)[key] += weight

            def f(x, keys=keys, arrange=arrange):
                arranged = arrange(x)
                return sum(arranged[key].sum() * weight for weight, key in enumerate(keys, 1))

            assert_equal(pl.grad(f)(x), expected)


def test_splitting_costs_one_gradient(device):
    x = pl.ones((256, 4, 256), device=device)
    _, pullback = pl.vjp(lambda x: pl.unstack(x.transpose(0, 1)), x)
    seeds = pl.unstack(x.transpose(0, 1))
    assert peak_bytes(device, lambda: pullback(seeds)) == x.nbytes


def test_hooks_see_whole_gradients_while_backward_goes_on(tensor):
    early, late = tensor(2.0, grad=True), tensor(3.0, grad=True)
    hidden = early * 5
    seen = []
    for name, x in {"early": early, "late": late, "hidden": hidden}.items():
        x.register_hook(lambda g, name=name: seen.append((name, g.item(), late.grad is not None)))
    (hidden * late + late).backward()
    assert seen == [("late", 11, False), ("hidden", 3, True), ("early", 15, True)]


def test_hooks_replace_gradients_in_order_until_removed(tensor):
    x = tensor([1.0, 2.0], grad=True)
    doubling = x.register_hook(lambda g: g * 2)
    x.register_hook(lambda g: g + 1)
    assert isinstance(doubling, pl.Hook)
    x.sum().backward()
    assert x.grad.tolist() == [3, 3]
    for _ in range(2):
        doubling.remove()
    x.sum().backward()
    assert x.grad.tolist() == [5, 5]


def test_hooks_fire_within_grad(tensor):
    def f(x):
        x.register_hook(lambda g: -g)
        return x * x

    assert pl.grad(f)(tensor(3.0)).item() == -6


def test_bad_hooks_are_errors(tensor):
    with pytest.raises(ValueError, match="does not require a gradient"):
        tensor(1.0).register_hook(print)
    for hook, message in [(lambda g: g.sum(), "must be float32"), (lambda g: g.assign(0), "wrote")]:
        x = tensor([1.0, 2.0], grad=True)
        x.register_hook(hook)
        with pytest.raises(ValueError, match=f"register_hook: .*{message}"):
            (x * x).sum().backward()


def test_custom_gradient_in_both_modes_and_higher_orders(tensor):
    def slope(inputs, _outputs, seeds):
        return [seeds[0] * pl.nn.sigmoid(inputs[0])]

    softplus = pl.custom_gradient(lambda x: pl.log(1 + pl.exp(x)), slope, slope)
    x = tensor(100.0)
    assert pl.grad(softplus)(x).item() == pl.jvp(softplus, x, tensor(1.0))[1].item() == 1
    assert pl.grad(pl.grad(softplus))(tensor(0.0)).item() == 0.25


def test_custom_gradient_fills_missing_seeds_and_takes_none(tensor):
    def vjp(inputs, outputs, cotangents):
        assert (len(inputs), len(outputs), cotangents[1].tolist()) == (2, 2, [0])
        return [cotangents[0], None]

    through = pl.custom_gradient(lambda x, y, scale: (pl.round(x) * scale, y), vjp)
    x, y = tensor([0.4], grad=True), tensor([1.0], grad=True)
    (through(x, y, scale=2)[0] * 3).sum().backward()
    assert (x.grad.tolist(), y.grad) == ([3], None)


def test_wrong_rules_are_errors(tensor):
    x = tensor([1.0, 2.0])
    for rule, message in [
        (lambda *_: [], "gave 0 tensors for 1 inputs"),
        (lambda *_: x.sum(), r"result 0 of the vjp is float32 \[\]"),
    ]:
        with pytest.raises(ValueError, match=f"custom_gradient: .*{message}"):
            pl.grad(lambda x, rule=rule: pl.custom_gradient(pl.exp, rule)(x).sum())(x)
    reverse_only = pl.custom_gradient(pl.exp, lambda *_: x)
    with pytest.raises(ValueError, match="needs a jvp"):
        pl.jvp(reverse_only, x, x)
    with pytest.raises(ValueError, match="fuse: would lose the rules"):
        pl.fuse(reverse_only)(x)
