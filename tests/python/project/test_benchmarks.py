"""The benchmarks keep up with the library."""

import importlib
from pathlib import Path

BENCH = Path(__file__).parents[3] / "bench"


def test_every_function_with_a_record_is_timed(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    assert importlib.import_module("breadth.calls").untimed_functions() == set()
