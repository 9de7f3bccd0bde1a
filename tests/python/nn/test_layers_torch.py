"""Layers and optimizers train as PyTorch's do, from a state that it saved."""

import numpy as np
import pytest

import plait as pl
from support import assert_close, host

IMAGES, STEPS = (3, 4, 6, 5), (5, 3, 4)
LAYERS = [
    ("Linear", (4, 3), {}, STEPS),
    ("Embedding", (7, 3), {"padding_idx": 2}, (20,)),
    ("Conv1d", (4, 6, 3), {"stride": 2, "groups": 2}, (3, 4, 9)),
    ("Conv2d", (4, 3, (3, 2)), {"padding": 1, "dilation": 2}, IMAGES),
    ("Conv2d", (4, 3, (3, 2)), {"padding": "same", "padding_mode": "reflect"}, IMAGES),
    (
        "ConvTranspose2d",
        (4, 6, 3),
        {"stride": 2, "padding": 1, "output_padding": 1, "groups": 2},
        IMAGES,
    ),
    ("LayerNorm", ((6, 5),), {}, IMAGES),
    ("RMSNorm", (4,), {}, STEPS),
    ("GroupNorm", (2, 4), {}, IMAGES),
    ("BatchNorm2d", (4,), {}, IMAGES),
    ("BatchNorm1d", (4,), {"momentum": None}, (6, 4)),
    ("MultiheadAttention", (4, 2), {}, STEPS),
    (
        "MultiheadAttention",
        (4, 2),
        {"add_bias_kv": True, "add_zero_attn": True, "batch_first": True},
        STEPS,
    ),
    ("LSTM", (4, 5), {"num_layers": 2, "bidirectional": True}, STEPS),
    ("LSTM", (4, 5), {"proj_size": 2, "batch_first": True}, STEPS),
    ("GRU", (4, 5), {"num_layers": 2, "bidirectional": True}, STEPS),
]
WRAPS = pytest.mark.parametrize("wrap", [lambda f: f, pl.compile], ids=["eager", "compiled"])


def assert_same_state(own, theirs, tolerance):
    assert [name for name, _ in own.named_parameters()] == list(dict(theirs.named_parameters()))
    for name, x in own.state_dict().items():
        assert_close(x, theirs.state_dict()[name].numpy(), tolerance, tolerance)


def stepper(layer, optimizer, call):
    def step(x):
        optimizer.zero_grad()
        loss = ((call(layer, x) - 0.5) ** 2).mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


@WRAPS
@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(("name", "sizes", "options", "shape"), LAYERS, ids=[x[0] for x in LAYERS])
def test_layers(wrap, name, sizes, options, shape, torch, device, tensor, rng, tmp_path):
    save = pytest.importorskip("safetensors.torch", reason="it comes with the peers").save_file
    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(*sizes, **options)
    own = getattr(pl.nn, "BatchNorm" if "Batch" in name else name)(*sizes, **options, device=device)
    save(theirs.state_dict(), tmp_path / "layer.safetensors")
    own.load_state_dict(pl.io.load(tmp_path / "layer.safetensors"))

    def call(layer, x):
        y = layer(x, x, x) if "Attention" in name else layer(x)
        return y[0] if isinstance(y, tuple) else y

    own_step = wrap(stepper(own, pl.optim.SGD(own, 0.3, 0.9), call))
    their_step = stepper(theirs, torch.optim.SGD(theirs.parameters(), 0.3, 0.9), call)
    for is_training in (True, True, True, False):
        own.train(is_training), theirs.train(is_training)
        x = (
            rng.integers(7, size=shape)
            if name == "Embedding"
            else rng.normal(size=shape).astype(np.float32)
        )
        assert_close(own_step(tensor(x)), their_step(torch.tensor(x)).numpy(), 1e-4)
    assert_same_state(own, theirs, 1e-4)


def networks(torch, device, dtype):
    torch.manual_seed(0)
    theirs = torch.nn.Sequential(torch.nn.Linear(6, 12), torch.nn.Tanh(), torch.nn.Linear(12, 4))
    own = pl.nn.Sequential(pl.nn.Linear(6, 12), pl.tanh, pl.nn.Linear(12, 4))
    own.load_state_dict({name: pl.from_dlpack(x) for name, x in theirs.state_dict().items()})
    return own.astype(dtype).to_device(device), theirs.to(getattr(torch, dtype.name))


@WRAPS
@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("SGD", {"momentum": 0.9, "nesterov": True}, 1e-5),
        ("Adam", {"weight_decay": 0.1}, 1e-5),
        ("Adam", {"amsgrad": True, "maximize": True, "betas": (0.9, 0.5)}, 1e-5),
        ("AdamW", {}, 1e-5),
        # Both iterate in bfloat16. A weight moves by up to 0.05.
        ("Muon", {}, 2e-3),
        ("Muon", {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}, 2e-3),
    ],
)
def test_optimizers_with_groups(wrap, name, options, tolerance, torch, device, tensor, rng):
    def step_of(library, net):
        groups = [
            {"params": [net[0].weight]},
            {"params": [net[2].weight], "lr": 0.01, "weight_decay": 0.5},
        ]
        return stepper(
            net, getattr(library.optim, name)(groups, 0.02, **options), lambda f, x: f(x)
        )

    own, theirs = networks(torch, device, pl.float32)
    own_step, their_step = wrap(step_of(pl, own)), step_of(torch, theirs)
    for x in rng.normal(size=(5, 30, 6)).astype(np.float32):
        own_step(tensor(x)), their_step(torch.tensor(x))
    assert_same_state(own, theirs, tolerance)


@WRAPS
@pytest.mark.float64
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.5},
        {"line_search_fn": "strong_wolfe"},
        {"line_search_fn": "strong_wolfe", "lr": 30, "max_eval": 50},
    ],
)
def test_lbfgs(wrap, options, torch, device, tensor, rng):
    x = rng.normal(size=(30, 6))

    def stepping(library, net, x, wrap):
        optimizer = library.optim.LBFGS(net.parameters(), max_iter=5, history_size=4, **options)

        @wrap
        def closure():
            optimizer.zero_grad()
            loss = ((net(x) - x[:, :4] ** 2) ** 2).mean()
            loss.backward()
            return loss.detach()

        return lambda: optimizer.step(closure)

    own, theirs = networks(torch, device, pl.float64)
    own_step = stepping(pl, own, tensor(x), wrap)
    their_step = stepping(torch, theirs, torch.tensor(x), lambda f: f)
    for _ in range(4):
        assert host(own_step()) == pytest.approx(their_step().item(), 1e-8)
    assert_same_state(own, theirs, 1e-7)


def test_schedules(torch):
    theirs, own = torch.optim.lr_scheduler, pl.optim.schedules
    for schedule, make in [
        (own.cosine(2, 10, 0.5), lambda x: theirs.CosineAnnealingLR(x, 10, 0.5)),
        (own.linear(2, 6, 0.5), lambda x: theirs.LinearLR(x, 1, 0.25, 6)),
        (own.step(2, 3, 0.5), lambda x: theirs.StepLR(x, 3, 0.5)),
    ]:
        optimizer = torch.optim.SGD([torch.zeros(1)], 2)
        scheduler = make(optimizer)
        for step in range(11):
            assert schedule(step) == pytest.approx(scheduler.get_last_lr()[0])
            optimizer.step(), scheduler.step()
