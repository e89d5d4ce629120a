"""What the user chose for a model, and the parts and the pooling that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from ppl_models.core.priors import Prior
from ppl_models.zie.parts.contracts import Exposure, Likelihood, Parts, Structure, Term
from ppl_models.zie.parts.exposure import Covariates
from ppl_models.zie.parts.likelihoods import Multinomial, Poisson
from ppl_models.zie.training.layouts.cells import POOLING_POWERS, Pooling
from ppl_models.zie.training.layouts.encoder import Encoder


@dataclass(frozen=True, repr=False)
class ModelSettings:
    """The fields of `ZIE`, which documents them. The code under the model takes these."""

    dim: int = 32
    likelihood: Likelihood | Multinomial | None = None
    exposure: Exposure = field(default_factory=Covariates)
    priors: Mapping[str, Prior] = field(default_factory=dict)
    zero_weight: float | None = None
    _: KW_ONLY
    terms: Sequence[Term] = ()
    structure: Structure | None = None
    pooling: str = "sqrt"
    log_counts: bool = True
    intercept: bool = True
    window: int = 2
    zero_samples: int | None = None
    centre: bool | None = None
    margins_first: bool = True


def parts_of(settings: ModelSettings, encoder: Encoder | None = None) -> Parts:
    """Until there is data to decide the default likelihood, Poisson stands in for it."""
    likelihood = Poisson() if settings.likelihood is None else settings.likelihood
    of_items = () if encoder is None else (encoder.feature_values, encoder.trait_values)
    return Parts(tuple(settings.terms), settings.structure, likelihood, settings.exposure, *of_items)


def pooling_for(settings: ModelSettings, encoder: Encoder) -> Pooling:
    counts = encoder.counts
    by_role = encoder.covariates.items()
    amount = 1.0
    if encoder.support.is_continuous and counts.log_mean is not None:
        amount = float(np.exp(np.average(counts.log_mean, weights=counts.frequency)))
    return Pooling(
        power=POOLING_POWERS[settings.pooling],
        log_counts=settings.log_counts,
        amount=amount,
        # A power of 2, because it is compiled in, and the folds of one data set should not each compile anew.
        fixed_size=2.0 ** round(np.log2(max(counts.mean_size, 1))) if settings.centre else None,
        size_centres=tuple((role, part.size_centre) for role, part in by_role if part.size_centre is not None),
        cell_positions=tuple((role, part.cell_positions) for role, part in by_role if part.cells),
    )
