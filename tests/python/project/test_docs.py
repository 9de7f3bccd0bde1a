"""The manual's Python runs, and its links lead somewhere. The build compiles its C++."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import plait as pl
from support import assert_close, host, processes, support_table
from support.solver_checks import require_suitesparse

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize("page", [*filter(python_of, PAGES)], ids=lambda page: page.name)
def test_the_python_of_a_page_runs(page, tmp_path):
    if page.name == "webgpu.md" and "webgpu" not in pl.devices(software=True):
        pytest.skip("there is no WebGPU adapter")
    if page.name == "solvers.md":
        require_suitesparse()
    result = processes.python("-c", "import plait as pl\n" + python_of(page), cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def names_left_by(page):
    names = {"pl": pl}
    exec(python_of(ROOT / page), names)
    return names


def test_the_readme_prints_a_gradient(capsys):
    names_left_by("README.md")
    assert capsys.readouterr().out.startswith("Tensor([0.5")


def test_the_quantization_pages_product_is_near_the_exact_one():
    names = names_left_by("docs/quantization.md")
    assert_close(names["y"], host(names["x"] @ names["w"].T), atol=6)


def test_the_weights_pages_own_format_is_near_the_dense_weight(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = names_left_by("docs/weights.md")
    assert_close(names["y"], host(names["x"] @ names["dense"].T), atol=15)


def test_the_solvers_pages_solutions_agree():
    require_suitesparse()
    names = names_left_by("docs/solvers.md")
    assert_close(names["x"] * 2, host(names["result"].x))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {link}"
            assert not anchor or anchor in anchors_of(target), f"{page.name}: {link}"


@pytest.mark.parametrize(
    ("script", "chart"), [("chart.py", "scoreboard.svg"), ("chart_inference.py", "inference.svg")]
)
def test_a_chart_is_that_of_the_figures(script, chart):
    drawn = subprocess.check_output([sys.executable, ROOT / "bench" / script], encoding="utf-8")
    assert (ROOT / "docs" / chart).read_text("utf-8") == drawn, "run ./dev docs"


def test_the_support_table_is_that_of_the_records():
    written = (ROOT / "docs/support.md").read_text("utf-8")
    assert written == support_table.page(), "run ./dev docs"
