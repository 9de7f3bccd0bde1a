from functools import partial

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal, host, widened

OPTIONS = {"lr": 0.1, "betas": (0.8, 0.99), "eps": 1e-3, "weight_decay": 0.2}


def adamw(x, gradients, lr, betas, eps, weight_decay):
    mean = square = 0
    for step, g in enumerate(gradients, 1):
        mean = betas[0] * mean + (1 - betas[0]) * g
        square = betas[1] * square + (1 - betas[1]) * g * g
        change = mean / (1 - betas[0] ** step) / (np.sqrt(square / (1 - betas[1] ** step)) + eps)
        x = x * (1 - lr * weight_decay) - lr * change
    return x


def run(optimizer, parameter, gradients, tensor):
    for gradient in gradients:
        parameter.grad = tensor(gradient, parameter.dtype)
        optimizer.step()


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(pl.float64, 1e-13), (pl.float32, 1e-6), (pl.bfloat16, 2**-5)]
)
def test_adamw_follows_its_definition(dtype, tolerance, tensor, rng):
    start, *gradients = rng.normal(size=(6, 30, 67))
    parameter, unused = tensor(start.T.copy(), dtype).T, tensor([1.0], grad=True)
    parameter.requires_grad = True
    optimizer = pl.optim.AdamW(iter([parameter, unused]), **OPTIONS)
    run(optimizer, parameter, gradients, tensor)
    assert_close(parameter, adamw(start, gradients, **OPTIONS), tolerance, tolerance)
    assert unused.item() == 1
    optimizer.zero_grad()
    assert parameter.grad is None


@pytest.mark.parametrize(
    "make",
    [partial(pl.optim.AdamW, **OPTIONS), partial(pl.optim.SGD, momentum=0.9, dampening=0.5)],
    ids=["AdamW", "SGD"],
)
def test_training_resumes_from_a_saved_state(make, tensor, rng, tmp_path):
    start, *gradients = rng.normal(size=(7, 5))
    first = tensor(start, grad=True)
    optimizer = make([first])
    run(optimizer, first, gradients[:3], tensor)
    pl.io.save(tmp_path / "state.safetensors", optimizer.state_dict())

    second = tensor(host(first), grad=True)
    resumed = make([second])
    resumed.load_state_dict(pl.io.load(tmp_path / "state.safetensors"))
    run(optimizer, first, gradients[3:], tensor)
    run(resumed, second, gradients[3:], tensor)
    assert_equal(second, host(first))


def test_the_rate_can_change(tensor):
    parameter = tensor([1.0], grad=True)
    optimizer = pl.optim.AdamW([parameter], weight_decay=0)
    optimizer.lr = 0.5
    run(optimizer, parameter, [[3.0]], tensor)
    assert_close(parameter, [0.5])


def test_a_wrong_state_changes_nothing(tensor):
    optimizer = pl.optim.AdamW([tensor([1.0], grad=True)])
    state = {name: x + 1 for name, x in optimizer.state_dict().items()}
    for wrong, message in [
        ({"0.step": tensor([1, 2])}, "must be"),
        ({"1.step": tensor(1)}, "has no"),
    ]:
        with pytest.raises(ValueError, match=message):
            optimizer.load_state_dict(state | wrong)
    assert all(x.item() == 0 for x in optimizer.state_dict().values())


def test_bad_options(tensor):
    x = tensor([1.0], grad=True)
    for arguments, message in [
        ({"lr": -1}, "lr"),
        ({"betas": (0.9, 1)}, "beta"),
        ({"params": [x, x]}, "also given"),
    ]:
        with pytest.raises(ValueError, match=message):
            pl.optim.AdamW(**{"params": [x]} | arguments)


