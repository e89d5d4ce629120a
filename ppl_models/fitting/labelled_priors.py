"""Priors whose numbers are a Series or a DataFrame, such as a mean for each item. They are joined by label."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview
from ppl_models.core.labels import unique_labels
from ppl_models.core.priors import has_labels

Labelled: TypeAlias = pd.Series | pd.DataFrame


def in_order(site: str, prior: Any, axes: Sequence[pd.Index]) -> Any:
    """The prior with just the labels of the site's axes, in their order. Any other prior as it is."""
    return _with_numbers(prior, lambda numbers: _join(site, numbers, axes))


def unlabelled(prior: Any) -> Any:
    """The prior as JAX takes it."""
    return _with_numbers(prior, lambda numbers: numbers.to_numpy(np.float32))


def _with_numbers(prior: Any, change: Callable[[Labelled], Any]) -> Any:
    if not has_labels(prior):
        return prior
    arguments = {name: getattr(prior, name) for name in prior.arg_constraints}
    changed = {name: change(numbers) for name, numbers in arguments.items() if isinstance(numbers, Labelled)}
    return type(prior)(**arguments | changed, validate_args=False)


def _join(site: str, numbers: Labelled, axes: Sequence[pd.Index]) -> Labelled:
    if numbers.ndim > len(axes):
        raise DataError(f"The prior of {site!r} has {numbers.ndim} labelled axes, and the site has {len(axes)}.")
    if isinstance(numbers, pd.Series) and len(axes) > 1 and _runs_along(numbers.index, axes[-2], rather_than=axes[-1]):
        numbers = numbers.to_frame()  # a column, which broadcasts along the last axis
    if isinstance(numbers, pd.Series):
        return numbers.iloc[_positions(site, numbers.index, axes[-1])]
    lines = numbers.iloc[_positions(site, numbers.index, axes[-2])]
    return lines if lines.shape[1] == 1 else lines.iloc[:, _positions(site, lines.columns, axes[-1])]


def _runs_along(labels: pd.Index, axis: pd.Index, rather_than: pd.Index) -> bool:
    return labels.isin(axis).sum() > labels.isin(rather_than).sum()


def _positions(site: str, labels: pd.Index, axis: pd.Index) -> np.ndarray:
    positions = unique_labels(labels, f"labels in the prior of {site!r}").get_indexer(axis)
    if (positions < 0).any():
        raise DataError(
            f"The prior of {site!r} is joined by its labels ({preview(labels, 3)}), which lack "
            f"{preview(axis[positions < 0])}. Give it a number for each, or pass an array in the data's order."
        )
    return positions
