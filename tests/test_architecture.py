"""The shape of the code. The order of the layers is in pyproject.toml, where import-linter holds it."""

import ast
import doctest
import inspect
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import ppl_models as ppl
from ppl_models.core.diagnosis import Diagnosis
from ppl_models.core.vectors import Vectors
from ppl_models.mmsg.fits.mmsg_fit import MMSGFit
from ppl_models.mmsg.fits.topic_fit import MMSGTopicModelFit
from ppl_models.mmsg.fits.word_fits import SkipGramFit, SkipGramTopicModelFit
from ppl_models.zie.answers.replicates import PredictiveCheck
from ppl_models.zie.fit import ZIEFit

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(base).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
    for base, package in ((ROOT, "ppl_models"), (ROOT / "inference", "ppl_inference"))
    for path in (base / package).rglob("*.py")
}
RESULTS = [ZIEFit, MMSGFit, MMSGTopicModelFit, SkipGramFit, SkipGramTopicModelFit, Vectors, Diagnosis, PredictiveCheck]
OF_OTHER_LIBRARIES = {"_replace", "_fields", "_asdict", "_getframe", "_lowering", "_cache", "_impl"}


def imported(tree):
    """Every dotted name that a module imports: inside functions, and for types only, too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_import_cycle_even_for_types():
    graph = {
        module: {name if name in MODULES else name.rpartition(".")[0] for name in imported(tree)} & set(MODULES)
        for module, tree in MODULES.items()
    }
    order = list(TopologicalSorter(graph).static_order())  # raises on a cycle
    assert (
        order.index("ppl_models.zie.training.batched") < order.index("ppl_models.zie.fit") < order.index("ppl_models")
    )


def foreign_private_names(tree):
    nodes = list(ast.walk(tree))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    defined |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    defined |= {x.attr for x in attributes if isinstance(x.ctx, ast.Store) and ast.unparse(x.value) == "self"}
    used = {node.attr for node in attributes} | {name.rpartition(".")[2] for name in imported(tree)}
    return {name for name in used - defined - OF_OTHER_LIBRARIES if re.fullmatch(r"_[a-zA-Z]\w*", name)}


def test_no_module_reads_anothers_private_names():
    assert foreign_private_names(ast.parse("from a import _b\nfit._c\nself._d = self._d")) == {"_b", "_c"}
    assert {module: names for module, tree in MODULES.items() if (names := foreign_private_names(tree))} == {}


def test_no_two_classes_share_a_name():
    classes = [node for tree in MODULES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    uses = Counter(node.name.lstrip("_") for node in classes)
    assert uses["ZIE"] == 1
    assert [name for name, count in uses.items() if count > 1] == []


def public_calls():
    """(name, function or class) of everything that a user calls."""
    for module in (ppl, ppl.plots, ppl.datasets):
        yield from ((name, getattr(module, name)) for name in module.__all__ if callable(getattr(module, name)))
    for cls in [*RESULTS, *filter(inspect.isclass, (getattr(ppl, name) for name in ppl.__all__))]:
        for name, member in inspect.getmembers(cls, callable):
            is_internal = name.startswith("_") or (inspect.getdoc(member) or "").startswith("Internal")
            if not is_internal and (getattr(member, "__module__", None) or "").startswith("ppl_"):
                yield f"{cls.__name__}.{name}", member


@pytest.mark.parametrize(("name", "call"), list(public_calls()), ids=lambda x: x if isinstance(x, str) else "")
def test_help_explains_every_argument_and_the_result(name, call):
    text = inspect.getdoc(call)
    assert text
    if name in ("DataError", "DataWarning"):
        return
    signature = inspect.signature(call)
    explained = {x for names in re.findall(r"^    ([\w, ]+): ", text, re.MULTILINE) for x in names.split(", ")}
    assert set(signature.parameters) - {"self"} <= explained
    if not inspect.isclass(call) and signature.return_annotation is not None:
        assert "Returns:" in text


@pytest.mark.parametrize(
    "call",
    dict.fromkeys(call for _, call in public_calls() if ">>>" in inspect.getdoc(call)),  # an inherited one runs once
    ids=lambda call: call.__qualname__,
)
def test_the_examples_in_help_give_what_they_show(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(call), {"ppl": ppl}, call.__qualname__, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_inference_is_only_a_source_folder():
    assert list((ROOT / "inference").glob("*.py")) == []


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"`(\w+)[`(]", reference))
    results = tuple(f"{cls.__name__}." for cls in RESULTS)
    methods = {name.partition(".")[2] for name, _ in public_calls() if name.startswith(results)}
    assert {*ppl.__all__, *ppl.plots.__all__, *ppl.datasets.__all__, *methods} - listed == set()


def entry_name(path):
    """`zie.fit.ZIEFit.save` -> `ZIEFit.save`, and `plots.trace` -> `trace`, as `public_calls` names them."""
    *owners, name = path.split(".")
    return f"{owners[-1]}.{name}" if owners and owners[-1][0].isupper() else name


@pytest.mark.slow
def test_the_site_needs_no_network_and_has_an_entry_for_every_public_call():
    folder = ROOT / "build" / "docs"
    assert folder.is_dir(), "run `make docs` first"
    site = "\n".join(path.read_text(encoding="utf-8") for path in folder.rglob("*.html"))

    entries = re.findall(r'<dt class="sig [^>]* id="ppl_models\.([\w.]+)">', site)
    assert {name for name, _ in public_calls()} - set(map(entry_name, entries)) == set()
    assert re.findall(r'<(?:script|link|img)\b[^>]*"(?:https?:)?//[^>]*>', site) == []
    assert '<div class="equation"><math' in (folder / "models.html").read_text(encoding="utf-8")


def test_import_is_light_and_survives_a_users_inference_module(tmp_path):
    (tmp_path / "inference.py").write_text("raise RuntimeError('the user\\'s own module was imported')")
    code = "import sys, ppl_models; print([m for m in ('arviz', 'matplotlib', 'scipy.optimize') if m in sys.modules])"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "[]"
