import functools
import itertools

import numpy as np
import pytest

import plait as pl
from records import resampling
from support import assert_close, assert_equal, gradients, host

nn = pl.nn
FILTERS = [
    *({"mode": mode} for mode in ["nearest", "nearest-exact", "area"]),
    *(
        {"mode": mode} | extra
        for mode in ["bilinear", "bicubic"]
        for extra in [{}, {"align_corners": True}, {"antialias": True}]
    ),
]
PADDINGS = [
    {"padding_mode": mode, "align_corners": aligns}
    for mode, aligns in itertools.product(["zeros", "border", "reflection"], [False, True])
]


@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_each_filter_is_the_references(options, rng):
    x = rng.normal(size=(2, 2, 7, 12))
    for size in [(3, 17), (14, 4), (7, 1)]:
        expected = resampling.interpolate(x, size, **options)
        assert_close(nn.interpolate(pl.asarray(x), size, **options), expected, atol=1e-12)


@pytest.mark.parametrize("options", PADDINGS, ids=str)
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_each_padding_is_scipys(mode, options, rng):
    x, grid = rng.normal(size=(2, 2, 3, 4, 5)), rng.uniform(-4, 4, (2, 5, 4, 3, 3)) ** 3 / 16
    expected = resampling.grid_sample(x, grid, mode, **options)
    assert_close(
        nn.grid_sample(pl.asarray(x), pl.asarray(grid), mode, **options), expected, atol=1e-12
    )


def calls(rng):
    line, image, volume = (rng.normal(size=(2, 4, *sizes)) for sizes in [[9], [7, 12], [4, 5, 6]])
    for options in FILTERS:
        for size in [{"size": (3, 17)}, {"scale_factor": (1.7, 0.45)}, {"scale_factor": 3}]:
            yield "interpolate", [image], size | options
    yield "interpolate", [line], {"size": 20, "mode": "linear"}
    yield "interpolate", [volume], {"scale_factor": 1.5, "mode": "trilinear"}
    for options, mode in itertools.product(PADDINGS, ["bilinear", "nearest", "bicubic"]):
        for x in (image, image[..., :1]):
            yield "grid_sample", [x, rng.normal(0, 1.5, (2, 9, 8, 2))], options | {"mode": mode}
    for size in [1, (3, 5), (7, 4), 20]:
        yield "adaptive_avg_pool2d", [image[0]], {"output_size": size}
    window = {"kernel_size": 3, "stride": 2, "padding": 1}
    for kind, (count, x) in itertools.product(["max", "avg"], [(1, line), (3, volume)]):
        yield f"{kind}_pool{count}d", [x], window | {"ceil_mode": True}
    yield "pixel_shuffle", [image], {"upscale_factor": 2}
    yield "unfold", [image], window | {"dilation": (1, 2), "padding": 4}
    yield "fold", [rng.normal(size=(18, 24))], window | {"output_size": (7, 12)}


def test_values_and_gradients_are_pytorchs(torch, rng):
    for name, arrays, options in calls(rng):
        theirs = [torch.tensor(x, requires_grad=True) for x in arrays]
        defaults = {"align_corners": False} if name == "grid_sample" else {}
        expected = getattr(torch.nn.functional, name)(*theirs, **defaults | options)
        seed = rng.normal(size=expected.shape)
        found, pullback = pl.vjp(
            functools.partial(getattr(nn, name), **options), *map(pl.asarray, arrays)
        )
        wanted = [expected.detach(), *torch.autograd.grad(expected, theirs, torch.tensor(seed))]
        for x, y in zip([found, *pullback(pl.asarray(seed))], wanted, strict=True):
            np.testing.assert_allclose(host(x), y, 1e-7, 1e-10, err_msg=f"{name} {options}")


def test_nearest_takes_integers_and_no_result_is_a_view():
    labels = pl.asarray([[[[1, 2**40]]]])
    assert_equal(nn.interpolate(labels, (1, 3)), [[[[1, 1, 2**40]]]])
    x = pl.ones((1, 1, 2, 2))
    for y in (
        nn.interpolate(x, 2),
        nn.pixel_shuffle(x, 1),
        nn.unfold(x, 1),
        nn.fold(x[0], (1, 2), 1),
    ):
        y[...] = 7
        assert_equal(x, np.ones((1, 1, 2, 2)))


def test_an_infinity_spreads_only_where_it_has_weight():
    x = pl.asarray([[[1, np.inf, 3]]])
    assert_equal(nn.interpolate(x, 5, mode="linear", align_corners=True)[0, 0, ::4], [1, 3])
    grid = pl.asarray([[[[np.inf, 0], [-5, 0], [np.nan, 0]]]])
    assert_equal(nn.grid_sample(x[None] * np.inf, grid).flatten(), [0, 0, np.nan])


def test_a_point_on_a_pixel_has_a_gradient():
    x, grid = pl.asarray([[[[1.0, 2, 4]]]]), pl.zeros((1, 1, 1, 2))
    assert_equal(
        gradients(lambda g: nn.grid_sample(x, g, align_corners=True), [grid])[0].flatten(), [2, 0]
    )


X = pl.ones((1, 4, 3, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.interpolate(X), "exactly one of size and scale_factor"),
        (lambda: nn.interpolate(X, 2, 2), "exactly one of size and scale_factor"),
        (lambda: nn.interpolate(X, (1, 2, 3)), "1 or 2 entries"),
        (lambda: nn.interpolate(X, scale_factor=0.1), "scale factor 0.1 makes 0.3 pixels"),
        (lambda: nn.interpolate(X, scale_factor=np.nan), "scale factor nan"),
        (lambda: nn.interpolate(X, 2, mode="trilinear"), '"trilinear" for 2 axes'),
        (lambda: nn.interpolate(X, 2, antialias=True), "takes no align_corners or antialias"),
        (lambda: nn.interpolate(X[0, 0], 2), r"x is \[3, 3\]"),
        (lambda: nn.grid_sample(X, X), r"grid is \[1, 4, 3, 3\]"),
        (lambda: nn.grid_sample(X, X[..., :2], padding_mode="wrap"), 'padding_mode "wrap"'),
        (lambda: nn.pixel_shuffle(X, 3), "channels · 3²"),
        (lambda: nn.unfold(X, 4), "does not fit"),
        (lambda: nn.fold(X[0], 3, 2), "unfold to"),
        (lambda: nn.adaptive_avg_pool2d(X, 0), "output_size is"),
        (lambda: nn.max_pool1d(X, 2), r"\[channels, length\]"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
