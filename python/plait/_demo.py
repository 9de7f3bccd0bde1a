"""A small byte-level transformer, for `python -m plait demo`."""

import time

import plait as pl

CONTEXT, WIDTH, HEADS, LAYERS, BATCH = 64, 96, 3, 2, 16


class Block(pl.nn.Module):
    def __init__(self) -> None:
        self.attention = pl.nn.MultiheadAttention(WIDTH, HEADS, bias=False, batch_first=True)
        self.widen = pl.nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.narrow = pl.nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x: pl.Tensor) -> pl.Tensor:
        normed = pl.nn.rms_norm(x)
        x = x + self.attention(normed, normed, normed, is_causal=True)[0]
        y: pl.Tensor = self.narrow(self.widen(pl.nn.rms_norm(x), "gelu_tanh"), residual=x)
        return y


class Transformer(pl.nn.Module):
    def __init__(self) -> None:
        self.tokens, self.positions = pl.nn.Embedding(256, WIDTH), pl.nn.Embedding(CONTEXT, WIDTH)
        self.blocks = pl.nn.Sequential(*(Block() for _ in range(LAYERS)), pl.nn.rms_norm)
        for weight in self.parameters():
            pl.nn.init.normal(weight, std=0.02)

    def forward(self, ids: pl.Tensor) -> pl.Tensor:
        x = self.tokens(ids) + self.positions.weight[: ids.shape[1]]
        return pl.nn.linear(self.blocks(x), self.tokens.weight)


def train(model: Transformer, text: pl.Tensor, steps: int) -> None:
    optimizer = pl.optim.AdamW(model, betas=(0.9, 0.99))
    schedules = pl.optim.schedules
    schedule = schedules.warmup(schedules.cosine(6e-3, steps, end=6e-4), steps // 20)

    @pl.compile
    def take_step() -> pl.Tensor:
        starts = pl.random.integers(text.size - CONTEXT, shape=(BATCH, 1), device=text.device)
        windows = text[starts + pl.arange(CONTEXT + 1, device=text.device)]
        optimizer.zero_grad()
        loss = pl.nn.cross_entropy(model(windows[:, :-1]), windows[:, 1:])
        loss.backward()
        pl.optim.clip_grad_norm(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    start = time.perf_counter()
    for step in range(1, steps + 1):
        optimizer.lr = schedule(step - 1)
        loss = take_step()
        if step == 1 or step % max(steps // 10, 1) == 0:
            report = f"step {step:5}/{steps}   loss {float(loss):.3f}"
            rate = step * BATCH * CONTEXT / (time.perf_counter() - start)
            print(f"{report}   {rate:8.0f} tokens/s", flush=True)


def sample(model: Transformer, device: pl.Device, length: int) -> str:
    drawn = [ord("\n")]
    with pl.no_grad():
        for _ in range(length):
            logits = model(pl.asarray([drawn[-CONTEXT:]], device=device))
            drawn.append(int(pl.random.categorical(logits[0, -1] / 0.7)))
    # Control characters could upset the terminal.
    return "".join(chr(byte) if byte == 10 or 32 <= byte < 127 else "?" for byte in drawn)


def run(text: bytes, device: pl.Device, steps: int) -> None:
    if len(text) <= CONTEXT:
        raise ValueError(f"the text has {len(text)} bytes; training needs more than {CONTEXT}")
    if steps < 1:
        raise ValueError(f"--steps is {steps}, not 1 or more")
    pl.random.seed(0)
    model = Transformer().to_device(device)
    count = sum(weight.size for weight in model.parameters())
    info = pl.device_info(device)
    where = f"{device}: {info.name} ({info.capability})"
    print(f"Training {count} parameters on {len(text)} bytes, on {where}\n")
    train(model, pl.asarray(list(text), dtype=pl.uint8, device=device), steps)
    print(f"\nA sample:\n{sample(model, device, 300)}")
