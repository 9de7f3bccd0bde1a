"""Prints docs/support.md, from the operation records."""

import sys
from collections import defaultdict

import plait as pl
from records import READ_VALUES, RECORDS
from support import ALL, INEXACT

INTRODUCTION = """# What each function is tested with

`./dev docs` writes this page from the records that drive the tests. Each function runs on the CPU,
on CUDA and on WebGPU, which [lacks `float64` and `complex128`](webgpu.md#what-differs). A function
may take more dtypes than it is tested with. Gradients are tested in both modes and to the second
order. A function that reads values cannot be compiled. Random numbers, optimizers, iterative
solvers, collectives and files have tests and pages of their own.
"""
FAMILIES = {
    "integers": {dtype for dtype in ALL if pl.isdtype(dtype, "integral")},
    "floats": {dtype for dtype in ALL if pl.isdtype(dtype, "real floating")},
    "complex": {pl.complex64, pl.complex128},
}


def described(dtypes):
    if dtypes == set(ALL):
        return "all"
    whole = [name for name, family in FAMILIES.items() if family <= dtypes]
    rest = dtypes.difference(*(FAMILIES[name] for name in whole))
    return ", ".join(whole + [f"`{dtype}`" for dtype in ALL if dtype in rest])


def wide_dtypes(record):
    return [dtype for dtype in (pl.float64, pl.complex128) if dtype in record.dtypes]


def has_gradient(record):
    dtypes = wide_dtypes(record)
    if not record.differentiable or record.creates or not dtypes:
        return False
    results = record.result(dtypes[0])
    return (results[0] if isinstance(results, list) else results) in INEXACT


def page():
    functions = defaultdict(list)
    for record in RECORDS:
        functions[record.name.split()[0]].append(record)
    areas = defaultdict(lambda: defaultdict(list))
    for path, records in sorted(functions.items()):
        area, _, name = path.rpartition(".")
        row = (
            described({dtype for record in records for dtype in record.dtypes}),
            "yes" if any(map(has_gradient, records)) else "",
            "" if all({path, record.name} & READ_VALUES for record in records) else "yes",
        )
        areas[area][row].append(name)
    lines = [INTRODUCTION]
    for area, rows in sorted(areas.items()):
        lines += [f"## `{'.'.join(filter(None, ['pl', area]))}`\n"]
        lines += ["| functions | dtypes | gradients | compiled |", "|---|---|---|---|"]
        lines += [f"| `{' '.join(names)}` | {' | '.join(row)} |" for row, names in rows.items()]
        lines += [""]
    return "\n".join(lines)


if __name__ == "__main__":
    sys.stdout.write(page())
