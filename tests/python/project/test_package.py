"""Plait as it is installed, and as a program."""

import re
import shlex
import sys
from pathlib import Path

import pytest

import plait as pl
from support import processes

ROOT = Path(__file__).parents[3]
BUILD = Path(pl.__file__).parents[2]


def run(*command, status=0):
    result = processes.run(*command)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.whole_build
def test_the_examples_of_extending_build_against_a_moved_package(tmp_path, monkeypatch):
    if not (BUILD / "CMakeCache.txt").exists():
        pytest.skip("this Plait is not in its build folder")
    compiler = re.search(r"CMAKE_CXX_COMPILER:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "installed")
    package = (tmp_path / "installed").rename(tmp_path / "moved here")
    project, built = ROOT / "examples/extending", tmp_path / "built"
    options = [f"-DCMAKE_PREFIX_PATH={package};{sys.prefix}", f"-DCMAKE_CXX_COMPILER={compiler}"]
    run("cmake", "-S", project, "-B", built, "-G", "Ninja", *options)
    run("cmake", "--build", built, "--parallel", 1)

    printed = run(built / "own_operation")
    assert re.findall(r"\[\[(.*)\]\]", printed) == [
        "8., 4., 3.",
        "1.75, 1.50, 1.00",
        "17.,  9.,  7.",
    ]
    printed = run(built / "own_dtype")
    assert "q4 takes 9216 bytes for 65536" in printed
    assert 0 < float(printed.split()[-1]) < 5 / 14  # Half a level, for a normal draw below 5.
    printed = run(built / "own_device")
    losses = [float(loss) for loss in re.findall(r"loss on plain (\S+)", printed)]
    assert losses[-1] < losses[0] / 4
    assert "rfft: needs the fourier kernel, which plain does not have" in printed

    (description,) = package.glob("lib*/pkgconfig")
    monkeypatch.setenv("PKG_CONFIG_PATH", f"{description}:{sys.prefix}/lib/pkgconfig")
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "plait"))
    run(compiler, "-std=c++20", project / "own_dtype.cpp", "-o", tmp_path / "plain", *flags)
    assert "q4 takes" in run(tmp_path / "plain")


def test_the_module_lists_versions_and_devices():
    lines = run(sys.executable, "-m", "plait").splitlines()
    assert lines[0].startswith(f"Plait {pl.__version__}, Python 3.")
    assert pl.device_info().capability in lines[1]
    assert {line.split(":")[0] for line in lines if ": " in line} >= {"cpu", "cuda", "webgpu"}


def test_the_module_says_which_libraries_it_found_and_what_to_install():
    printed = processes.python("-m", "plait", PLAIT_LAPACK="/nonexistent.so").stdout
    report = dict(line.split(": ", 1) for line in printed.splitlines()[1:])
    assert re.match("could not be loaded .*nonexistent.*pip install scipy-openb", report["LAPACK"])
    assert Path(report["SuiteSparse's libamd"]).is_file()


def test_a_library_is_found_in_an_added_folder(tmp_path):
    pl.linalg.eigvals(pl.eye(2))
    (tmp_path / "libmine.so").symlink_to(pl.loaded_libraries()["LAPACK"])
    program = f"""
import plait as pl
pl.add_library_folder({str(tmp_path)!r})
print(pl.linalg.eigvals(pl.eye(1)).item(), pl.loaded_libraries()["LAPACK"].name)
"""
    assert (
        processes.python("-c", program, PLAIT_LAPACK="libmine.so").stdout == "(1+0j) libmine.so\n"
    )
    with pytest.raises(ValueError, match="is not a folder"):
        pl.add_library_folder(tmp_path / "libmine.so")


def test_the_demo_of_the_module_learns(tmp_path):
    text = tmp_path / "text"
    text.write_bytes(b"\xef\xbb\xbfthe quick brown fox jumps over the lazy dog\r\n" * 50)
    without_site_packages = [sys.executable, "-S"]
    printed = run(*without_site_packages, "-m", "plait", "demo", "--text", text, "--steps", 80)
    assert float(re.findall(r"loss (\S+)", printed)[-1]) < 0.5
    assert "quick brown" in printed
    assert f", on {pl.devices()[-1]}: " in printed


def test_the_demo_of_the_module_names_what_is_wrong(tmp_path):
    demo = [sys.executable, "-m", "plait", "demo"]
    (tmp_path / "short").write_text("short")
    assert "has 5 bytes" in run(*demo, "--text", tmp_path / "short", status=1)
    assert "No such file" in run(*demo, "--text", tmp_path / "missing", status=1)
    assert 'unknown device "tpu"' in run(*demo, "--device", "tpu", status=1)
