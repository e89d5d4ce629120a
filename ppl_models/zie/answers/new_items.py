"""Give a fit new items, from their features alone.

Their vectors are those of their features, and their slopes those of their traits. Every other parameter of theirs, such
as the intercept, is predicted from the features by a ridge regression over the fit's own items.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.posterior import Posterior, Sites
from ppl_models.core.errors import DataError, preview
from ppl_models.core.labels import as_index, unique_labels
from ppl_models.data.interactions import Interactions, with_items, with_matrix
from ppl_models.data.labelled import as_pandas, as_table, require_columns
from ppl_models.zie.answers.learnt import Learnt
from ppl_models.zie.training.bound_model import BoundModel, probe_for
from ppl_models.zie.training.layouts.encoder import Encoder
from ppl_models.zie.training.vectors import vector_draws

Extend = Callable[[np.ndarray, int], np.ndarray]  # lengthens an array's item axis
_RIDGE = 1.0  # a category of n items then gives a new one n / (n + 1) of its difference from the rest


class _Weights(NamedTuple):
    """A new item takes a weighted sum of the old ones. The weights, `of_new @ of_old`, are never built."""

    of_new: np.ndarray  # (new items, k)
    of_old: np.ndarray  # (k, old items)


def checked_features(encoder: Encoder, features: Any) -> pd.DataFrame:
    """The new items' table, indexed by their labels."""
    if encoder.features is None and encoder.traits is None:
        raise ValueError(
            "A new item is placed by its features. Fit with `structure=ppl.ItemFeatures()`, or `Effects(traits=...)`."
        )
    wanted = "`features` must be a DataFrame with a line for each new item, indexed by its label."
    if isinstance(features, list | tuple) or not pd.api.types.is_list_like(as_pandas(features)):
        raise TypeError(wanted)
    features, has_labels = as_table(features, "features")
    if encoder.items.name is not None and encoder.items.name in features:
        features = features.set_index(encoder.items.name)
        has_labels = True
    if not has_labels or not len(features):
        raise TypeError(wanted)
    labels = unique_labels(features.index, "new items")
    if labels.inferred_type == "integer" and encoder.items.inferred_type == "string":
        raise DataError(
            f"The new items are labelled {preview(labels)}. Move their names to the index with `set_index`."
        )
    if len(known := labels[labels.isin(encoder.items)]):
        raise DataError(f"The fit already has {preview(known)}. Pass only the new items' lines.")
    return features


def with_new_items(bound: BoundModel, learnt: Learnt, features: pd.DataFrame) -> Learnt:
    encoder = learnt.encoder
    labels = as_index(features.index)
    tables = {name: x.with_items(features) for name in ("features", "traits") if (x := getattr(encoder, name))}
    is_seen = encoder.counts.frequency > 0
    old, new = np.split(next(iter(tables.values())).values, [len(is_seen)])
    from_features = _predictor(_ridge_weights(old, encoder.counts.frequency, new), is_seen)
    as_the_average = _predictor(_Weights(np.ones((len(labels), 1)), is_seen[None] / is_seen.sum()), is_seen)
    encoder = replace(_extended_encoder(encoder, features, labels, from_features), **tables)
    # These are only what an item adds to the part that its features or traits give it.
    deviations = [name for name, site in bound.sites.items() if site.role == "structure"]
    deviations += [] if encoder.traits is None else ["effect_deviations"]

    def extend(sites: Sites, n_leading: int = 0) -> Sites:
        sites = dict(sites)
        for site, dims in ({"intercept": ("item",)} | learnt.dims).items():
            if site in sites and "item" in dims:
                axis = n_leading + _item_axis(sites[site].shape[n_leading:], dims, len(is_seen))
                sites[site] = (as_the_average if site in deviations else from_features)(sites[site], axis)
        return sites

    def extend_posterior(old: Posterior) -> Posterior:
        return replace(old, point=extend(old.point), draws=extend(old.draws, 2), spread=extend(old.spread))

    posterior = extend_posterior(learnt.posterior)
    margins = learnt.margins
    if margins is not None:
        draws = margins.draws and extend_posterior(margins.draws)
        loadings = {name: getattr(margins, name) for name in ("loadings", "occupancy_loadings")}
        padded: Any = {name: np.pad(x, [(0, len(labels)), (0, 0)]) for name, x in loadings.items() if x is not None}
        margins = replace(margins, mode=extend(margins.mode), approximation=None, chains=None, draws=draws, **padded)
    parts = BoundModel(bound.settings, encoder).parts
    (vectors,) = vector_draws(parts.bound_structure, Posterior(posterior.point))
    signatures = {}
    for role, signature in learnt.signatures.items():
        probe = probe_for(role, parts.by_role[role], signature["covariates"], encoder, bound.settings.dim)
        probe.check_tables(posterior.point)
        signatures[role] = probe.signature(posterior.point)
    coords = learnt.coords | {"item": encoder.items}
    return Learnt(encoder, posterior, learnt.dims, coords, vectors, signatures, margins, further=learnt.further)


