"""A small byte-level transformer, for `python -m plait demo`."""

import math
import time

import plait as pl

CONTEXT, WIDTH, HEADS, LAYERS, BATCH = 64, 96, 3, 2, 16


class Transformer:
    def __init__(self, device: pl.Device) -> None:
        self.weights: list[pl.Tensor] = []
        self.device = device
        self.tokens, self.positions = self.weight(256, WIDTH), self.weight(CONTEXT, WIDTH)
        shapes = [(3 * WIDTH, WIDTH), (WIDTH, WIDTH), (4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH)]
        self.blocks = [[self.weight(*shape) for shape in shapes] for _ in range(LAYERS)]

    def weight(self, *shape: int) -> pl.Tensor:
        weight = pl.random.normal(0, 0.02, shape=shape, device=self.device)
        weight.requires_grad = True
        self.weights.append(weight)
        return weight

    def logits(self, ids: pl.Tensor) -> pl.Tensor:
        batch, length = ids.shape
        x = pl.nn.embedding(ids, self.tokens) + self.positions[:length]
        for to_heads, from_heads, widen, narrow in self.blocks:
            qkv = pl.nn.linear(pl.nn.rms_norm(x), to_heads).reshape((batch, length, 3, HEADS, -1))
            q, k, v = pl.unstack(pl.permute_dims(qkv, (2, 0, 3, 1, 4)))
            mixed = pl.nn.attention(q, k, v, causal=True).transpose(1, 2).reshape(x.shape)
            x = pl.nn.linear(mixed, from_heads, residual=x)
            wide = pl.nn.linear(pl.nn.rms_norm(x), widen, activation="gelu_tanh")
            x = pl.nn.linear(wide, narrow, residual=x)
        return pl.nn.linear(pl.nn.rms_norm(x), self.tokens)


def train(model: Transformer, text: pl.Tensor, steps: int) -> None:
    optimizer = pl.optim.AdamW(model.weights, betas=(0.9, 0.99))

    @pl.compile
    def take_step() -> pl.Tensor:
        starts = pl.random.integers(text.size - CONTEXT, shape=(BATCH, 1), device=model.device)
        windows = text[starts + pl.arange(CONTEXT + 1, device=model.device)]
        optimizer.zero_grad()
        loss = pl.nn.cross_entropy(model.logits(windows[:, :-1]), windows[:, 1:])
        loss.backward()
        pl.optim.clip_grad_norm(model.weights, 1.0)
        optimizer.step()
        return loss.detach()

    start = time.perf_counter()
    for step in range(1, steps + 1):
        # A short warm-up, then a cosine down to a tenth.
        progress = step / steps
        optimizer.lr = 6e-3 * min(1, 20 * progress) * (0.55 + 0.45 * math.cos(math.pi * progress))
        loss = take_step()
        if step == 1 or step % max(steps // 10, 1) == 0:
            report = f"step {step:5}/{steps}   loss {float(loss):.3f}"
            rate = step * BATCH * CONTEXT / (time.perf_counter() - start)
            print(f"{report}   {rate:8.0f} tokens/s", flush=True)


def sample(model: Transformer, length: int) -> str:
    drawn = [ord("\n")]
    with pl.no_grad():
        for _ in range(length):
            logits = model.logits(pl.asarray([drawn[-CONTEXT:]], device=model.device))
            drawn.append(int(pl.random.categorical(logits[0, -1] / 0.7)))
    # Control characters could upset the terminal.
    return "".join(chr(byte) if byte == 10 or 32 <= byte < 127 else "?" for byte in drawn)


def run(text: bytes, device: pl.Device, steps: int) -> None:
    if len(text) <= CONTEXT:
        raise ValueError(f"the text has {len(text)} bytes; training needs more than {CONTEXT}")
    if steps < 1:
        raise ValueError(f"--steps is {steps}, not 1 or more")
    pl.random.seed(0)
    model = Transformer(device)
    count = sum(weight.size for weight in model.weights)
    info = pl.device_info(device)
    where = f"{device}: {info.name} ({info.capability})"
    print(f"Training {count} parameters on {len(text)} bytes, on {where}\n")
    train(model, pl.asarray(list(text), dtype=pl.uint8, device=device), steps)
    print(f"\nA sample:\n{sample(model, 300)}")
