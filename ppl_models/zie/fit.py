"""A fitted zero-inflated embedding."""

from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from ppl_inference.methods import EM, MAP, NUTS, SVI
from ppl_inference.posterior import Posterior, Sites
from ppl_inference.settings import check_count
from ppl_models import diagnosis
from ppl_models.data.corpus import Corpus
from ppl_models.data.interactions import Interactions, check_dense
from ppl_models.diagnosis import Diagnosis, Finding
from ppl_models.fits import Fit
from ppl_models.labels import largest
from ppl_models.scores import Score, central_interval, summarise
from ppl_models.storage import MissingPart, require_whole, storable
from ppl_models.zie import baseline, checks, export, predictive, thinning
from ppl_models.zie.assembly import assemble, check_rows, sites
from ppl_models.zie.batches import Rows
from ppl_models.zie.likelihoods import Multinomial
from ppl_models.zie.programs import Program
from ppl_models.zie.schema import Schema, row_labels

if TYPE_CHECKING:
    from ppl_models.zie.model import ZIE

Data = Interactions | Corpus
_PREDICTIVE_DRAWS = 32


@storable
@dataclass(frozen=True, eq=False, repr=False)
class ZIEFit(Fit):
    """What `ZIE.fit` returns. After `SVI` or `NUTS`, probabilities are averaged over 32 draws.

    Attributes:
        vectors: the items' context vectors, which the paper uses for similarity.
        data: the training data, with only the covariates that were used.
        history: the loss, and the validation log-likelihood per row, at each check.
        stop_reason: why the fit ended. It starts with "converged", "max_steps" or "finished".
        prior_scales: by site, the scales of the normal priors that were not given and had to be chosen.
    """

    model: "ZIE"
    method: MAP | EM | SVI | NUTS
    seed: int
    data: Data
    history: pd.DataFrame
    stop_reason: str
    prior_scales: dict[str, float]
    _schema: Schema
    _posterior: Posterior
    _dims: dict[str, tuple[str, ...]]

    def __repr__(self) -> str:
        scales = ", ".join(f"{site} {scale:.2g}" for site, scale in self.prior_scales.items())
        return f"ZIEFit({len(self.items):,} items, dim {self.model.dim}, {self.method!r}; {self.stop_reason}" + (
            f"; prior scales: {scales})" if scales else ")"
        )

    @property
    def items(self) -> pd.Index:
        return self._schema.items

    @property
    def covariates(self) -> list[str]:
        """The names of the exposure model's encoded covariates."""
        return self._schema.covariates

    @property
    def params(self) -> dict[str, Any]:
        """Each site's point estimate: a number, a labelled Series or DataFrame, or else an array."""
        labelled: dict[str, Any] = {}
        for site, value in self._posterior.point.items():
            axes = [self._axes[dim] for dim in self._dims.get(site, ())]
            kind = {1: pd.Series, 2: pd.DataFrame}.get(len(axes))
            labelled[site] = kind(value, *axes, copy=True) if kind else value.copy() if value.ndim else float(value)
        return labelled

    def log_prob(self, data: Data) -> pd.DataFrame | pd.Series:
        """log p(x | the row's other items, covariates) for each cell, NaN where it is masked.

        For a corpus, a Series: each document's sum over its positions, with zeros weighted as in training.
        """
        if isinstance(data, Corpus):
            return self.score(data).by_row["all"].rename("log_prob")
        return self._frame(data, ("observed",), lambda observed: observed, hide_masked=True)

    def predict(self, data: Data) -> pd.DataFrame:
        """P(x > 0 | the row's other items, covariates) for each cell. A corpus has a row for each token."""
        return self._frame(data, ("positive",), np.exp, hide_masked=False)

    def exposure(self, data: Data) -> pd.DataFrame:
        """P(exposed | x, the row's other items, covariates) for each cell. It is 1 where x > 0."""
        return 1 - self._frame(data, ("unexposed_zero", "observed"), _hidden_share, hide_masked=True)

    def why_zero(self, data: Interactions, row: Hashable) -> pd.DataFrame:
        """For each item that `row` lacks: the probability that it was never exposed, and that it would
        have been non-zero if it had been. Items that the row most likely missed by chance come first.
        """
        one = data.select([row])
        rows = self._read(one)
        _, (hidden, observed, positive) = next(self._evaluate(rows, ("hidden", "observed", "positive")))
        if_exposed = np.exp(positive[0]) / np.maximum(-np.expm1(hidden[0]), 1e-37)
        columns = {"never_exposed": _hidden_share(hidden, observed)[0], "nonzero_if_exposed": if_exposed.clip(0, 1)}
        table = pd.DataFrame(columns, self.items)[(rows.values + rows.mask).toarray()[0] == 0]
        return table.sort_values("nonzero_if_exposed", ascending=False, kind="stable")

    def score(self, data: Data) -> Score:
        """Mean held-out log-likelihoods with their standard errors. No dense table of the data is built."""
        rows = self._read(data)
        by_row, share = self._by_row(data, rows)
        unknown = (data.n_tokens if isinstance(data, Corpus) else data.matrix.nnz) - rows.values.nnz
        return Score(**summarise(by_row), n_scored=rows.values.nnz, n_unknown=unknown, bound_holds=share, by_row=by_row)

    def recommend(self, basket: Any, n: int = 10, covariates: Any = None) -> pd.Series:
        """The `n` items that a basket lacks with the highest P(x > 0), and those probabilities.

        Args:
            basket: a list of labels, or a dict of label -> count. For many rows, a list of baskets or
                `Interactions`; the result is then indexed by (row, item).
            covariates: a dict for one basket, or a table for many. `Interactions` bring their own.
                A covariate that is not given takes its training mean.
        """
        data, many = self._schema.read_baskets(basket, covariates)
        rows = self._schema.align(data, self._schema.encode_partly(data.covariates))
        found: list[tuple[np.ndarray, np.ndarray]] = []
        for part, (positive,) in self._evaluate(rows, ("positive",)):
            positive[rows.values[part].nonzero()] = -np.inf
            found += [(best := largest(scores, n), np.exp(scores[best])) for scores in positive]
        items, probabilities = (np.concatenate([np.empty(0, int), *(x[k] for x in found)]) for k in (0, 1))
        index = self.items[items]
        if many:
            owners = data.rows.repeat([len(best) for best, _ in found])
            index = pd.MultiIndex.from_arrays([owners, index], names=[owners.name or "row", index.name or "item"])
        return pd.Series(probabilities, index, name="probability")

    def exposure_effects(self, prob: float = 0.9) -> pd.DataFrame:
        """By (item, covariate), the change in the log-odds of exposure for one standard deviation or level.

        With draws there is also a central interval of probability `prob`. The objective is a
        pseudo-likelihood, so it does not have the usual calibration.
        """
        if self._dims.get("exposure_weights") != ("item", "covariate"):
            raise ValueError("Exposure effects need `exposure=Covariates()`. Other parameters are in `params`.")
        index = pd.MultiIndex.from_product([self.items, self.covariates], names=["item", "covariate"])
        table = pd.DataFrame({"effect": self._posterior.point["exposure_weights"].ravel()}, index)
        if self._posterior.shape != (1, 1) and len(table):
            draws = self._posterior.stack("exposure_weights").reshape(-1, len(table))
            table["lower"], table["upper"] = central_interval(draws, prob)
        return table

    def exposure_by_item(self, data: Data | None = None) -> pd.DataFrame:
        """Each item's share of non-zero rows and mean probability of exposure, by default in the training data."""
        rows, total = self._read(self.data if data is None else data), np.zeros(len(self.items))
        for _, (hidden,) in self._evaluate(rows, ("hidden",)):
            total += -np.expm1(hidden).sum(axis=0, dtype=float)
        recorded = len(rows) - np.bincount(rows.mask.indices, minlength=len(total))
        frequency = np.bincount(rows.values.indices, minlength=len(total)) / np.maximum(recorded, 1)
        return pd.DataFrame({"frequency": frequency, "exposure": total / len(rows)}, self.items)

    def stability(self, item: Hashable, keep: Iterable[float] = (0.01, 0.1), seed: int = 0) -> pd.DataFrame:
        """Refit with only a share of `item`'s non-zeros, for each share in `keep`.

        The item's vector is judged by what it predicts of each other item: `presence_kl` is the mean
        symmetric KL divergence of their presence, and `mean_change` the mean change in their expected count.
        """
        return thinning.stability(self, item, keep, seed)

    def predictive_check(
        self, data: Interactions | None = None, replicates: int = 50, seed: int = 0
    ) -> checks.PredictiveCheck:
        """Compare the data with replicates, in which each cell is drawn given the observed rest of its row."""
        check_count("replicates", replicates)
        draws = islice(cycle(self._posterior.thinned(replicates)), replicates)
        return checks.run("posterior", self._program, self._schema, self.data if data is None else data, draws, seed)  # type: ignore[arg-type]

    def diagnose(self, restarts: int = 2, *, executor: Executor | None = None) -> Diagnosis:
        """Say in plain words whether to trust the fit, and what to do next.

        Chains are judged by R-hat and effective sample size. Any other fit is judged by `restarts` refits on
        four fifths of the data, which take about as long as the fit did; 0 skips them. `executor` runs them.
        """
        if isinstance(self.method, NUTS):
            stats, advice = self._posterior.stats, "Raise `warmup` and `draws`, or use fewer dimensions."
            diverged = int(stats["diverging"].sum())
            remedy = " Raise `target_accept_prob`, or narrow the priors." * (diverged > 0)
            findings = {
                "mixing": diagnosis.chain_mixing(export.invariants(self, None)[0] | {"lp": stats["lp"]}, advice),
                "divergences": Finding(diverged == 0, f"{diverged} draws diverged.{remedy}"),
            }
        else:
            findings = self._diagnose_by_refits(restarts, self._schema.frequency, executor)
        if isinstance(self.data, Interactions):
            try:
                findings["likelihood"] = checks.likelihood_finding(self.predictive_check(replicates=20))
            except (MissingPart, NotImplementedError) as error:
                findings["likelihood"] = Finding(None, str(error) or "The likelihood has no `sample` method.")
        return Diagnosis(findings)

    def to_arviz(
        self,
        items: Iterable[Hashable] | None = None,
        *,
        log_likelihood: bool = False,
        predictive: bool = False,
        raw: bool = False,
    ) -> Any:
        """The draws of what a rotation of the vectors leaves alone. A point estimate is one draw.

        That is every site but the vectors, and the `similarity` of each pair of `items`, which default to the
        five most frequent. The objective is a pseudo-likelihood, so intervals and LOO lack their usual calibration.

        Args:
            log_likelihood: add that of each training row or document, for `az.loo` and `az.compare`.
            predictive: add the statistics of `predictive_check`, observed and for each draw.
            raw: add the vectors, rotated to match across draws and chains.
        """
        return export.export(self, items, log_likelihood, predictive, raw)

    @property
    def _training_data(self) -> Data:
        return self.data

    def _facts(self) -> dict[str, object]:
        return super()._facts() | {f"prior scale of {site}": f"{x:.2g}" for site, x in self.prior_scales.items()}

    def _point_vectors(self) -> tuple[pd.Index, np.ndarray]:
        return self.items, self._posterior.point["context"]

    def _vector_draws(self) -> Iterator[np.ndarray] | None:
        return None if self._posterior.shape == (1, 1) else self._posterior.values("context")

    def _refit(self, data: Data, seed: int) -> "ZIEFit":
        require_whole(self.method)
        chosen = {site: dist.Normal(0.0, scale) for site, scale in self.prior_scales.items()}
        return replace(self.model, priors={**self.model.priors, **chosen}).fit(data, self.method, seed)

    def _check_parts(self) -> None:
        """Parts that were handed back to a loaded fit must have the parameters that it was fitted with."""
        dims = {site: param.dims for site, param in sites(self.model).items()}
        if dims != self._dims:
            raise ValueError(f"The fit has the sites {self._dims}, and these parts {dims}. Pass the ones it used.")

    @cached_property
    def _program(self) -> Program:
        return assemble(self.model, self._schema)

    @property
    def _text_objective(self) -> Any:
        """What, beside the vocabulary, decides the meaning of a score on text."""
        if self._schema.window is None:
            return None
        return self.model.likelihood if isinstance(self.model.likelihood, Multinomial) else self._program.zero_weight

    @property
    def _axes(self) -> dict[str, pd.Index]:
        return {"item": self.items, "covariate": pd.Index(self.covariates), "dim": pd.RangeIndex(self.model.dim)}

    def _read(self, data: Data) -> Rows:
        program, rows = self._program, self._schema.read(data)
        if isinstance(data, Interactions):
            check_rows(program, rows, data.rows, self.items)
        return rows

    def _by_row(self, data: Data, rows: Rows, draws: list[Sites] | None = None) -> tuple[pd.DataFrame, float | None]:
        """`Score.by_row` and `Score.bound_holds`."""
        total, nonzero, holds = np.zeros((3, len(rows)))
        if isinstance(self.model.likelihood, Multinomial):
            for part, (bound, log_holds) in self._evaluate(rows, None, draws):
                total[part], holds[part] = bound, np.exp(log_holds)
            return _tabulate(data, rows, total, total), float(holds.sum() / max(len(rows), 1))
        if rows.windows is not None:
            for part, (observed,) in self._evaluate(rows, ("observed",), draws):
                nonzero[part] = observed[rows.values[part].nonzero()]
                total[part] = nonzero[part] + self._program.zero_weight * (observed.sum(axis=1) - nonzero[part])
        else:
            for part, (observed, positive) in self._evaluate(rows, ("observed", "positive"), draws):
                observed[rows.mask[part].nonzero()] = 0
                i, j = rows.values[part].nonzero()
                total[part] = observed.sum(axis=1, dtype=float)
                nonzero[part] = np.bincount(i, observed[i, j] - positive[i, j], len(observed))
        return _tabulate(data, rows, total, nonzero), None

    def _evaluate(
        self, rows: Rows, names: tuple[str, ...] | None, draws: list[Sites] | None = None
    ) -> Iterator[tuple[slice, list[np.ndarray]]]:
        likelihood, n_rivals = self.model.likelihood, 0
        if isinstance(likelihood, Multinomial):
            if names is not None:
                raise ValueError("`Multinomial()` gives a bound, and no probability for each word. Use `Bernoulli()`.")
            n_rivals = likelihood.candidates - 1
        draws = draws or list(self._posterior.thinned(_PREDICTIVE_DRAWS))
        return predictive.log_probabilities(self._program, draws, rows, names, n_rivals)

    def _frame(self, data: Data, names: tuple[str, ...], combine: Any, hide_masked: bool) -> pd.DataFrame:
        rows = self._read(data)
        check_dense(rows.values.shape, "`score` and `recommend` work at any size; or pass fewer rows at a time.")
        table = np.empty(rows.values.shape)
        for part, quantities in self._evaluate(rows, names):
            table[part] = combine(*quantities)
        if hide_masked:
            table[rows.mask.nonzero()] = np.nan
        if rows.windows is None:
            return pd.DataFrame(table, row_labels(data), self.items)
        owners = row_labels(data).repeat(np.diff(rows.windows.offsets))
        index = pd.MultiIndex.from_arrays([owners, self.items[rows.windows.tokens]], names=["document", "word"])
        return pd.DataFrame(table, index, self.items)

    def _baselines(self, data: Data) -> dict[str, pd.DataFrame]:
        if isinstance(self.model.likelihood, Multinomial):  # its score is a bound, which nothing else shares
            return {}
        rows, weight = self._read(data), self._text_objective or 1.0
        return {"popularity": _tabulate(data, rows, *baseline.popularity(self._schema, rows, weight))}


def _tabulate(data: Data, rows: Rows, total: np.ndarray, nonzero: np.ndarray) -> pd.DataFrame:
    """Sums and counts by the user's own unit: the row of a matrix, or the document."""
    if rows.windows is None:
        n_all, sizes = rows.values.shape[1] - np.diff(rows.mask.indptr), rows.sizes
    else:
        sizes = np.diff(rows.windows.offsets)
        n_all, document = sizes.clip(0, 1), np.repeat(np.arange(len(sizes)), sizes)
        total, nonzero = (np.where(sizes, np.bincount(document, x, len(sizes)), np.nan) for x in (total, nonzero))
    return pd.DataFrame({"all": total, "n_all": n_all, "nonzero": nonzero, "n_nonzero": sizes}, row_labels(data))


def _hidden_share(hidden: np.ndarray, observed: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(hidden - observed, 0))
