"""What all layers share: their members, states, moves, and how transforms see them."""

import copy
import pickle

import numpy as np
import pytest

import plait as pl
from support import assert_close, assert_equal, host


class Net(pl.nn.Module):
    def __init__(self, device="cpu"):
        self.embed = pl.nn.Embedding(6, 32, device=device)
        self.blocks = [
            pl.nn.Sequential(
                pl.nn.Linear(32, 32, device=device), pl.tanh, pl.nn.BatchNorm(32, device=device)
            )
        ]
        self.head = pl.nn.Linear(32, 6, bias=False, device=device)
        self.head.weight = self.embed.weight
        self.gains = {"last": (pl.ones(6, device=device),)}
        self.gains["last"][0].requires_grad = True
        self.register_buffer("shift", pl.zeros(6, device=device))
        self.register_buffer("scale", pl.ones(6, device=device), persistent=False)

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            x = block(x)
        return self.head(x) * self.gains["last"][0] * self.scale + self.shift


BLOCK = [f"blocks.0.{x}" for x in ("0.weight", "0.bias", "2.weight", "2.bias")]
STATISTICS = [f"blocks.0.2.{x}" for x in ("running_mean", "running_var", "num_batches_tracked")]


def snapshot(layer):
    return {name: x.tobytes() for name, x in layer.state_dict().items()}


def loss_of(net, ids):
    return pl.nn.cross_entropy(net(ids), pl.roll(ids, 1))


def test_members_are_found_in_containers_and_shared_ones_count_once():
    net = Net()
    net.blocks[0].owner = net
    named = dict(net.named_parameters())
    assert list(named) == ["embed.weight", *BLOCK, "gains.last.0"]
    assert named["embed.weight"] is net.parameters()[0] is net.head.weight
    assert set(net.state_dict()) == {*named, *STATISTICS, "head.weight", "shift"}
    assert [name for name, _ in net.named_modules()][:3] == ["", "embed", "blocks.0"]
    assert not any(layer.training for _, layer in net.eval().named_modules())
    assert "0: Linear(weight=[32, 32], bias=[32])\n    1: tanh\n" in repr(net)


def test_sequential_is_a_sequence_whose_functions_have_numbers():
    layers = pl.nn.Sequential(pl.nn.relu, pl.nn.Linear(2, 3))
    layers.append(pl.nn.Linear(3, 1, bias=False))
    assert list(layers.state_dict()) == ["1.bias", "1.weight", "2.weight"]
    x = pl.asarray([[-1.0, 2.0]])
    assert_equal(layers(x), layers[-1](layers[:2](x)))


def test_a_state_loads_in_place(device, tensor, tmp_path):
    first, second, ids = Net(), Net(device), pl.arange(6)
    first(ids)
    state = first.state_dict()
    del state["embed.weight"]  # The head has it too.
    pl.io.save(tmp_path / "net.safetensors", state)
    weight = second.embed.weight
    assert second.load_state_dict(pl.io.load(tmp_path / "net.safetensors")) == ([], [])
    assert second.embed.weight is weight
    assert snapshot(second) == snapshot(first)


def test_every_fault_of_a_state_is_named_and_nothing_changes():
    net = Net()
    before, state = snapshot(net), Net().state_dict()
    del state["shift"], state["blocks.0.0.bias"]
    state |= {"extra.a": pl.ones(1), "extra.b": pl.ones(1)}
    misshapen = state | {"gains.last.0": pl.ones(7), "blocks.0.2.bias": pl.ones(())}
    with pytest.raises(ValueError, match=r'"gains.last.0" is \[7\] but must be \[6\]') as caught:
        net.load_state_dict(misshapen)
    for name in ("shift", "blocks.0.0.bias", "extra.a", "extra.b", "blocks.0.2.bias"):
        assert f'"{name}"' in str(caught.value)
    with pytest.raises(ValueError, match="must be"):
        net.load_state_dict(misshapen, strict=False)
    with pytest.raises(TypeError, match="complex"):
        net.load_state_dict(Net().state_dict() | {"shift": pl.ones(6, dtype=pl.complex64)})
    assert snapshot(net) == before
    found = net.load_state_dict(state, strict=False)
    assert found.missing_keys == ["blocks.0.0.bias", "shift"]
    assert found.unexpected_keys == ["extra.a", "extra.b"]
    assert_equal(net.embed.weight, state["embed.weight"])


def test_a_state_may_swap_the_layers_own_tensors():
    norm = pl.nn.LayerNorm(2)
    norm.load_state_dict({"weight": norm.bias, "bias": norm.weight})
    assert (norm.weight.tolist(), norm.bias.tolist()) == ([0, 0], [1, 1])