def test_clip_grad_norm(tensor):
    parameters = [tensor([0.0], grad=True) for _ in range(3)]
    parameters[0].grad, parameters[1].grad = tensor([3.0]), tensor([-4.0])
    assert pl.optim.clip_grad_norm(parameters, 10).item() == 5
    assert parameters[0].grad.item() == 3
    assert pl.optim.clip_grad_norm(parameters, 1).item() == 5
    assert_close(pl.concat([p.grad for p in parameters[:2]]), [0.6, -0.8])


def sgd(x, gradients, lr, momentum=0, dampening=0, weight_decay=0, nesterov=False, maximize=False):
    velocity = None
    for gradient in gradients:
        g = (-gradient if maximize else gradient) + weight_decay * x
        if momentum:
            velocity = g if velocity is None else momentum * velocity + (1 - dampening) * g
            g = g + momentum * velocity if nesterov else velocity
        x = x - lr * g
    return x


def assorted_parameters(tensor, rng):
    """More than one launch takes, with whole blocks, tails, and every kind of layout."""
    shapes = [
        (),
        (0, 3),
        (1,),
        (2048,),
        (4096,),
        (70001,),
        (3, 2049),
        *((n,) for n in range(2, 40)),
    ]
    parameters = [tensor(rng.normal(size=shape), pl.float32) for shape in shapes]
    buffer = tensor(rng.normal(size=20000), pl.float32)
    parameters += [buffer[1:9000], buffer[9000:12000], buffer[12000::2]]
    parameters.append(tensor(rng.normal(size=(30, 67)), pl.float32).T)
    for position, dtype in [(3, pl.float64), (9, pl.bfloat16), (20, pl.float64)]:
        parameters.insert(position, tensor(rng.normal(size=5003), dtype))
    parameters.append(pl.asarray(rng.normal(size=7), device="cpu", copy=True))
    for parameter in parameters:
        parameter.requires_grad = True
    return parameters


TOLERANCES = {pl.float64: 1e-13, pl.float32: 1e-6, pl.bfloat16: 2**-5}


@pytest.mark.parametrize(
    ("kind", "reference", "options"),
    [
        (pl.optim.AdamW, adamw, OPTIONS),
        (pl.optim.SGD, sgd, {"lr": 0.1}),
        (pl.optim.SGD, sgd, {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "maximize": True}),
        (pl.optim.SGD, sgd, {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.2, "nesterov": True}),
    ],
)
def test_each_of_many_parameters_follows_its_own_steps(kind, reference, options, tensor, rng):
    parameters = assorted_parameters(tensor, rng)
    starts = [widened(host(p.detach())) for p in parameters]
    histories = [[] for _ in parameters]
    optimizer = kind(parameters, **options)
    assert isinstance(optimizer, pl.optim.Optimizer)
    for share in (0.6, 1, 0, 1):
        optimizer.zero_grad()
        for p, history in zip(parameters, histories, strict=True):
            if rng.random() < share:
                p.grad = pl.asarray(rng.normal(size=p.shape), dtype=p.dtype, device=p.device)
                history.append(widened(host(p.grad)))
        optimizer.step()

    state = optimizer.state_dict()
    for i, (p, start, history) in enumerate(zip(parameters, starts, histories, strict=True)):
        tolerance = TOLERANCES[p.dtype]
        assert_close(p, reference(start, history, **options), tolerance, tolerance)
        assert "0.step" not in state or state[f"{i}.step"].item() == len(history)


@pytest.mark.parametrize("dtype", [pl.float64, pl.float32, pl.bfloat16, pl.float8_e4m3fn], ids=str)
def test_a_step_writes_nothing_beside_a_parameter(dtype, tensor):
    buffer = tensor(np.zeros(40000), dtype)
    expected = np.zeros(40000)
    places = [slice(16, 16 + 8192), slice(9008, 18001), slice(18003, 39000), slice(39008, 39009)]
    parameters = [buffer[place] for place in places]
    for parameter, place in zip(parameters, places, strict=True):
        parameter.requires_grad = True
        expected[place] = np.arange(parameter.size) % 7 + 1
        parameter.grad = tensor(-expected[place], dtype)
    pl.optim.SGD(parameters, lr=1).step()
    assert_equal(buffer, expected)


