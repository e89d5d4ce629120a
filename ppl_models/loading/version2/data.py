"""From version 2: data and covariates.

That version had two encoders. An "encoding" held a list of columns, each of which said whether it had gaps, and a
"design" held a formula, with the names of the covariates that had gaps. Both become designs in which a flag is a term.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.storage.version3 import Record

Fields = dict[str, Any]

_ANY_QUANTITY = ("number", "date", "date with a time zone", "duration", "time of day")

OMITTED: dict[str, Fields] = {
    "interactions": {"units": None, "item_features": None, "cell_covariates": {}},
    "corpus": {"reading": None},
    "reading": {"tokenizer": None},
    "covariate": {"kind": None, "bounds": None},
    "basis": {"shift": None},
    "design": {"redundant": (), "rescaling": None},
    "cell covariate": {"reach": None},
    "matrix summary": {"unit_column": None},
    "corpus summary": {"reading": None},
    "part covariates": {
        "cells": (),
        "identification": Record("identification", {"aliased": (), "empty_cells": (), "of_one_unit": ()}),
        "item_identifications": None,
    },
}


def _with_reading(fields: Fields) -> Fields:
    """Where a file does not say how its text was read, new text gets the default tokeniser."""
    default = Record("reading", {"splitter": "default", "stop_words": [], "tokenizer": None})
    return fields | {"reading": fields["reading"] or default}


def _matrix_summary(fields: Fields) -> Record:
    unit = pd.Index([], name=fields.pop("unit_column"))
    fields["unit"] = unit if fields.pop("has_units") else None
    return Record("matrix summary", fields)


def _cell_covariate(fields: Fields) -> Record:
    return Record("cell covariate", fields | {"reach": fields["reach"] or np.inf})


def _basis(fields: Fields) -> Record:
    columns = tuple(map(_column, fields["columns"]))
    return Record("basis", fields | {"columns": columns, "shift": fields["shift"] or 0.0})


def _design(fields: Fields) -> Record:
    flags = tuple(_flag(name, 0.0) for name in fields.pop("flagged"))
    fields["terms"] = _one_term_each(len(fields["bases"]), len(flags)) + fields["terms"]
    fields["bases"] += flags
    return Record("design", fields)


def _part_covariates(fields: Fields) -> Record:
    if fields["encoding"].kind == "encoding":
        fields["encoding"] = _as_design(fields["encoding"], fields["typical"])
    return Record("part covariates", fields | {"item_identifications": fields["item_identifications"] or {}})


def _item_features(fields: Fields) -> Record:
    fields["encoding"] = _as_design(fields["encoding"], fields["values"].mean(axis=0))
    return Record("item features", fields)


def _as_design(encoding: Record, means: np.ndarray) -> Record:
    """`means` are those of the encoded training rows, which stood in for a covariate that was not given."""
    remaining = iter(means.tolist())
    bases = []
    for column in encoding.fields["columns"]:
        old = column.fields
        if old["levels"] is None:
            scale = old["scale"] if np.isfinite(old["scale"]) else 0.0  # a constant's is infinite
            usual = [old["mean"] + next(remaining) * scale]
        else:
            usual = [next(remaining) for _ in old["levels"]]
        kind = "plain" if old["levels"] is None else "levels"
        bases.append(_simple_basis(kind, str(old["name"]), old["name"], (_column(column),), usual))
        if old["has_gaps"]:
            bases.append(_flag(old["name"], next(remaining)))
    terms = _one_term_each(0, len(bases))
    fields = {"bases": tuple(bases), "terms": terms, "fill_gaps": encoding.fields["fill_gaps"]}
    return Record("design", fields | {"redundant": (), "rescaling": None})


def _column(column: Record) -> Record:
    """A quantity whose kind and bounds were not noted took any value of any kind."""
    old = column.fields
    fields = {name: old[name] for name in ("name", "levels", "mean", "scale")}
    kinds = _ANY_QUANTITY if old["kind"] is None else (old["kind"],)
    fields["kinds"] = kinds if old["levels"] is None else ()
    fields["bounds"] = old["bounds"] or (-np.inf, np.inf)
    return Record("covariate", fields)


def _flag(source: Hashable, usual: float) -> Record:
    return _simple_basis("gap", f"{source} is missing", source, (), [usual])


def _simple_basis(kind: str, name: str, source: Hashable, columns: tuple[Record, ...], usual: list[float]) -> Record:
    fields = {"kind": kind, "name": name, "variables": ((source, False),), "columns": columns, "usual": np.array(usual)}
    return Record("basis", fields | {"weights": None, "knots": None, "shift": 0.0})


def _one_term_each(first_basis: int, n_bases: int) -> tuple[Any, ...]:
    return tuple(((first_basis + i, 0),) for i in range(n_bases))


MIGRATIONS: dict[str, Callable[[Fields], Any]] = {
    "corpus": lambda fields: Record("corpus", _with_reading(fields)),
    "corpus summary": lambda fields: Record("corpus summary", _with_reading(fields)),
    "matrix summary": _matrix_summary,
    "cell covariate": _cell_covariate,
    "basis": _basis,
    "design": _design,
    "part covariates": _part_covariates,
    "item features": _item_features,
}
