"""The calls that are timed: those of the element-wise records, and those of calls.txt."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

RECORDS: list[Any] = import_module("records").RECORDS
USUAL_DTYPES = ["float32", "float64", "bfloat16", "complex64", "int32", "uint8", "bool"]
# Where a peer names an element-wise function differently, lacks it, or would only return a view.
IN_TORCH = {
    "equal": "torch.eq(x0, x1)",
    "bitwise_invert": "~x0",
    "mul_add": "torch.addcmul(x2, x0, x1)",
    "add_mul": "(x0 + x1) * x2",
    "conj": "x0.conj().clone()",
    "positive": "x0.clone()",
    "real": "x0.real.clone()",
    "nn.log_sigmoid": "F.logsigmoid(x0)",
    "nn.gelu tanh": "F.gelu(x0, approximate='tanh')",
    **{f"special.{f}": f"torch.special.bessel_{f}(x0)" for f in ("j0", "j1", "y0", "y1")},
    **{f"special.{f}": f"torch.special.modified_bessel_{f}(x0)" for f in ("k0", "k1")},
}
IN_NUMPY = {"real": "x0.real.copy()"}
IN_PLAIT = {"nn.gelu tanh": "pl.nn.gelu(x0, approximate=True)"}


@dataclass(frozen=True)
class Call:
    """Expressions that compute the same, by library."""

    expressions: dict[str, str]
    dtype: str
    # The public functions that it times.
    functions: tuple[str, ...]
    has_unique_result: bool = True
    # The bounds of operands that are its own.
    domains: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def is_differentiable(self) -> bool:
        own = [r for r in RECORDS if r.name.split()[0] == self.functions[0]]
        return self.has_unique_result and any(record.differentiable for record in own)


def is_elementwise(record: Any) -> bool:
    """Whether it is so in all its arguments, which are then random tensors."""
    drawn = all(hasattr(x, "low") for x in record.cases[0].arguments[0])
    return drawn and (record.elementwise or record.name.startswith("special."))


def elementwise_calls(record: Any) -> Iterator[Call]:
    function = record.name.split()[0]
    domains = {f"x{i}": (x.low, x.high) for i, x in enumerate(record.cases[0].arguments[0])}
    own = IN_PLAIT.get(record.name, f"pl.{function}({', '.join(domains)})")
    peers = {"torch": IN_TORCH.get(record.name, own), "numpy": IN_NUMPY.get(record.name, own)}
    expressions = {"plait": own} | peers
    for dtype in record.dtypes:
        # A function of reals also takes integers, but seldom gets them.
        is_usual = "float" in dtype.name or "float" not in record.result(dtype).name
        if dtype.name in USUAL_DTYPES and is_usual:
            yield Call(expressions, dtype.name, (function,), domains=domains)


def parse(line: str) -> Call:
    """A line of calls.txt, without its dtype."""
    own, *peers = (part.strip() for part in line.removeprefix("~").split("|"))
    label, own = re.fullmatch(r"(?:([\w.]+): )?(.*)", own).groups()  # type: ignore[union-attr]
    expressions = {"plait": own} | {
        library: peer or own
        for library, peer in zip(("torch", "numpy"), [*peers, "", ""], strict=False)
        if peer != "-"
    }
    functions = (label,) if label else tuple(re.findall(r"\bpl\.([\w.]+)\(", own))
    return Call(expressions, "", functions, has_unique_result=not line.startswith("~"))


def listed_calls() -> Iterator[Call]:
    dtypes: list[str] = []
    for line in Path(__file__).with_name("calls.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            dtypes = line.strip("[]").split()
        elif line and not line.startswith("#"):
            yield from (replace(parse(line), dtype=dtype) for dtype in dtypes)


def all_calls() -> list[Call]:
    own = [call for record in filter(is_elementwise, RECORDS) for call in elementwise_calls(record)]
    return [*own, *listed_calls()]


def untimed_functions() -> set[str]:
    """Those that have a record and no call."""
    timed = {function for call in all_calls() for function in call.functions}
    return {record.name.split()[0] for record in RECORDS} - timed
