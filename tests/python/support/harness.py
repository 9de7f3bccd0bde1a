"""Operation records: one description of each public function, from which all its checks follow."""

import copy
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import plait as pl
from support import ALL, COMPLEX, INEXACT, UNSIGNED, has_dtype, held_on, numpy_dtype, widened


class T:
    """A random tensor of the dtype under test, between `low` and `high`."""

    def __init__(self, *shape, low=-3.0, high=3.0):
        self.shape, self.low, self.high = shape, low, high

    def draw(self, dtype, rng):
        values = rng.uniform(self.low, self.high, self.shape)
        if dtype in COMPLEX:
            values = values + 1j * rng.uniform(self.low, self.high, self.shape)
        elif dtype == pl.bool:
            values = rng.random(self.shape) < 0.5
        elif dtype not in INEXACT:
            values = np.round(np.abs(values) if dtype in UNSIGNED else values)
        return np.asarray(values).astype(numpy_dtype(dtype))


class Case:
    """The arguments of one call. NumPy arrays among them become tensors as they are."""

    def __init__(self, *args, **kwargs):
        self.arguments = (list(args), kwargs)


def _map(function, tree, kind):
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, dict):
        return {key: _map(function, item, kind) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(_map(function, item, kind) for item in tree)
    return tree


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


# What dtype a function gives for the dtype under test.
def same(dtype):
    return dtype


def inexact(dtype):
    return dtype if dtype in INEXACT else pl.float32


def real(dtype):
    return pl.finfo(dtype).dtype if dtype in COMPLEX else dtype


def accumulated(dtype):
    return dtype if dtype in INEXACT else pl.uint64 if dtype in UNSIGNED else pl.int64


def always(result):
    return lambda _: result


@dataclass
class Record:
    # The function's path in `plait`, and after a space what tells its records apart.
    name: str
    # The same call on NumPy arrays, with every float as float64.
    reference: Callable
    cases: list[Case]
    dtypes: list = field(default_factory=lambda: ALL)
    # For the dtype under test, the dtype of every result or a list with one for each.
    result: Callable = same
    # Roundings allowed in the compute type.
    ulps: float = 0
    # How many terms may cancel in one result. Errors are then relative to the largest result.
    terms: int = 0
    # Or to this bound on one term, where all the results are smaller.
    largest_term: float = 1
    differentiable: bool = True
    elementwise: bool = False
    # Takes `dtype` and `device`, not tensors.
    creates: bool = False
    call: Callable | None = None

    @property
    def function(self):
        return self.call or operator.attrgetter(self.name.split()[0])(pl)


class Trial:
    """One case of a record as a function of its random inputs."""

    def __init__(self, record, case, dtype, device, rng):
        self.record, self.dtype, self.device = record, dtype, device
        self.arguments = _map(lambda x: held_on(device, x), case.arguments, np.ndarray)
        self.inputs = []
        _map(lambda spec: self.inputs.append(spec.draw(dtype, rng)), case.arguments, T)

    def is_possible(self):
        """Whether the device has every dtype that the call names."""
        named = [self.dtype, *self.result_dtypes(1)]
        _map(named.append, self.arguments, pl.DType)
        return all(has_dtype(self.device, dtype) for dtype in named)

    def on_cpu(self):
        twin = copy.copy(self)
        twin.device = "cpu"
        return twin

    def on_device(self, array):
        return pl.asarray(array, device=self.device, copy=True)

    def _fill(self, convert, inputs):
        remaining = iter(inputs)
        fixed = _map(convert, self.arguments, np.ndarray)
        return _map(lambda _: next(remaining), fixed, T)

    def actual(self, *tensors):
        args, kwargs = self._fill(self.on_device, tensors)
        if self.record.creates:
            kwargs = kwargs | {"dtype": self.dtype, "device": self.device}
        return as_list(self.record.function(*args, **kwargs))

    def expected(self, arrays):
        is_inexact = self.result_dtypes(1)[0] in INEXACT
        wide = [
            x * 1.0 if is_inexact and x.dtype.kind in "biu" else x for x in map(widened, arrays)
        ]
        args, kwargs = self._fill(widened, wide)
        with np.errstate(all="ignore"):
            return [np.asarray(x) for x in as_list(self.record.reference(*args, **kwargs))]

    def result_dtypes(self, count):
        dtypes = self.record.result(self.dtype)
        return dtypes if isinstance(dtypes, list) else [dtypes] * count

    def bound(self, exact):
        """The `ulps` and `scale` of `assert_rounded_from`."""
        ulps = self.record.ulps * (2 if self.dtype in COMPLEX else 1)
        if not self.record.terms:
            return ulps, None
        finite = np.abs(exact[np.isfinite(exact)] * 1.0)
        return ulps + math.sqrt(self.record.terms), max(
            finite.max(initial=0), self.record.largest_term
        )
