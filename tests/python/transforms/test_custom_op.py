"""Operations whose kernels are Python functions."""

import numpy as np
import pytest

import plait as pl


def cube_kernel(inputs, outputs):
    np.power(np.asarray(inputs[0]), 3, out=np.asarray(outputs[0]))


def like_input(x):
    return x.shape, x.dtype


def slope(inputs, _outputs, incoming):
    return 3 * inputs[0] ** 2 * incoming[0]


cube = pl.custom_op("cube", like_input, {"cpu": cube_kernel}, vjp=slope, jvp=slope)


def test_it_takes_part_in_every_transform():
    x = pl.asarray([[1.0, 2.0], [3.0, 4.0]])
    assert cube(x.T).tolist() == [[1, 27], [8, 64]]
    assert cube(x[:0]).shape == (0, 2)
    assert pl.jvp(cube, x, pl.ones_like(x))[1].tolist() == [[3, 12], [27, 48]]
    assert pl.vmap(pl.grad(lambda row: cube(row).sum()), 1)(x).tolist() == [[3, 27], [12, 48]]
    assert pl.vmap(cube, 1)(x).tolist() == [[1, 27], [8, 64]]
    compiled = pl.compile(lambda x: cube(x + 1) + 1)
    assert [compiled(x[i]).tolist() for i in range(2)] == [[9, 28], [65, 126]]


def test_a_kernel_may_use_plait_and_give_several_results(device):
    def kernel(inputs, outputs):
        outputs[0][...] = inputs[0] + inputs[1]
        outputs[1][...] = inputs[0].argmax()

    both = pl.custom_op(
        "both", lambda x, _: [like_input(x), ((), pl.int64)], {"cpu": kernel, "cuda": kernel}
    )
    x = pl.asarray([1.0, 5.0], device=device)
    if device.startswith("webgpu"):
        with pytest.raises(ValueError, match=r"both: .* have no address"):
            both(x, x)
        return
    compiled = pl.compile(both)
    for f in (both, compiled, compiled, compiled):
        assert [y.tolist() for y in f(x, x)] == [[2, 10], 1]


def test_errors_reach_the_caller():
    x = pl.ones(2)
    with pytest.raises(ZeroDivisionError):
        pl.custom_op("failing", like_input, {"cpu": lambda *_: 1 / 0})(x)
    with pytest.raises(ValueError, match="elsewhere: has no kernel for cpu"):
        pl.custom_op("elsewhere", like_input, {"cuda": cube_kernel})(x)
    with pytest.raises(TypeError, match="cube: takes only tensors"):
        cube(2.0)
    with pytest.raises(ValueError, match="needs a vjp"):
        pl.grad(pl.custom_op("bare", like_input, {"cpu": cube_kernel}))(x[0])
