"""The README, the manual, the notebooks and the installed command, run as a user would run them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
STOP_AT_FIRST_CHECK = "from ppl_inference import chains; chains._CHECKS = chains._CHECKS[:1]"


def read(path):
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", read(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(read(page))], ids=lambda page: page.name)
@pytest.mark.brief_chains(at_any_size=True)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(EXAMPLE.findall(read(page))), page.name, "exec"), {})


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_have_outputs_and_run_at_a_small_size(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    monkeypatch.setenv("PPL_MODELS_SMALL", "1")
    monkeypatch.delenv("MPLBACKEND")
    notebook.cells.insert(0, nbformat.v4.new_code_cell(STOP_AT_FIRST_CHECK))
    NotebookClient(notebook, timeout=900, kernel_name="python3", resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_install_beside_a_users_inference_module(source, tmp_path, monkeypatch):
    uv, site = [sys.executable, "-m", "uv", "--quiet"], tmp_path / "site"
    if source == "wheel":
        subprocess.run([*uv, "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    subprocess.run([*uv, "pip", "install", "--no-deps", "--target", site, requirement], check=True)
    installed = {path.name for path in site.glob("[!.]*") if path.suffix != ".dist-info"}
    assert installed == {"bin", "ppl_inference", "ppl_models"}

    (tmp_path / "inference.py").write_text("raise RuntimeError('this belongs to the user')")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(site)]))  # both come before the checkout
    monkeypatch.chdir(tmp_path)
    program = site / "bin" / "ppl-models"
    assert "demo" in subprocess.check_output([program, "--help"], text=True)
    if source == "git":  # the same files as the wheel's
        return

    for package in (ROOT / "ppl_models", ROOT / "inference" / "ppl_inference"):
        for kernels in package.rglob("__pycache__"):  # Numba uses them only where the source is the same
            shutil.copytree(kernels, site / kernels.relative_to(package.parent), dirs_exist_ok=True)
    monkeypatch.delenv("XLA_FLAGS", raising=False)  # with XLA as users have it
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS", raising=False)
    assert "Senses of 'party'" in subprocess.check_output([program, "demo", "--quick"], text=True)
    written = {path.name for path in (tmp_path / "ppl-models-demo").iterdir()}
    assert written == {"efe.npz", "zie.npz", "mmsg.npz", "demo.png"}
