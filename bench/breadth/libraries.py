"""What an expression's names mean in each library, and how its arrays are made and read."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np
import scipy
import torch

import plait as pl


class Library(Protocol):
    def names(self, dtype: str) -> dict[str, Any]:
        """The modules, `dtype` and `device`."""

    def array(self, values: Any, dtype: str) -> Any: ...

    def wait(self) -> None: ...


class Plait:
    def __init__(self, device: str) -> None:
        self.device = device

    def names(self, dtype: str) -> dict[str, Any]:
        return {"pl": pl, "dtype": getattr(pl, dtype), "device": self.device}

    def array(self, values: Any, dtype: str) -> Any:
        if scipy.sparse.issparse(values):
            return pl.sparse.from_scipy(values).to_device(self.device)
        return pl.asarray(values).astype(getattr(pl, dtype)).to_device(self.device)

    def wait(self) -> None:
        pl.synchronize(self.device)

    @staticmethod
    def gradient(f: Callable[..., Any], inputs: Sequence[Any], dy: Any) -> Any:
        return pl.vjp(f, *inputs)[1](dy)


class PyTorch:
    def __init__(self, device: str) -> None:
        self.device = "cpu" if device == "cpu" else "cuda"
        # Otherwise its `float32` convolutions round their operands to 11 bits, and Plait's do not.
        torch.backends.cudnn.allow_tf32 = False
        self.as_plait = SimpleNamespace(**vars(torch) | {"nn": torch.nn.functional})

    def names(self, dtype: str) -> dict[str, Any]:
        modules = {"pl": self.as_plait, "torch": torch, "F": torch.nn.functional}
        return modules | {"dtype": getattr(torch, dtype), "device": self.device}

    def array(self, values: Any, dtype: str) -> Any:
        return torch.tensor(values, device=self.device).to(getattr(torch, dtype))

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    @staticmethod
    def gradient(f: Callable[..., Any], inputs: Sequence[Any], dy: Any) -> Any:
        leaves = [x.detach().requires_grad_() for x in inputs]
        gradients = torch.autograd.grad(f(*leaves), leaves, dy)
        # As in Plait, each is a tensor of its own, and no view of dy.
        return [g.clone() if g.data_ptr() == dy.data_ptr() else g for g in gradients]


class NumPy:
    def __init__(self) -> None:
        areas = {"special": scipy.special, "fft": scipy.fft, "spatial": scipy.spatial.distance}
        areas |= {"polynomial": np.polynomial.polynomial, "linalg": np.linalg}
        self.as_plait = SimpleNamespace(**vars(np) | areas)

    def names(self, dtype: str) -> dict[str, Any]:
        modules = {"pl": self.as_plait, "np": np, "scipy": scipy}
        return modules | {"dtype": np.dtype(dtype), "device": "cpu", "rng": np.random.default_rng()}

    def array(self, values: Any, dtype: str) -> Any:
        return values.astype(dtype)

    def wait(self) -> None:
        pass


def first_of(result: Any) -> Any:
    return first_of(result[0]) if isinstance(result, tuple | list) else result


def on_host(result: Any) -> Any:
    """A call's first result as a NumPy array in double precision. A sparse one gives its sums."""
    x = first_of(result)
    if isinstance(x, pl.sparse.SparseMatrix) or scipy.sparse.issparse(x):
        x = x.sum(0)
    if isinstance(x, torch.Tensor):
        x = x.detach().cpu().resolve_conj()
        x = x.float() if x.dtype == torch.bfloat16 else x
    elif isinstance(x, pl.Tensor):
        x = x.detach().to_device("cpu")
        x = x.astype(pl.float32) if x.dtype == pl.bfloat16 else x
    values = np.asarray(x)
    return values if values.dtype == object else values.astype(np.result_type(values, np.float64))