def test_parameters_that_share_memory_are_updated_in_turn(tensor):
    buffer = tensor(np.zeros(100000), pl.float32)
    parameters = [buffer[:], buffer[:], buffer[5:]]
    for parameter in parameters:
        parameter.requires_grad = True
        parameter.grad = pl.ones_like(parameter)
    pl.optim.SGD(parameters, lr=1).step()
    assert_equal(buffer, np.where(np.arange(100000) < 5, -2, -3))


def test_the_names_of_the_state(tensor):
    parameters = [tensor([1.0], grad=True)]
    assert set(pl.optim.AdamW(parameters).state_dict()) == {"0.step", "0.exp_avg", "0.exp_avg_sq"}
    assert set(pl.optim.SGD(parameters, 0.1, 0.9).state_dict()) == {"0.step", "0.momentum_buffer"}
    assert pl.optim.SGD(parameters).state_dict() == {}


def test_a_step_is_noticed_by_a_pending_gradient(tensor):
    parameter = tensor([1.0], grad=True)
    loss = (parameter * parameter).sum()
    run(pl.optim.SGD([parameter]), parameter, [[1.0]], tensor)
    with pytest.raises(ValueError, match="writ"):
        loss.backward()


def test_bad_options_of_sgd(tensor):
    for options in [{"momentum": -1}, {"weight_decay": np.nan}, {"nesterov": True}, {"lr": -1}]:
        with pytest.raises(ValueError, match=f"SGD: {next(iter(options))}"):
            pl.optim.SGD([tensor([1.0], grad=True)], **options)


def test_clipping_scales_many_gradients(tensor, rng):
    parameters = assorted_parameters(tensor, rng)
    for parameter in parameters:
        parameter.grad = parameter.detach().copy()
    before = [widened(host(p.grad)) for p in parameters]
    norm = np.sqrt(sum((g * g).sum() for g in before))
    assert_close(pl.optim.clip_grad_norm(parameters, 2), norm)
    for parameter, g in zip(parameters, before, strict=True):
        assert_close(
            parameter.grad, g * 2 / norm, 2**-8 if parameter.dtype == pl.bfloat16 else 1e-6
        )


OPTIMIZERS = {
    "AdamW": pl.optim.AdamW,
    "SGD": partial(pl.optim.SGD, weight_decay=0.01),
    "momentum": partial(pl.optim.SGD, lr=1e-4, momentum=0.9),
}
each_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)


def trainer(make, parameter, wrap=lambda f: f):
    """The optimizer, and a function that takes steps with a gradient of 1."""
    optimizer = make([parameter])

    @wrap
    def step():
        optimizer.zero_grad()
        parameter.sum().backward()
        optimizer.step()

    def train(count):
        for _ in range(count):
            step()

    return optimizer, train


