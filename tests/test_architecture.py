import ast
import subprocess
import sys
from pathlib import Path

import pytest

import ppl_models as ppl

ROOT = Path(__file__).parents[1]
FAMILIES = ("ppl_models.zie", "ppl_models.mmsg")
TOP = ("ppl_models.cli", "ppl_models.demo", "ppl_models.plots", "ppl_models.comparison", "ppl_models.loading")
MODELS = ("ppl_models.zie.model", "ppl_models.mmsg.models")
FITS = ("ppl_models.zie.fit", "ppl_models.mmsg.mixed_fits", "ppl_models.mmsg.word_fits")


def imports(path):
    """Modules imported at run time, inside functions too."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    tree.body = [node for node in tree.body if "TYPE_CHECKING" not in ast.unparse(getattr(node, "test", ast.Pass()))]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("files", "forbidden"),
    [
        ("inference/**/*.py", ("ppl_models",)),
        ("ppl_models/zie/*.py", ("ppl_models.mmsg", *TOP, *MODELS)),
        ("ppl_models/mmsg/*.py", ("ppl_models.zie", *TOP, *MODELS)),
        ("ppl_models/*/programs.py", FITS),
        ("ppl_models/data/*.py", (*FAMILIES, *TOP)),
        *((f"ppl_models/{name}.py", (*FAMILIES, *TOP)) for name in ("params", "vectors", "storage", "scores", "fits")),
        ("ppl_models/**/*.py", ("gensim", "tomotopy", "implicit", "pickle", "arviz")),
    ],
)
def test_imports_run_one_way(files, forbidden):
    paths = list(ROOT.glob(files))
    assert paths
    assert [(path.name, name) for path in paths for name in imports(path) if name.startswith(forbidden)] == []


def test_inference_is_only_a_source_folder():
    assert list((ROOT / "inference").glob("*.py")) == []


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in ppl.__all__ if f"`{name}" not in reference] == []


def test_import_is_light_and_survives_a_users_inference_module(tmp_path):
    (tmp_path / "inference.py").write_text("raise RuntimeError('the user\\'s own module was imported')")
    code = "import sys, ppl_models; print([m for m in ('arviz', 'matplotlib.pyplot') if m in sys.modules])"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "[]"
