"""The optimizers of C++, with groups of parameters as dicts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from plait._core import DType, Tensor, bfloat16, optim
from plait._docstrings import documented
from plait._module import Module

type _Parameters = (
    Module
    | Mapping[str, Tensor]
    | Iterable[Tensor]
    | Iterable[tuple[str, Tensor]]
    | Iterable[Mapping[str, Any]]
)


def _listed(params: Any) -> Any:
    if isinstance(params, Module):
        return params.named_parameters()
    # C++ refuses a lone tensor, whose rows would otherwise pass for parameters.
    return (
        params
        if isinstance(params, Tensor)
        else list(params.items() if isinstance(params, Mapping) else params)
    )


class _Group(Mapping[str, Any]):
    """A group's "params", "param_names" and options. Only "lr" can be set."""

    def __init__(self, flat: optim.Optimizer, number: int, entries: dict[str, Any]) -> None:
        self._flat, self._number, self.given = flat, number, entries

    def __getitem__(self, key: str) -> Any:
        return self._flat.lr(self._number) if key == "lr" else self.given[key]

    def __setitem__(self, key: str, value: float) -> None:
        if key != "lr":
            raise ValueError(f'param_groups: "{key}" is fixed once the group is added')
        self._flat.set_group_lr(self._number, value)

    def __iter__(self) -> Iterator[str]:
        return iter(self.given)

    def __len__(self) -> int:
        return len(self.given)

    def __repr__(self) -> str:
        options = (f"{key}={value!r}" for key, value in self.items() if not key.startswith("param"))
        return ", ".join([f"{len(self['params'])} parameters", *options])


@documented(optim)
class Optimizer:
    _kind: Any
    _flat: Any

    def __init__(self, params: _Parameters, **defaults: Any) -> None:
        """`params` is a layer, tensors with or without names, or a dict for each group."""
        self._defaults = defaults
        self.param_groups: tuple[_Group, ...] = ()
        given = _listed(params)
        are_groups = isinstance(given, list) and given and isinstance(given[0], Mapping)
        for group in given if are_groups else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, group: Mapping[str, Any]) -> None:
        """Adds the "params" of a dict, whose other entries take the place of the options."""
        function = self._kind.__name__
        if not isinstance(group, Mapping) or "params" not in group:
            raise TypeError(f'{function}: each group is a dict with "params"')
        if unknown := group.keys() - self._defaults.keys() - {"params"}:
            raise TypeError(f"{function}: there is no option {', '.join(sorted(unknown))}")
        options = {key: group.get(key, value) for key, value in self._defaults.items()}
        tensors, names = _listed(group["params"]), []
        if isinstance(tensors, list) and all(isinstance(x, tuple) for x in tensors):
            names, tensors = [str(name) for name, _ in tensors], [x for _, x in tensors]
        params = optim.Parameters(tensors, names, function)
        if not self.param_groups:
            self._flat = self._kind(params, **options)
        elif hasattr(self._flat, "add_param_group"):
            self._flat.add_param_group(params, **options)
        else:
            raise ValueError(f"{function}: there can be only one group")
        entries = {"params": tuple(tensors), "param_names": tuple(names), **options}
        self.param_groups += (_Group(self._flat, len(self.param_groups), entries),)

    @property
    def lr(self) -> float:
        """The first group's rate. Setting it keeps the others in their given proportions."""
        return float(self._flat.lr(0))

    @lr.setter
    def lr(self, lr: float) -> None:
        self._flat.set_lr(lr)

    def step(self, *, skip_nonfinite: bool = False) -> Tensor | None:
        skipped: Tensor | None = self._flat.step(skip_nonfinite)
        return skipped

    def zero_grad(self) -> None:
        self._flat.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        return dict(self._flat.state_dict())

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._flat.load_state_dict(state)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'; '.join(map(repr, self.param_groups))})"

    def __getstate__(self) -> tuple[Any, ...]:
        # These are the objects that were given, so a model pickled beside it still shares them.
        others = {key: x for key, x in vars(self).items() if key not in ("_flat", "param_groups")}
        return others, [(x.given, x["lr"]) for x in self.param_groups], self.state_dict()

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        others, groups, state = saved
        vars(self).update(others, param_groups=())
        for given, lr in groups:
            group = dict(given)
            if names := group.pop("param_names"):
                group["params"] = list(zip(names, group["params"], strict=True))
            self.add_param_group(group)
            self.param_groups[-1]["lr"] = lr
        self.load_state_dict(state)


@documented(optim)
class SGD(Optimizer):
    _kind = optim.SGD

    def __init__(
        self,
        params: _Parameters,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
        )


@documented(optim)
class Adam(Optimizer):
    _kind = optim.Adam

    def __init__(
        self,
        params: _Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
        )


@documented(optim)
class AdamW(Optimizer):
    _kind = optim.AdamW

    def __init__(
        self,
        params: _Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)


@documented(optim)
class Muon(Optimizer):
    _kind = optim.Muon

    def __init__(
        self,
        params: _Parameters,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        ns_dtype: DType = bfloat16,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            weight_decay=weight_decay,
            momentum=momentum,
            nesterov=nesterov,
            ns_coefficients=ns_coefficients,
            eps=eps,
            ns_steps=ns_steps,
            adjust_lr_fn=adjust_lr_fn or "original",
            ns_dtype=ns_dtype,
        )


@documented(optim)
class LBFGS(Optimizer):
    _kind = optim.LBFGS

    def __init__(
        self,
        params: _Parameters,
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            max_iter=max_iter,
            max_eval=max_eval,
            tolerance_grad=tolerance_grad,
            tolerance_change=tolerance_change,
            history_size=history_size,
            line_search_fn=line_search_fn,
        )

    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        def checked() -> Tensor:
            if isinstance(loss := closure(), Tensor):
                return loss
            raise TypeError(f"LBFGS: the closure returned a {type(loss).__name__}, not a tensor")

        first_loss: Tensor = self._flat.iterate(checked)
        return first_loss
