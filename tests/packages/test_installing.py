"""Plait installed in each way, and run outside the checkout. `./dev package test` runs these."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BARE_PYTHON = ROOT / ".dev/package/env/bin/python"
FAKE_DRIVER = ROOT / "build/tests/cpp/fake_driver"
# The wheel tests the optimized code. The other builds test the recipe, so they are made quick.
QUICK_BUILD = {
    "CMAKE_CXX_FLAGS_RELEASE": "-O0 -DNDEBUG -DHWY_COMPILE_ONLY_STATIC",
    "PLAIT_DEPENDENCIES": "fetched",
    "PLAIT_CUDA": "OFF",
}
PIP_OPTIONS = [
    "-Cbuild-dir=build",
    *(f"-Ccmake.define.{name}={value}" for name, value in QUICK_BUILD.items()),
]

needs_system_compiler = pytest.mark.skipif(
    shutil.which("c++", path=os.defpath) is None, reason="the system has no compiler of its own"
)


def built(pattern):
    [file] = (ROOT / "build-package/dist").glob(pattern)
    return file


@pytest.fixture
def run(tmp_path):
    """Runs a command in a folder of its own, with only the system's programs and libraries."""
    hidden = ("PYTHONPATH", "LD_LIBRARY_PATH", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH")
    user = {name: value for name, value in os.environ.items() if name not in hidden}
    user |= {"PATH": os.defpath, "TMPDIR": str(tmp_path), "CCACHE_BASEDIR": str(tmp_path)}
    (tmp_path / "text").write_text("the quick brown fox jumps over the lazy dog\n" * 50)

    def run(*command, **variables):
        result = subprocess.run(
            command, cwd=tmp_path, env=user | variables, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
        return result.stdout

    return run


@pytest.fixture
def venv(run, tmp_path):
    def create(interpreter=BARE_PYTHON):
        run(interpreter, "-m", "venv", "venv")
        return tmp_path / "venv/bin/python"

    yield create
    shutil.rmtree(tmp_path / "venv")  # With CUDA it takes gigabytes.


def assert_learns(printed):
    losses = [float(loss) for loss in re.findall(r"loss +(\S+)", printed)]
    assert losses[-1] < losses[0] / 2, printed


def assert_demo_learns(run, python):
    assert_learns(run(python, "-m", "plait", "demo", "--text", "text", "--steps", "40"))


def report_of(run, python, **variables):
    lines = run(python, "-m", "plait", **variables).splitlines()
    return dict(line.split(": ", 1) for line in lines[1:])


def test_the_wheel_needs_only_what_manylinux_promises(run):
    shown = run(BARE_PYTHON, "-m", "auditwheel", "show", built("*.whl"))
    assert re.search(r'platform\s+tag:\s+"manylinux_2_\d+_', shown), shown
    assert "-cp312-abi3-manylinux_" in built("*.whl").name


def test_the_wheel_runs_the_demo_and_names_what_is_missing(run, venv, tmp_path):
    python = venv()
    run(python, "-m", "pip", "install", "--no-index", built("*.whl"))
    assert_demo_learns(run, python)
    report = report_of(run, python, PLAIT_LAPACK="none", PLAIT_WGPU="none")
    assert "pip install scipy-openblas32" in report["LAPACK"]
    assert "pip install wgpu" in report["webgpu"]
    [module] = tmp_path.glob("venv/lib/*/site-packages/plait/_core*.so")
    assert run(BARE_PYTHON.with_name("patchelf"), "--print-rpath", module).strip() == ""


def test_the_extras_bring_lapack_and_wgpu(run, venv, tmp_path):
    python = venv()
    run(python, "-m", "pip", "install", f"{built('*.whl')}[linalg,webgpu]")
    report = report_of(run, python)
    assert report["LAPACK"].startswith(str(tmp_path))
    assert report["wgpu-native"].startswith(str(tmp_path))
    program = """
import plait as pl
x = pl.random.normal(shape=(200, 200), dtype=pl.float64)
u, s, vh = pl.linalg.svd(x)
print(pl.abs(u * s @ vh - x).max().item() < 1e-12)
print((pl.ones((70, 70), device="webgpu") @ pl.ones(70, device="webgpu")).sum().item())
"""
    # Vulkan's loader belongs to the system, which may have none. This one finds lavapipe.
    (tmp_path / "libvulkan.so.1").symlink_to(Path(sys.prefix, "lib/libvulkan.so.1"))
    assert run(python, "-c", program, LD_LIBRARY_PATH=str(tmp_path)) == "True\n4900.0\n"


@pytest.mark.skipif(not FAKE_DRIVER.exists(), reason="./dev build has made no fake CUDA driver")
def test_the_extra_brings_cudas_libraries(run, venv, tmp_path):
    python = venv()
    run(python, "-m", "pip", "install", f"{built('*.whl')}[cuda]")
    program = """
import contextlib, plait as pl
from plait import _libraries
pl.sin(pl.empty(9, device="cuda"))
for name, use in _libraries.uses():
    with contextlib.suppress(ValueError, RuntimeError):  # The driver is a fake.
        use()
for name, file in pl.loaded_libraries().items():
    print(f"{name}={file}")
"""
    variables = {"LD_LIBRARY_PATH": str(FAKE_DRIVER), "PLAIT_CACHE_DIR": str(tmp_path / "kernels")}
    found = dict(line.split("=") for line in run(python, "-c", program, **variables).splitlines())
    for name in ("NVRTC", "NVRTC's builtins", "cuBLASLt", "cuFFT", "cuSOLVER"):
        assert found[name].startswith(str(tmp_path)), found


@needs_system_compiler
def test_the_source_package_builds_offline_and_finds_condas_libraries(run, venv):
    python = venv(sys.executable)
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    run(python, "-m", "pip", "download", "--dest", "tools", *tools, "cmake", "ninja")
    offline = ["--no-index", "--find-links", "tools", "--no-cache-dir", built("*.tar.gz")]
    run(python, "-m", "pip", "install", *offline, *PIP_OPTIONS, GIT_ALLOW_PROTOCOL="none")
    assert_demo_learns(run, python)
    report = report_of(run, python)
    for name in ("LAPACK", "SuiteSparse's libamd", "wgpu-native"):
        assert Path(report[name]).resolve().is_relative_to(Path(sys.prefix).resolve()), report


@needs_system_compiler
def test_a_git_url_runs_the_demo(run, venv):
    python = venv()
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    url = f"git+{ROOT.as_uri()}@{commit}"
    run(python, "-m", "pip", "install", "--no-cache-dir", url, *PIP_OPTIONS)
    assert_demo_learns(run, python)


@needs_system_compiler
def test_the_cmake_package_builds_the_demo(run, tmp_path):
    with tarfile.open(built("*.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    [source] = tmp_path.glob("plait-*")
    cmake, build = shutil.which("cmake"), source / "build"
    ninja = ["-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}"]
    options = [f"-D{name}={value}" for name, value in QUICK_BUILD.items()]
    options += ["-DPLAIT_EXAMPLES=OFF", "-DPLAIT_WEBGPU=OFF", "-DPLAIT_MPI=OFF"]
    run(cmake, "-S", source, "-B", build, *ninja, *options, GIT_ALLOW_PROTOCOL="none")
    run(cmake, "--build", build, "--parallel", str(os.cpu_count()))
    run(cmake, "--install", build, "--prefix", "package")

    project = (source / "examples").rename(tmp_path / "project")
    shutil.rmtree(source)
    (project / "CMakeLists.txt").write_text("""
cmake_minimum_required(VERSION 3.25)
project(demo LANGUAGES CXX)
find_package(plait REQUIRED)
file(GLOB sources common/*.cpp train_transformer/*.cpp)
add_executable(demo ${sources})
target_include_directories(demo PRIVATE .)
target_link_libraries(demo PRIVATE plait::plait)
""")
    run(cmake, "-S", project, "-B", "demo", *ninja, f"-DCMAKE_PREFIX_PATH={tmp_path / 'package'}")
    run(cmake, "--build", "demo", "--parallel", str(os.cpu_count()))
    assert_learns(run("demo/demo", "--text", "text", "--steps", "40", "--sample", "20"))
