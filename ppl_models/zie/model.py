"""The description of a zero-inflated embedding."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Self

import jax
import numpyro.distributions as dist
import pandas as pd
from numpyro import handlers

from ppl_inference.jobs import check_executor
from ppl_inference.methods import EM, MAP, NUTS, SVI
from ppl_inference.settings import check_choice, check_count, check_method, check_positive
from ppl_inference.shards import ONE_SHARD, Devices, Shards
from ppl_models import hosts
from ppl_models.checkpoints import Where, finished, long_run
from ppl_models.data.corpus import Corpus
from ppl_models.data.interactions import Interactions
from ppl_models.errors import DataError
from ppl_models.params import Prior, check_priors, sample_sites
from ppl_models.storage import storable
from ppl_models.views import Model
from ppl_models.zie import checks, training
from ppl_models.zie.assembly import assemble, check_rows, sites
from ppl_models.zie.batches import Rows
from ppl_models.zie.contexts import POOLING
from ppl_models.zie.exposure import Always, Covariates, Exposure
from ppl_models.zie.fit import ZIEFit
from ppl_models.zie.likelihoods import Bernoulli, Likelihood, Multinomial, Poisson
from ppl_models.zie.schema import Schema, row_labels


@storable
@dataclass(frozen=True, repr=False)
class ZIE(Model):
    """A zero-inflated embedding: each item's value given the rest of its row, if it was exposed at all.

        eta[i, j] = intercept[j] + embedding[j] . pool(context vectors of the row's other items)
        exposed[i, j] ~ Bernoulli(exposure model)
        x[i, j] ~ likelihood(eta[i, j]) if exposed[i, j], else 0

    Args:
        dim: length of the vectors.
        likelihood: the default is `Poisson()` for a matrix and `Bernoulli()` for a corpus.
        exposure: `Covariates()`, `PerItem()`, `Always()` or your own.
        priors: by site name. The scales of "embedding", "context" and "exposure_weights" are chosen on
            validation rows, unless their priors are given here.
        zero_weight: the weight of a zero in training. The default is 1 for a matrix. For a corpus it is
            5 / vocabulary size, and applies to the score as well.
        pooling: the sum of context vectors is divided by 1 ("sum"), by their number ("mean"), or by its
            square root ("sqrt").
        log_counts: weigh a context item by log2(1 + x) and not by x.
        intercept: give each item an intercept in eta.
        window: for a corpus, the context words on each side.
        zero_samples: how many items' zeros a training batch uses. The default for a matrix is all of up to 2,000
            items, or else 512, and for a corpus all of up to 128 words, or else 32. The objective stays unbiased.
    """

    dim: int = 32
    likelihood: Likelihood | Multinomial | None = None
    exposure: Exposure | Always = field(default_factory=Covariates)
    priors: Mapping[str, Prior] = field(default_factory=dict)
    zero_weight: float | None = None
    _: KW_ONLY
    pooling: str = "sqrt"
    log_counts: bool = True
    intercept: bool = True
    window: int = 2
    zero_samples: int | None = None

    def __post_init__(self) -> None:
        check_count("dim", self.dim)
        check_count("window", self.window)
        check_choice("pooling", self.pooling, POOLING)
        if self.zero_weight is not None:
            check_positive("zero_weight", self.zero_weight)
            if isinstance(self.likelihood, Multinomial):
                raise ValueError("`Multinomial()` has no zeros to weigh. Leave `zero_weight` out.")
        if self.zero_samples is not None:
            check_count("zero_samples", self.zero_samples)
        object.__setattr__(self, "priors", dict(self.priors or {}))
        check_priors(self.priors, list(sites(self)))

    @classmethod
    def paper(cls, dim: int, likelihood: Any, exposure: Any, zero_weight: float | None = None) -> Self:
        """Liu and Blei's settings: unit priors, mean pooling of raw counts, no intercept in eta, window 1."""
        if isinstance(exposure, Covariates):
            exposure = replace(exposure, row_size=False)
        model = cls(dim, likelihood, exposure, {}, zero_weight, pooling="mean", log_counts=False, intercept=False)
        free = [site for group in training.free_sites(model).values() for site in group]
        return replace(model, priors=dict.fromkeys(free, dist.Normal(0.0, 1.0)), window=1)

    def fit(
        self,
        data: Interactions | Corpus,
        method: MAP | EM | SVI | NUTS | None = None,
        seed: int = 0,
        *,
        init: ZIEFit | None = None,
        checkpoint: Where = None,
        devices: Devices = None,
        executor: Executor | None = None,
    ) -> ZIEFit:
        """Fit by `method`, which defaults to `MAP()`.

        `init` is an earlier fit to start from, whose prior scales are kept. It may have had other items,
        covariates, likelihood or exposure. `checkpoint` is a file in which the run is kept as it goes:
        the same call then carries on from it, to the same result.

        `devices` share each batch among them. If they are on several hosts, each passes only its own rows.
        `executor` runs the chains of `NUTS`.
        """
        method = MAP() if method is None else method
        check_method(self, method, MAP, EM, SVI, NUTS)
        check_count("seed", seed, least=0)
        check_executor(executor)
        if not isinstance(method, NUTS) and executor is not None:
            raise ValueError(f"{type(method).__name__} is a single job, so it takes `devices`, and no `executor`.")
        if isinstance(method, NUTS) and (checkpoint is not None or devices is not None):
            raise ValueError("NUTS is for small problems, and has no checkpoints or devices. Leave them out.")
        shards = hosts.agree(devices, checkpoint, method, model=self, seed=seed, init=init and init._posterior)
        data = hosts.with_every_item(data, shards)
        model, schema, rows = self._bind(data, shards)
        if isinstance(model.likelihood, Multinomial):
            check_method(model.likelihood, method, MAP, SVI)
        data = _without_unused_columns(data, schema)
        with long_run(checkpoint, method, model, data, seed, init and init._posterior, len(shards)) as states:
            if isinstance(method, NUTS):
                result = training.sample(model, schema, rows, method, seed, init, executor)
            else:
                result = training.optimise(model, schema, rows, method, seed, init, states, shards)
        fit = ZIEFit(
            model,
            method,
            int(seed),
            data,
            pd.DataFrame(result.history),
            result.stop_reason,
            training.site_scales(model, result.scales),
            schema,
            result.posterior,
            {site: param.dims for site, param in sites(model).items()},
        )
        return finished(fit)

    def program(self, data: Interactions | Corpus) -> tuple[Callable[..., None], tuple[Any, ...]]:
        """The plain NumPyro program with its enumerated indicator, and its arguments for all of `data`.

        Called with no argument it samples only the parameters, which is what an autoguide should be built on.
        Scales that `fit` would choose stay at their first guesses.
        """
        model, schema, rows = self._bind(data)
        program = assemble(model, schema)
        priors = training.priors_at(model, training.first_scales(model, program, schema))
        return partial(program, priors), (training.whole_batch(program, rows),)

    def predictive_check(self, data: Interactions, replicates: int = 50, seed: int = 0) -> checks.PredictiveCheck:
        """What the priors expect of `data`. Each cell is drawn given the observed rest of its row."""
        check_count("replicates", replicates)
        model, schema, _ = self._bind(data)
        program = assemble(model, schema)
        priors = training.priors_at(model, training.first_scales(model, program, schema))
        sample = jax.jit(lambda key: handlers.seed(sample_sites, key)(priors, dict(program.shapes)))
        draws = map(sample, jax.random.split(jax.random.key(seed), replicates))
        return checks.run("prior", program, schema, data, draws, seed)

    def _bind(self, data: Interactions | Corpus, shards: Shards = ONE_SHARD) -> tuple[Self, Schema, Rows]:
        default = Bernoulli() if isinstance(data, Corpus) else Poisson()
        model = replace(self, likelihood=copy(self.likelihood or default), exposure=copy(self.exposure))
        schema = Schema.learn(data, model.exposure, model.window, partial(hosts.gather, shards))
        if isinstance(model.likelihood, Multinomial):
            if not isinstance(data, Corpus):
                raise DataError("`Multinomial()` is for a Corpus. For a matrix, use `Poisson()` or `Bernoulli()`.")
            if model.likelihood.candidates > len(schema.items):
                raise DataError(f"There are only {len(schema.items)} words. Lower `Multinomial(candidates=...)`.")
        rows = schema.read(data)
        check_rows(assemble(model, schema), rows, row_labels(data), schema.items)
        return model, schema, rows


def _without_unused_columns(data: Interactions | Corpus, schema: Schema) -> Interactions | Corpus:
    """A fit keeps its data, and should not carry columns that the user chose to leave out."""
    kept, name = copy(data), "metadata" if isinstance(data, Corpus) else "covariates"
    table = getattr(data, name)
    setattr(kept, name, table[[column for column in schema.encoding.sources if column in table]].copy())
    return kept
