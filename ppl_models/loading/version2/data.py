"""From version 2: data and covariates."""

from collections.abc import Callable
from typing import Any

from ppl_models.storage.version3 import Record

OMITTED: dict[str, dict[str, Any]] = {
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

MIGRATIONS: dict[str, Callable[[dict[str, Any]], Any]] = {}
