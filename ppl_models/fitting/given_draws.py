"""Draws that somebody else's sampler made: read them, and join them to a model's sites."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpyro.infer import MCMC

from ppl_inference.methods import GivenDraws
from ppl_inference.posterior import Sites
from ppl_models.core.errors import DataError, preview, report

_ARVIZ_NAMES = {"accept_prob": "acceptance_rate", "num_steps": "n_steps"}
_LEADING = ("chain", "draw")
_BY_CHAIN = "NumPyro's `get_samples(group_by_chain=True)` gives the first two axes. For one chain, add `[None]`."


class DrawsReader:
    """A model takes the sites that it knows one by one. What is then left is the user's own.

    Args:
        draws: a NumPyro `MCMC` that has run, an ArviZ object, or a dict of (chain, draw, ...) arrays by site.
    """

    def __init__(self, draws: Any) -> None:
        self._sites, self._stats = _sites_and_stats(draws)
        self._shape: tuple[int, ...] | None = None

    def __contains__(self, site: str) -> bool:
        return site in self._sites

    def has(self, site: str, shape: tuple[int, ...]) -> bool:
        """Whether a draw of it has this shape."""
        return site in self._sites and np.shape(self._sites[site])[2:] == shape

    def require(self, sites: list[str]) -> None:
        if missing := [site for site in sites if site not in self._sites]:
            raise DataError(
                f"The draws lack the site {preview(missing, 12)}. They have {preview(list(self._sites), 12)}. "
                "If your program computes it from other sites, record it with `numpyro.deterministic`."
            )

    def take(self, site: str, axes: Mapping[str, pd.Index]) -> np.ndarray:
        """The draws of a site that has these axes. Any labels that they carry are joined to the axes' own."""
        self.require([site])
        values = self._sites.pop(site)
        if hasattr(values, "dims"):
            values = _in_order(site, values, axes)
        values = _as_numbers(site, values)
        shape = tuple(map(len, axes.values()))
        if values.ndim < 2 or values.shape[2:] != shape:
            named = ", ".join([*_LEADING, *(f"{len(labels)} of {axis!r}" for axis, labels in axes.items())])
            raise DataError(f"The draws of {site!r} have the shape {values.shape}, and need ({named}). {_BY_CHAIN}")
        self._check_leading(site, values)
        if not np.isfinite(values).all():
            raise DataError(f"Some draws of {site!r} are NaN or infinite. Look at the sampler's run.")
        return values

    @property
    def shape(self) -> tuple[int, int]:
        """(chains, draws), once a site has been taken."""
        assert self._shape is not None
        return self._shape[0], self._shape[1]

    @property
    def method(self) -> GivenDraws:
        return GivenDraws(*self.shape)

    @property
    def stop_reason(self) -> str:
        return f"finished: {self.shape[0]} chains of {self.shape[1]:,} draws, which were given"

    @property
    def stats(self) -> Sites:
        """The sampler's statistics that have one number for each draw."""
        return {name: np.array(values) for name, values in self._stats.items() if np.shape(values) == self.shape}

    def rest(self) -> Sites:
        """The sites that were not taken."""
        found = {}
        for site, values in self._sites.items():
            found[site] = _as_numbers(site, _in_order(site, values, {}) if hasattr(values, "dims") else values)
            self._check_leading(site, found[site])
        return found

    def _check_leading(self, site: str, values: np.ndarray) -> None:
        self._shape = self._shape or values.shape[:2]
        if values.shape[:2] != self._shape or 0 in self._shape:
            raise DataError(
                f"The draws of {site!r} have the shape {values.shape}. Every site needs the same chains and draws, "
                f"and at least one: the first has {self._shape}."
            )


def report_left_out(further: Sites) -> None:
    """Of a file without the data."""
    if further:
        report(f"Your own sites, {preview(list(further))}, could describe single rows, so this file leaves them out.")


def _sites_and_stats(draws: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    if isinstance(draws, MCMC):
        if draws.last_state is None:
            raise ValueError("This `MCMC` has no draws yet. Call its `run` first.")
        fields = draws.get_extra_fields(group_by_chain=True)
        stats = {_ARVIZ_NAMES.get(name, name): x for name, x in fields.items() if hasattr(x, "shape")}
        if "potential_energy" in stats:
            stats["lp"] = -stats.pop("potential_energy")
        return dict(draws.get_samples(group_by_chain=True)), stats
    if not isinstance(draws, Mapping):
        raise TypeError(
            f"`draws` must be a NumPyro `MCMC`, an ArviZ object, or a dict of arrays by site, not {draws!r:.60}."
        )
    if "posterior" in draws and hasattr(draws["posterior"], "data_vars"):
        stats = dict(draws["sample_stats"].data_vars) if "sample_stats" in draws else {}
        return dict(draws["posterior"].data_vars), stats
    return dict(draws), {}


def _as_numbers(site: str, values: Any) -> np.ndarray:
    values = np.array(values)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"The draws of {site!r} must be an array of numbers, not of {values.dtype}.")
    return values


def _in_order(site: str, values: Any, axes: Mapping[str, pd.Index]) -> Any:
    """A `DataArray`. An axis that only counts up, or shares no label with the model's, is taken by position."""
    if not set(_LEADING) <= set(values.dims):
        raise DataError(f"The draws of {site!r} have the axes {values.dims}. Two of them must be 'chain' and 'draw'.")
    values = values.transpose(*_LEADING, *(axes if set(values.dims) == {*_LEADING, *axes} else [...]))
    for name, (axis, wanted) in zip(values.dims[2:], axes.items(), strict=False):
        labels = values[name].to_index()
        positions = labels.map(str).get_indexer_for(wanted.map(str))
        counts_up = labels.equals(pd.RangeIndex(len(labels)))
        if counts_up and name == axis and (positions >= 0).all() and not labels.equals(wanted):
            raise DataError(
                f"The axis {name!r} of {site!r} counts up from 0, and the model's labels are those numbers in another "
                "order. So they may be labels or positions. Give the axis the model's labels, in the model's order."
            )
        if counts_up or (positions < 0).all():
            continue
        if len(positions) != len(labels) or (positions < 0).any():
            differing = labels.map(str).symmetric_difference(wanted.map(str))
            raise DataError(
                f"The labels of {site!r} along {name!r} are not the model's: {preview(differing)} are in only one. "
                "Pass the data that the draws were made from."
            )
        values = values.isel({name: positions})
    return values
