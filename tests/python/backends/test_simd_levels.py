"""The CPU's kernels again, with each slower instruction set that the processor has."""

import platform
from pathlib import Path

import pytest

import plait as pl
from support import processes

pytestmark = pytest.mark.whole_build

X86_LEVELS = ["SSE2", "SSE4", "AVX2", "AVX3"]
ROOT = Path(__file__).parents[3]
KERNEL_TESTS = "@tests/python/kernel_tests.txt"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has several levels")
@pytest.mark.parametrize("level", X86_LEVELS[:-1])
def test_kernels_at(level):
    if X86_LEVELS.index(level) >= X86_LEVELS.index(pl.device_info().capability):
        pytest.skip(f"{level} is the level of the other tests, or the processor lacks it")

    def run(*arguments):
        return processes.python(*arguments, cwd=ROOT, PLAIT_SIMD=level, PLAIT_TEST_DEVICES="cpu")

    assert run("-c", "import plait; print(plait.device_info().capability)").stdout == f"{level}\n"
    result = run("-m", "pytest", "-p", "no:cacheprovider", "--tb=short", KERNEL_TESTS)
    assert result.returncode == 0, result.stdout[-4000:]


@pytest.mark.parametrize(
    "setting",
    [
        "AVX2+DOT",
        "AVX3",
        "AVX3+DOT",
        "AVX3+EMULATED_AMX",
        "NEON_WITHOUT_AES",
        "NEON_WITHOUT_AES+DOT",
    ],
)
def test_products_with(setting):
    def run(*arguments):
        return processes.python(*arguments, cwd=ROOT, PLAIT_SIMD=setting, PLAIT_TEST_DEVICES="cpu")

    if "this processor" in run("-c", "import plait; plait.ones(1)").stderr:
        pytest.skip(f"the processor lacks {setting}")
    files = [f"tests/python/backends/test_cpu_{name}.py" for name in ("products", "packed")]
    result = run("-m", "pytest", "-p", "no:cacheprovider", "--tb=short", *files)
    assert result.returncode == 0, result.stdout[-4000:]
