"""Numba's disk cache never runs an old kernel, and never stops a fit."""

import importlib
import sys

import pytest

KERNEL = """
from ppl_inference.runtime.native import jit
from upgraded import formulas

@jit
def kernel(x):
    return formulas.scaled(x)
"""
FORMULAS = """
from ppl_inference.runtime.native import formula
from upgraded.constants import FACTOR

@formula
def scaled(x):
    return FACTOR * x
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "upgraded").mkdir()
    for name, source in {"__init__": "", "kernel": KERNEL, "formulas": FORMULAS, "constants": "FACTOR = 2"}.items():
        (folder / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return folder


def as_in_a_new_process():
    """The kernel's result, and whether it came from the disk."""
    for name in [name for name in sys.modules if name.startswith("upgraded")]:
        del sys.modules[name]
    kernel = importlib.import_module("upgraded.kernel").kernel
    return kernel(1), bool(kernel.stats.cache_hits)


@pytest.mark.parametrize(("file", "source"), [("constants", "FACTOR = 3"), ("formulas", FORMULAS.replace("*", "+"))])
def test_an_upgrade_of_another_file_is_noticed(package, file, source):
    assert [as_in_a_new_process() for _ in range(2)] == [(2, False), (2, True)]
    (package / f"{file}.py").write_text(source)
    assert [as_in_a_new_process() for _ in range(2)] == [(3, False), (3, True)]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_file_is_written_again(package, suffix, kept):
    as_in_a_new_process()
    (path,) = package.glob(f"__pycache__/*.{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert [as_in_a_new_process() for _ in range(2)] == [(2, False), (2, True)]
