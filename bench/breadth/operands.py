"""The operands that calls name, as NumPy arrays whose sizes are drawn from a seed."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse


class Operands:
    """About `count` elements each, except those of work that grows faster than its size."""

    def __init__(self, count: int, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.n = n = self.near(count)
        self.rows = self.near(n**0.5)
        self.cols = n // self.rows
        self.side = min(self.near(n**0.4), self.cols)
        self.makers = self.arrays() | self.matrices() | self.images() | self.graphs()
        self.named = cache(lambda name: self.makers[name]())
        self.within = cache(lambda _name, low, high: self.rng.uniform(low, high, self.n))

    @property
    def sizes(self) -> dict[str, int]:
        return {"n": self.n, "rows": self.rows, "cols": self.cols, "side": self.side}

    def near(self, size: float) -> int:
        return round(size * self.rng.uniform(0.8, 1.25))

    def real(self, *shape: int, low: float = -3, high: float = 3) -> Callable[[], Any]:
        return lambda: self.rng.uniform(low, high, shape)

    def arrays(self) -> dict[str, Callable[[], Any]]:
        n, rows, cols, rng, real = self.n, self.rows, self.cols, self.rng, self.real
        edge = round(n ** (1 / 3))
        return {
            **dict.fromkeys(["v", "w"], real(n)),
            **dict.fromkeys(["m", "m2"], real(rows, cols)),
            **dict.fromkeys(["pos", "pos2"], real(rows, cols, low=0.05, high=0.95)),
            **dict.fromkeys(["xyz", "xyz2"], real(n // 3, 3)),
            "pairs": real(rows, cols // 2, 2),
            "tens": real(n // 10, 10),
            "row": real(cols),
            "col": real(rows, 1),
            "short": real(self.near(20)),
            "cube": real(edge - 1, edge, edge + 1),
            "pieces": lambda: list(rng.uniform(0, 3, (min(200, rows), n // min(200, rows)))),
            "window": lambda: np.hanning(65)[:64],
            "ordered": lambda: np.sort(rng.uniform(-3, 3, n // 16)),
            "mask": lambda: rng.random((rows, cols)) < 0.5,
            "ids": lambda: rng.integers(rows, size=rows),
            "labels": lambda: rng.integers(min(n, 1000), size=n),
            "along": lambda: rng.integers(cols, size=(rows, cols)),
            "shuffled": lambda: rng.permuted(np.tile(np.arange(cols), (rows, 1)), axis=1),
        }

    def matrices(self) -> dict[str, Callable[[], Any]]:
        side, real = self.side, self.real

        def near_identity(*shape: int) -> Callable[[], Any]:
            return lambda: 3 * np.eye(shape[-1]) + real(*shape)() / (3 * shape[-1] ** 0.5)

        def positive_definite() -> Any:
            factor = near_identity(side, side)()
            return factor @ factor.T / 9

        return {
            **dict.fromkeys(["sq", "sq2"], real(side, side)),
            **dict.fromkeys(["tiny", "tiny2"], near_identity(self.n // 36, 3, 3)),
            **dict.fromkeys(["points", "points2"], real(self.rows, 32)),
            "spd": positive_definite,
            "modest": near_identity(side // 3, side // 3),
            "rhs": real(side, 8),
            "tall": real(2 * side, side // 2),
            "bands": lambda: real(3, self.cols)() + np.array([[0], [9], [0]]),
            "weight": real(self.rows // 16 * 8 + 24, self.cols // 256 * 128 + 128),
        }

    def images(self) -> dict[str, Callable[[], Any]]:
        n, real, rng = self.n, self.real, self.rng
        batch, channels, size = (8, 64, 64) if n > 10**5 else (1, 4, 16)
        height = round((n / batch / channels) ** 0.5)
        depth = round((n / batch / channels * 4) ** (1 / 3))
        length = min(max(n // (batch * 8 * size) // 16, 1), 128) * 16
        page_count = batch * length // 16
        return {
            "image": real(batch, channels, height, height + 1),
            "sound": real(batch, channels, height**2),
            "volume": real(batch, max(channels // 4, 1), depth, depth, depth),
            "pixels": real(self.rows, self.cols // 3, 3),
            "grid": real(batch, height, height, 2, low=-1, high=1),
            "gains": real(channels),
            "k1": real(2 * channels, channels, 1, 1),
            "k3": real(channels, channels, 3, 3),
            "k7": real(channels, 3, 7, 7),
            "k333": real(channels // 2, max(channels // 4, 1), 3, 3, 3),
            **dict.fromkeys(["heads", "heads2"], real(batch, 8, length, size, low=-1, high=1)),
            "padding": lambda: np.arange(length) < rng.integers(9, length, (batch, 1, 1, 1)),
            "ends": lambda: np.array([0, length]),
            "pages": real(page_count, 16, 8, size),
            "table": lambda: rng.permutation(page_count).reshape(batch, -1),
            "lengths": lambda: np.full(batch, length),
        }

    def graphs(self) -> dict[str, Callable[[], Any]]:
        nodes = max(self.n // 32, self.rows)

        def graph() -> Any:
            places = self.rng.integers(nodes, size=(2, 5 * nodes), dtype=np.int32)
            return scipy.sparse.csr_array((self.real(5 * nodes)(), places), (nodes, nodes))

        return {"sparse": graph, "sparse2": graph, "nodes": self.real(nodes, 8)}