def test_moving_keeps_ties_flags_and_gradients(device):
    net, ids = Net(), pl.arange(6)
    net.blocks[0][0].bias.requires_grad = False
    loss_of(net, ids).backward()
    expected = net(ids)
    assert net.to_device(device).astype(pl.bfloat16) is net
    assert net.head.weight is net.embed.weight
    assert [x.grad is not None for x in net.parameters()] == [True, True, False, True, True, True]
    assert {(x.dtype, str(x.device)) for x in [*net.parameters(), net.scale]} == {
        (pl.bfloat16, str(pl.Device(device)))
    }
    assert [net.state_dict()[x].dtype for x in STATISTICS] == [pl.float32, pl.float32, pl.int64]
    assert_close(net(ids.to_device(device)), expected, 0.1, 0.3)


@pytest.mark.parametrize("whole", [True, False])
def test_an_optimizer_from_before_a_move_says_so(whole):
    net = Net()
    optimizer = pl.optim.SGD(net)
    (net if whole else net.blocks[0]).astype(pl.float64)
    loss_of(net, pl.arange(6)).backward()
    with pytest.raises(ValueError, match="make the optimizer afterwards"):
        optimizer.step()


def test_packed_layers_run_save_and_load(device, tensor, tmp_path):
    net, ids = Net(device).eval(), tensor(np.arange(6))
    dense = net(ids)
    with pytest.raises(ValueError, match="256"):
        net.pack(pl.quant.q4_k)
    assert_equal(net(ids), dense)
    net.pack(pl.quant.q8_0)
    assert isinstance(net.head.weight, pl.nn.PackedWeight)
    assert net.head.weight is net.embed.weight
    assert [name for name, _ in net.named_parameters()] == [*BLOCK[1:], "gains.last.0"]
    assert_close(net(ids), dense, 0, 0.2)
    other = Net(device).eval().pack(pl.quant.q4_0)
    call = pl.compile(other)
    call(ids)
    other.load_state_dict(net.state_dict())
    assert_close(call(ids), net(ids), 1e-4, 1e-4)


def test_a_checkpoints_packed_weight_is_saved_by_its_parts(rng):
    layer, other = pl.nn.Linear(32, 4), pl.nn.Linear(32, 4)
    codes = pl.asarray(rng.integers(16, size=(4, 32)), dtype=pl.uint8)
    layer.weight = pl.quant.from_groups(codes, pl.full((4, 1), 0.3))
    other.load_state_dict(layer.state_dict())
    assert_equal(other.weight, layer.weight.astype(pl.float32))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_on_by_itself(clone):
    def step(net, optimizer):
        optimizer.zero_grad()
        loss_of(net, pl.arange(6)).backward()
        optimizer.step()

    net = Net()
    optimizer = pl.optim.AdamW(net)
    optimizer.lr = 0.01
    step(net, optimizer)
    twin, before = clone((net, optimizer)), snapshot(net)
    step(*twin)
    assert snapshot(net) == before
    step(net, optimizer)
    assert snapshot(net) == snapshot(twin[0])


def test_a_wrong_attribute_is_named():
    layer = pl.nn.Linear(2, 2)
    layer.weight = np.eye(2)
    with pytest.raises(TypeError, match="Linear: weight cannot be a ndarray"):
        layer(pl.ones(2))


@pytest.mark.parametrize("wrap", [lambda f: f, pl.compile], ids=["eager", "compiled"])
def test_grad_varies_the_parameters_and_updates_the_statistics(wrap, device, tensor):
    net, ids = Net(device), tensor(np.arange(6))
    twin, slope = copy.deepcopy(net), wrap(pl.grad(loss_of))
    for _ in range(2):
        gradients = slope(net, ids)
        pl.optim.SGD(twin).zero_grad()
        loss_of(twin, ids).backward()
    assert isinstance(gradients, Net)
    for actual, parameter in zip(gradients.parameters(), twin.parameters(), strict=True):
        assert_close(actual, parameter.grad, 1e-4, 1e-5)
    assert all(x.grad is None for x in net.parameters())
    for name in STATISTICS:
        assert_close(net.state_dict()[name], twin.state_dict()[name], 1e-5, 1e-6)


def test_a_layer_is_its_own_tangent():
    layer, x = pl.nn.Linear(3, 2), pl.ones(3)
    y, tangent = pl.jvp(lambda layer: layer(x), [layer], [layer])
    assert_close(tangent, y)


