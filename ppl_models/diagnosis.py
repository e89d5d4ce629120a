"""Whether to trust a fit, in plain words: the report, and the checks that both model families use."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ppl_inference.diagnostics import mixing
from ppl_models.errors import some
from ppl_models.labels import largest
from ppl_models.scores import ratio
from ppl_models.vectors import unit
from ppl_models.views import Viewable

MOST_R_HAT = 1.1
LEAST_ESS = 50
LEAST_AGREEMENT = 0.8
_COMPARED_ITEMS = 200


class Finding(NamedTuple):
    ok: bool | None  # None where the check could not be made
    message: str


@dataclass(frozen=True, repr=False)
class Diagnosis(Viewable):
    """What `fit.diagnose()` returns. `findings` maps each check's name to (ok, message)."""

    findings: dict[str, Finding]

    @property
    def flagged(self) -> list[str]:
        return [name for name, finding in self.findings.items() if finding.ok is False]

    @property
    def ok(self) -> bool:
        return not self.flagged

    def _facts(self) -> dict[str, object]:
        marks = {True: "ok", False: "PROBLEM", None: "not checked"}
        verdict = "No check found a problem." if self.ok else f"Take care: see {', '.join(self.flagged)}."
        return {"verdict": verdict} | {name: f"[{marks[ok]}] {text}" for name, (ok, text) in self.findings.items()}

    def __repr__(self) -> str:
        return "\n".join(textwrap.fill(f"{k}: {v}", 100, subsequent_indent="    ") for k, v in self._facts().items())


def convergence(stop_reason: str) -> Finding:
    kind, _, detail = stop_reason.partition(": ")
    if kind == "converged":
        return Finding(True, f"{detail.capitalize()}.")
    return Finding(False, f"The run was cut short: {detail}.")


def chain_mixing(draws: Mapping[str, np.ndarray], advice: str) -> Finding:
    """R-hat and effective sample size of (chains, draws, ...) arrays."""
    n_chains, n_draws = next(iter(draws.values())).shape[:2]
    if n_chains < 2 or n_draws < 4:
        return Finding(False, "Nothing shows that the sampler has mixed: that takes at least 2 chains of 4 draws.")
    table = mixing(draws)
    bad = [name for name, (r_hat, ess) in table.items() if r_hat > MOST_R_HAT or ess < LEAST_ESS]
    figures = (
        f"The largest R-hat is {max(r_hat for r_hat, _ in table.values()):.2f} (limit {MOST_R_HAT}), and the smallest "
        f"effective sample size {min(ess for _, ess in table.values()):.0f} (limit {LEAST_ESS})."
    )
    if not bad:
        return Finding(True, figures)
    good = [name for name in table if name not in bad]
    agreed = f" They do agree on {some(good, 10)}." if good else ""
    return Finding(False, f"The chains have not mixed on {some(bad, 10)}.{agreed} {figures} {advice}")


def agreement(runs: Sequence[np.ndarray], frequency: np.ndarray, between: str, advice: str) -> Finding:
    """Do these sets of vectors give the frequent items the same cosines?"""
    chosen = largest(frequency, _COMPARED_ITEMS)
    if len(runs) < 2 or len(chosen) < 3:
        return Finding(None, f"There are too few {between} or items to compare.")
    cosines = [(unit(run[chosen]) @ unit(run[chosen]).T)[np.triu_indices(len(chosen), 1)] for run in runs]
    worst = min(float(unit(a - a.mean()) @ unit(b - b.mean())) for a, b in combinations(cosines, 2))
    figure = f"Between {between}, the similarities of the {len(chosen)} most frequent items correlate at {worst:.2f}"
    if worst >= LEAST_AGREEMENT:
        return Finding(True, f"{figure} or more.")
    return Finding(False, f"{figure}, so lists of neighbours are partly chance. {advice}")


def overfitting(trained: tuple[np.ndarray, np.ndarray], held_out: tuple[np.ndarray, np.ndarray]) -> Finding:
    """Each argument is (gains in log-likelihood over the frequency baseline, counts), by row."""
    (seen, _), (unseen, error) = ratio(*trained), ratio(*held_out)
    figures = f"gains {seen:.3g} over plain frequencies on its training data, and {unseen:.3g} on data held out from it"
    if np.isnan(error):
        return Finding(None, "Too little data could be held out.")
    if seen > 0 and unseen + 2 * error < seen / 2:
        return Finding(False, f"A refit {figures}. Use a narrower prior, fewer dimensions, or `validation` above 0.")
    if unseen <= 0:
        return Finding(False, f"A refit {figures}. That is no gain: mend any other problem, or change the model.")
    return Finding(True, f"A refit {figures}.")
