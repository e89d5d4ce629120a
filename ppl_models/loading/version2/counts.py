"""From version 2: zero-inflated embeddings."""

from collections.abc import Callable
from typing import Any

OMITTED: dict[str, dict[str, Any]] = {
    "poisson": {"link": "softplus"},
    "negative binomial": {"link": "softplus"},
    "effects": {"traits": None},
    "zie": {"terms": (), "structure": None, "centre": None},
    "item counts": {"n_rows": None, "log_mean": None, "log_sd": None},
    "schema": {
        "groups": None,
        "features": None,
        "support": None,
        "means": None,
        "ceilings": None,
        "traits": None,
        "empty_rows": None,
    },
    "zie estimate": {"vectors": None, "signatures": {}, "margins": None, "given_others": None},
}

MIGRATIONS: dict[str, Callable[[dict[str, Any]], Any]] = {}
