"""The Dirichlet priors as the user gave them: checked, and joined to the words or the topics."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from ppl_inference.gibbs.counts import MAX_PRIOR, MIN_PRIOR
from ppl_models.core.errors import DataError, Missing, preview
from ppl_models.core.labels import as_index, unique_labels
from ppl_models.core.priors import check_prior
from ppl_models.data.labelled import as_pandas, as_table, join_table

Concentration = Any  # a number, a vector, a dict by word, or a NumPyro Dirichlet


def as_concentration(name: str, prior: Concentration) -> Concentration:
    """Check a prior, and return it as None, a float, a read-only vector or a dict by word."""
    if prior is None:
        return None
    if isinstance(prior, dist.Dirichlet):
        prior = prior.concentration
    require_dirichlet(name, prior)
    by_label = _by_label(name, as_pandas(prior))
    if by_label is None:
        return _checked_values(name, prior)
    if name == "word_prior":
        return dict(zip(by_label, _checked_values(name, list(by_label.values())).tolist(), strict=True))
    _checked_values(name, list(by_label.values()))
    return _checked_values(name, as_vector(name, by_label, pd.RangeIndex(len(by_label))))


def as_any_prior(name: str, prior: Any) -> Any:
    """Likewise, but another distribution on the simplex, or a function, stays as it is."""
    if (isinstance(prior, dist.Dirichlet) and not prior.batch_shape) or not is_own(prior):
        return as_concentration(name, prior)
    check_prior(f"`{name}`", prior)
    if isinstance(prior, dist.Distribution) and prior.support is not dist.constraints.simplex:
        raise TypeError(f"`{name}` must be on the simplex, and a {type(prior).__name__} is not. Try a Dirichlet.")
    return prior


def is_own(prior: Any) -> bool:
    """Whether it is something else than a concentration."""
    return callable(prior) or isinstance(prior, Missing)


def require_dirichlet(name: str, prior: Any) -> None:
    if is_own(prior):
        raise TypeError(
            f"`{name}` must be one Dirichlet or its concentration here, not {type(prior).__name__}, because the "
            "probabilities are integrated out. For any other prior, use `MMSGTopicModel(...).fit(corpus, ppl.SVI())`."
        )


def _by_label(name: str, prior: Concentration) -> dict[Hashable, Any] | None:
    """None for a prior that has no labels."""
    if not isinstance(prior, Mapping | pd.Series | pd.DataFrame):
        return None
    table, _ = as_table(prior, name)
    if table.shape[1] != 1:
        raise DataError(f"`{name}` needs one number for each label. Pass a dict, or a single column as a Series.")
    return dict(zip(unique_labels(table.index, f"labels of `{name}`"), table.iloc[:, 0], strict=True))


def _checked_values(name: str, prior: Concentration) -> Any:
    """A float, or a read-only vector."""
    problem = f"`{name}` must be a number or a vector, from {MIN_PRIOR:g} to {MAX_PRIOR:g}"
    if isinstance(prior, str | bool):
        raise TypeError(f"{problem}, not {prior!r}. Leave it out to have it chosen.")
    try:
        values = np.array(prior, float)
    except (TypeError, ValueError):
        raise TypeError(f"{problem}, not {prior!r:.60}.") from None
    if values.ndim > 1 or not np.all((values >= MIN_PRIOR) & (values <= MAX_PRIOR)):
        raise ValueError(f"{problem}.")
    values.flags.writeable = False
    return values if values.ndim else float(values)


def as_vector(name: str, prior: Concentration, labels: pd.Index) -> np.ndarray:
    """A value for each of the words or topics. A dict may hold others too, as one prior can serve many corpora."""
    if isinstance(prior, dict):
        given = pd.Series(list(prior.values()), as_index(prior))
        lacking = labels[~labels.isin(given.index)]
        if len(lacking):
            kind = "word" if name == "word_prior" else "topic"
            raise DataError(f"`{name}` has no value for {preview(lacking)}. Give one for every {kind}.")
        prior = join_table(given[given.index.isin(labels)], labels, name).iloc[:, 0].to_numpy()
    if np.ndim(prior) and len(prior) != len(labels):
        raise ValueError(f"`{name}` has {len(prior):,} values and needs {len(labels):,}, or a single number.")
    return np.full(len(labels), prior, float)
