import numpy as np
import pytest
from support import assert_close, assert_equal, host

import plait as pl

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


def test_training_resumes_from_a_saved_state(tensor, rng, tmp_path):
    start, *gradients = rng.normal(size=(7, 5))
    first = tensor(start, grad=True)
    optimizer = pl.optim.AdamW([first], **OPTIONS)
    run(optimizer, first, gradients[:3], tensor)
    pl.io.save(tmp_path / "state.safetensors", optimizer.state_dict())

    second = tensor(host(first), grad=True)
    resumed = pl.optim.AdamW([second], **OPTIONS)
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