def test_a_cast_within_grad_passes_gradients_on():
    layer = pl.nn.Linear(3, 2)
    slope = pl.grad(lambda layer: layer.astype(pl.bfloat16).bias.sum().astype(pl.float32))(layer)
    assert_equal(slope.bias, [1, 1])
    assert layer.bias.dtype == pl.float32


class Scaled(pl.nn.Linear):
    factor = 2

    def forward(self, x):
        return super().forward(x) * self.factor


CHANGES = {
    "eval": lambda m: m.eval(),
    "flag": lambda m: setattr(m[1], "training", False),
    "setting": lambda m: setattr(m[1], "p", 0.0),
    "rebound": lambda m: setattr(m[2], "bias", pl.ones(3)),
    "dropped": lambda m: setattr(m[2], "bias", None),
    "own attribute": lambda m: setattr(m[2], "factor", 5),
    "replaced": lambda m: m.__setitem__(2, pl.nn.Linear(3, 3)),
    "function": lambda m: m.__setitem__(3, pl.exp),
    "appended": lambda m: m.append(pl.exp),
    "loaded": lambda m: m[2].load_state_dict(Scaled(3, 3).state_dict()),
    "cast": lambda m: m.astype(pl.bfloat16),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("form", ["captured", "argument", "itself", "fused into grad"])
def test_compiled_functions_follow_every_change(form, change):
    pl.random.seed(0)
    model = pl.nn.Sequential(pl.nn.BatchNorm(3), pl.nn.Dropout(1.0), Scaled(3, 3), pl.sin)
    x = pl.random.normal(shape=(4, 3))
    f, arguments = {
        "captured": (lambda x: model(x), [x]),
        "argument": (lambda m, x: m(x), [model, x]),
        "itself": (model, [x]),
        "fused into grad": (lambda x: pl.vjp(model, x)[0], [x]),
    }[form]
    compiled = pl.compile(f)
    for _ in range(3):
        before = compiled(*arguments)
    assert "again" not in compiled.explain()
    CHANGES[change](model)
    assert_close(compiled(*arguments), model(x), 1e-5, 1e-6)
    assert not np.allclose(host(model(x)), host(before), 1e-5, 0)


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_mode_that_a_compiled_function_sets_is_set_at_each_call(is_argument):
    model, x = pl.nn.Sequential(pl.nn.Dropout(1.0)), pl.ones(2)
    compiled = pl.compile(lambda x, given=None: (given or model).eval()(x))
    for _ in range(3):
        model.train()
        assert_equal(compiled(x, model) if is_argument else compiled(x), x)
        assert not model[0].training


def test_layers_of_one_structure_share_a_trace():
    traces = []

    @pl.compile
    def call(layer, x):
        traces.append(1)
        return layer(x)

    for layer in [pl.nn.Conv1d(1, 2, 2) for _ in range(3)]:
        assert_close(call(layer, pl.ones((1, 4))), layer(pl.ones((1, 4))), 1e-5, 1e-6)
    assert len(traces) == 1


def test_a_checkpointed_layer_runs_again_in_its_first_mode():
    model, x = pl.nn.Sequential(pl.nn.Linear(2, 2), pl.nn.Dropout(1.0)), pl.ones(2)
    y = pl.checkpoint(model)(x)
    model.eval()
    y.sum().backward()
    assert_equal(model[0].bias.grad, [0, 0])


@pytest.mark.parametrize("wrap", [lambda f: f, pl.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("momentum", [0.1, None])
def test_checkpointed_statistics_are_updated_once(wrap, momentum, device, tensor, rng):
    plain, other = (pl.nn.BatchNorm(3, momentum=momentum, device=device) for _ in range(2))
    step = wrap(lambda x: (pl.checkpoint(other)(x) ** 3).sum().backward())
    for x in map(tensor, rng.normal(size=(3, 5, 3)).astype(np.float32)):
        step(x)
        (plain(x) ** 3).sum().backward()
    assert_close(other.weight.grad, plain.weight.grad, 1e-4, 1e-4)
    for name, x in plain.state_dict().items():
        assert_close(other.state_dict()[name], x, 1e-5, 1e-6)


def test_per_example_gradients_of_a_layer(device, tensor, rng):
    layer, xs = pl.nn.LSTM(2, 3, device=device), tensor(rng.normal(size=(2, 3, 2)), pl.float32)
    slope = pl.grad(lambda layer, x: (layer(x)[0] ** 2).sum())
    batched = pl.vmap(slope, in_axes=(None, 0))(layer, xs)
    for actual, exact in zip(batched.parameters(), slope(layer, xs[1]).parameters(), strict=True):
        assert_close(actual[1], exact, 1e-4, 1e-6)
