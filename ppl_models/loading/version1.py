"""Format version 1, which held each object's attributes under its class's name: its reader and its migration."""

import datetime
from collections.abc import Callable
from typing import Any

import pandas as pd
from scipy import sparse

from ppl_models.core.errors import Missing
from ppl_models.core.priors import FAMILIES
from ppl_models.storage.container import Arrays
from ppl_models.storage.version3 import Record

_KINDS = {
    "Interactions": "interactions",
    "Corpus": "corpus",
    "Column": "covariate",
    "Encoding": "encoding",
    "MAP": "map",
    "EM": "em",
    "SVI": "svi",
    "NUTS": "nuts",
    "Gibbs": "gibbs",
    "Annealing": "annealing",
    "Posterior": "posterior",
    "Poisson": "poisson",
    "NegativeBinomial": "negative binomial",
    "Binomial": "binomial",
    "Bernoulli": "bernoulli",
    "Multinomial": "multinomial",
    "Always": "always exposed",
    "PerItem": "exposure per item",
    "Covariates": "exposure by covariates",
    "ZIE": "zie",
    "Schema": "schema",
    "ZIEFit": "zie fit",
    "MMSGTopicModel": "mmsg topic model",
    "MMSG": "mmsg",
    "SkipGram": "skip-gram",
    "SkipGramTopicModel": "skip-gram topic model",
    "MMSGTopicModelFit": "mmsg topic model fit",
    "MMSGFit": "mmsg fit",
    "SkipGramFit": "skip-gram fit",
    "SkipGramTopicModelFit": "skip-gram topic model fit",
    "Blend": "blend",
}


def decode(value: Any, arrays: Arrays) -> Any:
    """A value of version 1, with its objects as records of version 2."""
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, contents),) = value.items()
    if tag == "array":
        return arrays[contents]
    if tag == "object":
        class_name, attributes = contents
        fields = {name.removeprefix("_"): decode(item, arrays) for name, item in attributes.items()}
        return _migrate(_KINDS[class_name], fields)
    return _BUILDERS[tag](decode(contents, arrays))


def _migrate(kind: str, fields: dict[str, Any]) -> Record:
    if kind == "schema":
        return _migrate_schema(fields)
    if kind == "zie fit":
        return _migrate_zie_fit(fields)
    return Record(kind, fields)


def _migrate_schema(old: dict[str, Any]) -> Record:
    """Only the exposure model had covariates, and a matrix was told by its having no window."""
    layout = Record("matrix layout", {}) if old["window"] is None else Record("text layout", {"window": old["window"]})
    counts = Record("item counts", {name: old[name] for name in ("items", "frequency", "value_counts", "mean_size")})
    covariates = Record("part covariates", {name: old[name] for name in ("encoding", "typical", "size_centre")})
    return Record("schema", {"layout": layout, "counts": counts, "covariates": {"exposure": covariates}})


def _migrate_zie_fit(old: dict[str, Any]) -> Record:
    """There were three fixed axes, and the vectors were always the sites "embedding" and "context"."""
    fields = dict(old)
    schema, posterior, dims = (fields.pop(name) for name in ("schema", "posterior", "dims"))
    point = posterior.fields["point"]
    coords = {
        "item": schema.fields["counts"].fields["items"],
        "covariate": pd.Index(_covariate_names(schema.fields["covariates"]["exposure"])),
        "dim": pd.RangeIndex(point["context"].shape[1]),
    }
    estimate = {"schema": schema, "posterior": posterior, "dims": dims, "coords": coords}
    return Record("zie fit", fields | {"estimate": Record("zie estimate", estimate)})


def _covariate_names(covariates: Record) -> list[str]:
    """As version 1 spelt them, whatever later releases do."""
    names = []
    for column in covariates.fields["encoding"].fields["columns"]:
        name = column.fields["name"]
        levels = column.fields["levels"]
        names += [str(name)] if levels is None else [f"{name}={level}" for level in levels]
        if column.fields["has_gaps"]:
            names.append(f"{name} is missing")
    if covariates.fields["size_centre"] is not None:
        names.append("log row size")
    return names


def _frame(index: pd.Index, columns: pd.Index, values: list[Any]) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(values)), index=pd.RangeIndex(len(index)))
    return frame.set_axis(index).set_axis(columns, axis=1)


def _column(values: list[Any], dtype: str) -> pd.Series:
    """Version 1 kept a dtype's name, and some names cannot be read back. Such a column's dtype is inferred."""
    try:
        return pd.Series(values, dtype=dtype)
    except (TypeError, ValueError, LookupError, NotImplementedError):
        return pd.Series(values)


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "dict": dict,
    "csr": lambda parts: sparse.csr_array(tuple(parts[:3]), shape=parts[3]),
    "frame": lambda parts: _frame(*parts),
    "range": lambda parts: pd.RangeIndex(*parts[:3], name=parts[3]),
    "index": lambda parts: pd.Index(parts[0], dtype=parts[0].dtype, name=parts[1], tupleize_cols=False),
    "categorical": lambda parts: pd.Categorical.from_codes(*parts),
    "column": lambda parts: _column(*parts),
    "prior": lambda parts: FAMILIES[parts[0]](**parts[1]),
    "missing": Missing,
    "na": lambda _: pd.NA,
    "timestamp": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "timedelta": pd.Timedelta,
    "period": lambda parts: pd.Period(*parts),
    "interval": lambda parts: pd.Interval(*parts),
}
