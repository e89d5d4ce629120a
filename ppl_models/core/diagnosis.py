"""Whether to trust a fit, in plain words: the report, and the checks that both model families use."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ppl_inference.arviz import mixing
from ppl_models.core.errors import preview
from ppl_models.core.labels import largest
from ppl_models.core.scores import ratio
from ppl_models.core.vectors import unit_length
from ppl_models.core.views import Viewable

BELOW_BASELINE = "below baseline"  # a reason to stop
MOST_R_HAT = 1.1
LEAST_ESS = 50
LEAST_AGREEMENT = 0.8
_COMPARED_ITEMS = 200


class Finding(NamedTuple):
    """The result of one check. `ok` is None where it has no verdict, as when it could not be made."""

    ok: bool | None
    message: str


class Gains(NamedTuple):
    """By row or document: a fit's log-likelihood less the baseline's, and the count that it is summed over."""

    totals: np.ndarray
    counts: np.ndarray
    unit: pd.Series | None = None

    @classmethod
    def between(cls, fit: pd.DataFrame, baseline: pd.DataFrame) -> Self:
        """From two scores' `by_row`, whose first columns are the log-likelihood and its count."""
        return cls((fit.iloc[:, 0] - baseline.iloc[:, 0]).to_numpy(), fit.iloc[:, 1].to_numpy(), fit.get("unit"))


@dataclass(frozen=True, repr=False)
class Diagnosis(Viewable):
    """What `fit.diagnose()` returns. `findings` maps each check's name to (ok, message)."""

    findings: dict[str, Finding]

    @property
    def flagged(self) -> list[str]:
        """The names of the checks that found a problem."""
        return [name for name, finding in self.findings.items() if finding.ok is False]

    @property
    def ok(self) -> bool:
        """Whether no check found a problem."""
        return not self.flagged

    def _facts(self) -> dict[str, object]:
        marks = {True: "ok", False: "PROBLEM", None: "no verdict"}
        verdict = "No check found a problem." if self.ok else f"Take care: see {', '.join(self.flagged)}."
        return {"verdict": verdict} | {name: f"[{marks[ok]}] {text}" for name, (ok, text) in self.findings.items()}

    def __repr__(self) -> str:
        lines = [f"{name}: {text}" for name, text in self._facts().items()]
        return "\n".join(textwrap.fill(line, 100, subsequent_indent="    ") for line in lines)


def convergence(stop_reason: str) -> Finding:
    kind, _, detail = stop_reason.partition(": ")
    if kind == "converged":
        return Finding(True, f"{detail.capitalize()}.")
    if kind == BELOW_BASELINE:
        return Finding(False, f"The run ended below the baseline: {detail}.")
    return Finding(False, f"The run was cut short: {detail}.")


def chain_mixing(draws: Mapping[str, np.ndarray], advice: str) -> Finding:
    """R-hat and effective sample size of (chains, draws, ...) arrays."""
    n_chains, n_draws = next(iter(draws.values())).shape[:2]
    if n_chains < 2 or n_draws < 4:
        return Finding(False, "Nothing shows that the sampler has mixed: that takes at least 2 chains of 4 draws.")
    table = mixing(draws)
    if not table:
        return Finding(True, "Every draw of every chain is the same, as on a very sharp posterior.")
    bad = [name for name, (r_hat, ess) in table.items() if r_hat > MOST_R_HAT or ess < LEAST_ESS]
    figures = (
        f"The largest R-hat is {max(r_hat for r_hat, _ in table.values()):.2f} (limit {MOST_R_HAT}), and the smallest "
        f"effective sample size {min(ess for _, ess in table.values()):.0f} (limit {LEAST_ESS})."
    )
    if not bad:
        return Finding(True, figures)
    good = [name for name in table if name not in bad]
    agreed = f" They do agree on {preview(good, 10)}." if good else ""
    return Finding(False, f"The chains have not mixed on {preview(bad, 10)}.{agreed} {figures} {advice}")


def divergences(n_diverged: int) -> Finding:
    if n_diverged == 0:
        return Finding(True, "0 draws diverged.")
    return Finding(False, f"{n_diverged} draws diverged. Raise `target_accept_prob`, or narrow the priors.")


def agreement(runs: Sequence[np.ndarray], frequency: np.ndarray, between: str, advice: str) -> Finding:
    """Do these sets of vectors give the frequent items the same cosines?"""
    chosen = largest(frequency, _COMPARED_ITEMS)
    if len(runs) < 2 or len(chosen) < 3:
        return Finding(None, f"There are too few {between} or items to compare.")
    centred_cosines = []
    for run in runs:
        directions = unit_length(run[chosen])
        cosines = (directions @ directions.T)[np.triu_indices(len(chosen), 1)]
        centred_cosines.append(unit_length(cosines - cosines.mean()))
    worst = min(float(a @ b) for a, b in combinations(centred_cosines, 2))
    figure = f"Between {between}, the similarities of the {len(chosen)} most frequent items correlate at {worst:.2f}"
    if worst >= LEAST_AGREEMENT:
        return Finding(True, f"{figure} or more.")
    return Finding(False, f"{figure}, so lists of neighbours are partly chance. {advice}")


def overfitting(trained: Gains, held_out: Gains) -> Finding:
    """Does a refit keep its gain over the frequency baseline on rows that it has not seen?"""
    seen, _ = ratio(*trained)
    unseen, error = ratio(*held_out)
    figures = f"gains {seen:.3g} over plain frequencies on its training data, and {unseen:.3g} on data held out from it"
    if np.isnan(error):
        return Finding(None, "Too little data could be held out.")
    if seen > 0 and unseen + 2 * error < seen / 2:
        return Finding(False, f"A refit {figures}. Use a narrower prior, fewer dimensions, or `validation` above 0.")
    if unseen <= 2 * error:
        return Finding(False, f"A refit {figures}. That is no clear gain: mend any other problem, or change the model.")
    return Finding(True, f"A refit {figures}.")


def embedding(with_vectors: Gains, without_vectors: Gains) -> Finding:
    """Does a refit beat the same model at `dim=0`, on rows that neither has seen?"""
    gain, error = ratio(with_vectors.totals - without_vectors.totals, with_vectors.counts, with_vectors.unit)
    if np.isnan(error):
        return Finding(None, "Too little data could be held out.")
    figures = f"On held-out rows, a refit gains {gain:.2g} ± {error:.2g} over the same model with `dim=0`."
    if gain > 2 * error:
        return Finding(True, figures)
    return Finding(False, f"{figures} The vectors add nothing clear, so do not read their neighbours. Use `dim=0`.")