def with_unknown_items(data: Interactions, features: pd.DataFrame, items: pd.Index) -> Interactions:
    """The training data over all the items. It says nothing of the new ones, so they are masked."""
    extended = with_items(data, items)
    assert data.item_features is not None
    extended.item_features = pd.concat(
        [data.item_features, features.reindex(columns=data.item_features.columns)]
    ).set_axis(items)
    mask = sparse.hstack([data.mask, sparse.csr_array(np.ones((len(data), len(features)), bool))])
    return with_matrix(extended, extended.matrix, mask)


def _extended_encoder(encoder: Encoder, features: pd.DataFrame, labels: pd.Index, from_features: Extend) -> Encoder:
    counts = encoder.counts
    means = encoder.means
    maxima = encoder.maxima
    assert counts.log_mean is not None
    items = counts.items.append(labels).rename(counts.items.name)
    counts = replace(
        counts, items=items, frequency=from_features(counts.frequency, 0), log_mean=from_features(counts.log_mean, 0)
    )

    # The other items were fitted without the new ones. So an unknown cell of theirs adds nothing to a context.
    def padded(values: Any, axis: int) -> Any:
        return None if values is None else np.insert(values, [values.shape[axis]] * len(labels), 0, axis)

    if means is not None:
        weights = padded(means.weights, 1)
        centre_weights = padded(means.centre_weights, 0)
        means = replace(means, weights=weights, centre_weights=centre_weights)

    covariates = {}
    for role, part in encoder.covariates.items():
        require_columns(features, [column.name for column in part.cells], "`features`, for the new items' usual values")
        cells = tuple(replace(x, means=np.append(x.means, _usual_values(features[x.name]))) for x in part.cells)
        covariates[role] = replace(part, cells=cells)
    return replace(encoder, counts=counts, means=means, maxima=padded(maxima, 1), covariates=covariates)


def _usual_values(column: pd.Series) -> np.ndarray:
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if not np.isfinite(values).all():
        raise DataError(
            f"The new items {preview(column.index[~np.isfinite(values)])} need a number for {column.name!r}."
        )
    return values


def _ridge_weights(old: np.ndarray, frequency: np.ndarray, new: np.ndarray) -> _Weights:
    """Those of a ridge regression on the features, with an intercept.

    An item counts by the root of its frequency. Where frequencies are log-normal, the mean of their logarithms is then
    the logarithm of their mean, so a new item is not expected to be rarer than its like are on average.
    """
    counts = np.sqrt(frequency) / np.sqrt(frequency).mean()
    centred, new = (x - np.average(old, axis=0, weights=counts) for x in (old, new))
    weighted = centred.T * counts
    slopes = np.linalg.solve(weighted @ centred + _RIDGE * np.eye(len(weighted)), weighted)
    return _Weights(np.column_stack([new, np.ones(len(new))]), np.vstack([slopes, counts / counts.sum()]))


def _predictor(weights: _Weights, is_seen: np.ndarray) -> Extend:
    """Positive values are predicted as logarithms, and none goes beyond the range of the old items'."""

    def extend(values: np.ndarray, axis: int) -> np.ndarray:
        old = np.moveaxis(values, axis, -1)[..., is_seen]
        is_positive = bool((old > 0).all())
        new = (np.log(old) if is_positive else old) @ weights.of_old[:, is_seen].T @ weights.of_new.T
        new = np.clip(
            np.exp(new) if is_positive else new, old.min(axis=-1, keepdims=True), old.max(axis=-1, keepdims=True)
        )
        return np.concatenate([values, np.moveaxis(new, -1, axis).astype(values.dtype)], axis)

    return extend


def _item_axis(shape: tuple[int, ...], dims: tuple[str, ...], n_items: int) -> int:
    """A hyperparameter may have axes of length 1 too, which `dims` leaves out."""
    return dims.index("item") if len(shape) == len(dims) else shape.index(n_items)