@each_optimizer
@pytest.mark.parametrize("wrap", [lambda f: f, pl.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("dtype", [pl.bfloat16, pl.float16, pl.float8_e4m3fn], ids=str)
def test_a_narrow_parameter_follows_float32_and_takes_writes(dtype, wrap, make, tensor):
    narrow, wide = tensor([1, 4], dtype, grad=True), tensor([1, 4], pl.float32, grad=True)
    loops = [trainer(make, x, wrap)[1] for x in (narrow, wide)]
    for count in (300, 100):
        for i, parameter in enumerate([narrow, wide]):
            with pl.no_grad():
                parameter[0] = count // 100
            loops[i](count)
        assert_equal(narrow.detach(), host(wide.detach().astype(dtype)))
    assert narrow[1].item() < 4


@each_optimizer
def test_narrow_training_resumes_exactly(make, tensor, tmp_path):
    first, second = (tensor(x, pl.bfloat16, grad=True) for x in ([1, 4], [0, 0]))
    (optimizer, train), (resumed, resume) = trainer(make, first), trainer(make, second)
    train(7)
    pl.io.save(tmp_path / "state.safetensors", optimizer.state_dict())
    resumed.load_state_dict(pl.io.load(tmp_path / "state.safetensors"))
    second.detach()[...] = first.detach()
    train(30)
    resume(30)
    assert_equal(resumed.state_dict()["0.master"], host(optimizer.state_dict()["0.master"]))


@each_optimizer
def test_a_state_loads_with_or_without_masters(make, tensor):
    parameter = tensor([1, 4], pl.bfloat16, grad=True)
    optimizer, train = trainer(make, parameter)
    train(1)
    state = optimizer.state_dict()
    make([tensor([1, 4], pl.float32, grad=True)]).load_state_dict(state)
    master = state.pop("0.master")
    assert master[1].item() < 4
    optimizer.load_state_dict(state)
    assert_equal(master, [1, 4])


@each_optimizer
def test_parameters_that_can_never_be_updated_are_refused(make, tensor):
    w = tensor([[1.0], [2.0]], grad=True)
    for parameters in ([w.astype(pl.bfloat16)], list(w)):
        with pytest.raises(ValueError, match="parameter 0 is computed"):
            make(parameters)
        with pytest.raises(ValueError, match="parameter 0 is computed"):
            pl.optim.clip_grad_norm(parameters, 1)
    for bare in (w, w.detach()):
        with pytest.raises(TypeError, match="pass a list"):
            make(bare)
    with pytest.raises(ValueError, match="no parameters"):
        make([])

    frozen = tensor([1.0])
    _, train = trainer(make, frozen)
    frozen.requires_grad = True
    train(1)
    assert frozen.item() < 1


@pytest.mark.parametrize(
    ("dtype", "huge"), [(pl.float32, 1e20), (pl.float32, 3e38), (pl.float64, 1e300)], ids=str
)
def test_adamw_survives_a_huge_gradient(dtype, huge, tensor):
    parameter = tensor([1, 1], dtype, grad=True)
    optimizer = pl.optim.AdamW([parameter])
    run(optimizer, parameter, [[huge, np.nan], [1, 1], [1, 1]], tensor)
    assert_close(parameter.detach(), [0.99778, np.nan], 1e-5)


@pytest.mark.parametrize("kind", [pl.optim.Adam, pl.optim.AdamW])
def test_adam_does_not_hide_an_infinite_gradient(kind, tensor):
    parameter = tensor([1, 1, 1], pl.float32, grad=True)
    run(kind([parameter], weight_decay=0), parameter, [[np.inf, -np.inf, 1]], tensor)
    assert_close(parameter.detach(), [np.nan, np.nan, 0.999], 1e-5)


@pytest.mark.parametrize(
    ("dtype", "power"),
    [
        *((pl.float32, power) for power in (64, 125, -100)),
        (pl.bfloat16, 100),
        (pl.complex64, 64),
        *((pl.float64, power) for power in (1000, -900)),
    ],
    ids=str,
)
def test_clipping_survives_overflow_and_underflow(dtype, power, tensor):
    size, limit = 2.0**power, min(1, 2.0**power)
    parameters = [tensor([0], dtype, grad=True) for _ in range(2)]
    for parameter, factor in zip(parameters, (3, 4), strict=True):
        parameter.grad = tensor([factor * size], dtype)
    assert_close(pl.optim.clip_grad_norm(parameters, limit), 5 * size)
    clipped = pl.concat([p.grad for p in parameters])
    assert_close(clipped, [0.6 * limit, 0.8 * limit], 2**-8 if dtype == pl.bfloat16 else 1e-6)


def test_clipping_survives_a_norm_that_is_too_large_to_return(tensor):
    parameter = tensor([0] * 4, pl.float32, grad=True)
    parameter.grad = tensor([3e38] * 4, pl.float32)
    assert pl.optim.clip_grad_norm([parameter], 1).item() == np.inf
    assert_close(parameter.grad, [0.5] * 4)
