"""The margins as a model of their own: `dim=0`, no row size, and their hierarchical priors written out."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppl_inference.posterior import Posterior, Sites
from ppl_models.core.priors import FAMILIES, find_hyperparameters, has_labels
from ppl_models.zie.answers.learnt import Learnt
from ppl_models.zie.parts.exposure import Covariates
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.training.reading import TrainingData


def on_their_own(margins: Margins) -> Margins:
    """The same regressions and draws, without the column that stood for the row's size."""
    settings = margins.bound.settings
    encoder = margins.encoder
    with_size = [role for role, part in encoder.covariates.items() if part.size_centre is not None]
    if own := [role for role in with_size if type(margins.bound.parts.by_role[role]) is not Covariates]:
        raise ValueError(
            f"Your own {own[0].partition(' ')[0]} takes the row's size, which no model of the margins alone can give "
            "it. Fit it with `row_size = False`."
        )
    if not with_size:
        return Margins(settings, margins.training, margins.with_draws, margins.seed)

    priors = dict(settings.priors)
    if "exposure_weights" in priors:
        priors["exposure_weights"] = _without_last_column(priors["exposure_weights"])
    settings = replace(settings, exposure=replace(settings.exposure, row_size=False), priors=priors)  # type: ignore[type-var]
    covariates = encoder.covariates | {"exposure": replace(encoder.covariates["exposure"], size_centre=None)}
    training = TrainingData(margins.training.source, replace(encoder, covariates=covariates))
    plain = Margins(settings, training, None, margins.seed)
    shapes = plain.shapes | {site: x.shape for site, x in find_hyperparameters(plain.priors, plain.shapes).items()}

    def cut(values: dict[str, Any]) -> Sites:
        return {site: values[site][(..., *map(slice, shape))] for site, shape in shapes.items()}

    def cut_draws(posterior: Posterior | None) -> Posterior | None:
        return posterior and replace(posterior, point=cut(posterior.point), draws=cut(posterior.draws))

    fit = margins.with_draws
    fit = replace(fit, mode=cut(fit.mode), approximation=None, chains=cut_draws(fit.chains), draws=cut_draws(fit.draws))
    return Margins(settings, training, fit, margins.seed)


def as_learnt(margins: Margins, whole: Learnt) -> Learnt:
    """What a fit of just these would have learnt. `whole` is that of the fit whose margins they are."""
    dims, coords = margins.labels
    point = margins.fitted.mode | margins.fixed
    signatures = {role: signature for role, signature in whole.signatures.items() if role != "structure"}
    return Learnt(
        margins.encoder, Posterior(point), margins.bound.dims | dims, coords, None, signatures, margins.fitted
    )


def _without_last_column(prior: Any) -> Any:
    """A prior that has labels is joined by those, and a function is told the shape."""
    if type(prior) not in FAMILIES.values() or has_labels(prior):
        return prior
    numbers = {name: np.asarray(getattr(prior, name)) for name in prior.arg_constraints}
    return type(prior)(**{name: x[..., :-1] if x.shape[-1:] > (1,) else x for name, x in numbers.items()})
