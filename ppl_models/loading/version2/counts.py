"""From version 2: zero-inflated embeddings."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from ppl_models.core.errors import quietly
from ppl_models.storage.records import instantiate, saved_as
from ppl_models.storage.version3 import Record
from ppl_models.zie.fit import ZIEFit
from ppl_models.zie.parts.distribution import Support
from ppl_models.zie.parts.exposure import Occupancy
from ppl_models.zie.training.layouts.expectations import PRESENCE, LinearMeans
from ppl_models.zie.training.reading import with_expectations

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


@saved_as("logistic means")
class LogisticMeans(LinearMeans):
    """Those of some older fits, whose vectors were trained beside expectations of this form."""

    def link(self, predictor: np.ndarray, maxima: np.ndarray) -> np.ndarray:
        return maxima * expit(predictor)

    def sizes(self, design: np.ndarray, maxima: np.ndarray) -> np.ndarray:
        return self.link(design @ self.weights[PRESENCE].T, maxima[PRESENCE]).sum(axis=1)


def _renamed(kind: str, **new_names: str) -> Callable[[dict[str, Any]], Record]:
    return lambda fields: Record(kind, {new_names.get(name, name): value for name, value in fields.items()})


def _model(fields: dict[str, Any]) -> Record:
    return Record("zie", fields | {"margins_first": True})


def _encoder(fields: dict[str, Any]) -> Record:
    """Linear means had the maxima among their own fields, and no support meant counts from 0."""
    fields["maxima"] = fields.pop("ceilings")
    fields["support"] = fields["support"] or Support()
    if fields["means"] is not None:
        means = dict(fields["means"].fields)
        fields["maxima"] = means.pop("ceilings")
        fields["means"] = Record("logistic means" if means.pop("is_logistic") else "linear means", means)
    counts = fields["counts"].fields
    if fields["layout"].kind == "text layout":
        counts["n_rows"] = counts["value_counts"][1.0]
    return Record("encoder", fields)


def _fit(fields: dict[str, Any]) -> ZIEFit:
    """The size of the data used to decide whether expectations were the margins'. Now the model says so."""
    fields["learnt"] = fields.pop("estimate")
    fit = instantiate(Record("zie fit", fields))
    encoder = fit.learnt.encoder
    if not encoder.layout.zeros_are_data:
        return fit
    vars(fit.model)["margins_first"] = encoder.means is None and encoder.maxima is not None
    if encoder.counts.n_rows is None:  # the oldest files have their data, and fewer of its totals
        encoder = replace(encoder, counts=encoder.layout.count_items(fit.data))
    if encoder.maxima is None:
        with quietly():
            encoder = with_expectations(fit.model, encoder, encoder.read(fit.data))
    margins = fit.learnt.margins
    if margins is not None and isinstance(fit.model.exposure, Occupancy):  # one copula served occupancy and visits
        margins = replace(margins, occupancy_loadings=margins.loadings)
    if margins is not None and fit.has_data:
        margins = replace(margins, loadings=None, occupancy_loadings=None)
    return replace(fit, learnt=replace(fit.learnt, encoder=encoder, margins=margins))


MIGRATIONS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "zie": _model,
    "schema": _encoder,
    "site layout": _renamed("site layout", held="hyper"),
    "laplace": _renamed("laplace", held="hyper"),
    "zie estimate": _renamed("zie learnt", schema="encoder", given_others="given_context"),
    "zie fit": _fit,
}
