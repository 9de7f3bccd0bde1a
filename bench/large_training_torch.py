"""The networks of large_training.py in PyTorch, each in its fastest usual form."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from decoding import Shape

type Training = tuple[Callable[[], Tensor], torch.optim.Optimizer]


def convolution(channels: int, width: int, taps: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(channels, width, taps, stride, taps // 2, bias=False), nn.BatchNorm2d(width)
    )


class Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            convolution(channels, width, 1),
            nn.ReLU(inplace=True),
            convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            convolution(width, 4 * width, 1),
        )
        is_wider = channels != 4 * width
        self.skip = convolution(channels, 4 * width, 1, stride) if is_wider else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.body(x).add_(self.skip(x))
        return total.relu_()


def resnet(blocks: list[tuple[int, int, int]]) -> Training:
    """Eager, and channels last."""
    torch.backends.cudnn.benchmark = True
    model = nn.Sequential(
        convolution(3, 64, 7, 2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        *(Bottleneck(*block) for block in blocks),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(2048, 1000),
    ).to(memory_format=torch.channels_last)
    images = torch.randn(128, 224, 224, 3, dtype=torch.bfloat16).permute(0, 3, 1, 2)
    labels = torch.randint(1000, [128])
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)
    return lambda: functional.cross_entropy(model(images), labels), optimizer


def llama(s: Shape) -> Training:
    """Each layer, and the head with its loss, is under `torch.compile`."""
    heads = [s.heads, s.kv_heads, s.kv_heads]
    tokens = torch.randint(s.vocabulary, [4, 2049])
    angles = torch.outer(torch.arange(2048), 1e4 ** -torch.arange(0, 1, 2 / s.head_size))
    cos, sin = angles.cos(), angles.sin()

    def norm(x: Tensor, gains: Tensor) -> Tensor:
        return functional.rms_norm(x.float(), [s.width], gains).to(x.dtype)

    def rope(x: Tensor) -> Tensor:
        a, b = x.chunk(2, dim=-1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1).to(x.dtype)

    def layer(x: Tensor, weights: list[Tensor]) -> Tensor:
        first_norm, second_norm, qkv, out, gate, up, down = weights
        mixed = functional.linear(norm(x, first_norm), qkv).unflatten(2, (-1, s.head_size))
        q, k, v = mixed.transpose(1, 2).split(heads, dim=1)
        mixed = functional.scaled_dot_product_attention(
            rope(q), rope(k), v, is_causal=True, enable_gqa=True
        )
        x = x + functional.linear(mixed.transpose(1, 2).flatten(2), out)
        h = norm(x, second_norm)
        gated = functional.silu(functional.linear(h, gate)) * functional.linear(h, up)
        return x + functional.linear(gated, down)

    def head(x: Tensor) -> Tensor:
        logits = functional.linear(norm(x, last_norm), table)
        return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    def weight(*shape: int) -> Tensor:
        return nn.Parameter(0.02 * torch.randn(shape) if len(shape) > 1 else torch.ones(shape))

    shapes = [[s.width], [s.width], [sum(heads) * s.head_size, s.width]]
    shapes += [[s.width, s.heads * s.head_size], *2 * [[s.hidden, s.width]], [s.width, s.hidden]]
    table, last_norm = weight(s.vocabulary, s.width), weight(s.width)
    layers = [[weight(*shape) for shape in shapes] for _ in range(s.layers)]

    compiled_layer, compiled_head = torch.compile(layer), torch.compile(head)

    def loss() -> Tensor:
        x = functional.embedding(tokens[:, :-1], table).bfloat16()
        for weights in layers:
            x = compiled_layer(x, weights)
        return compiled_head(x)

    parameters = [table, last_norm, *(x for weights in layers for x in weights)]
    return loss, torch.optim.AdamW(parameters, 1e-4, fused=True)


def stepper(make: Callable[[], Training], device: str) -> Callable[[], Tensor]:
    with torch.device(device):
        forward, optimizer = make()

    def step() -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(torch.device(device).type, torch.bfloat16):
            loss = forward()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step
