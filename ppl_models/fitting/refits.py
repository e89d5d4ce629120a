"""Fit a model again, from other seeds or to resampled data, to see how far its results move."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl_inference.arguments import check_choice, check_count
from ppl_inference.runtime.executors import as_finished, run_all
from ppl_models.core import diagnosis
from ppl_models.core.diagnosis import Finding, Gains
from ppl_models.core.errors import DataError, MissingPart, quietly
from ppl_models.core.vectors import VectorReplicates
from ppl_models.data.resampling import bootstrap, split_keeping_items
from ppl_models.fitting.base import never_saved
from ppl_models.fitting.summaries import require_data

_FEWEST_ROWS = 10
_HELD_OUT = 0.2
_REPLICATES = 20


class Refit(NamedTuple):
    """What is wanted of one refit."""

    vectors: np.ndarray
    gains: Callable[[Any], Gains | None]  # over the frequency baseline, on some data; None where it has no baseline


class Refits:
    """The refits of one fit, which are remembered.

    Args:
        refit: `refit(data, seed)` fits the same model by the same method, and keeps whatever the fit chose.
        data, seed: the fit's own. With only a summary of the data, there are draws and no refits.
        vector_draws: gives the vectors in each posterior draw, or None where there are no draws.
        without_vectors: like `refit`, for the model without its embedding, if it has such a form.
    """

    def __init__(
        self,
        refit: Callable[[Any, int], Refit],
        data: Any,
        seed: int,
        vector_draws: Callable[[], Iterator[np.ndarray] | None] = lambda: None,
        without_vectors: Callable[[Any, int], Refit] | None = None,
    ) -> None:
        self._without_vectors = without_vectors
        self._refit = refit
        self._data = data
        self._seed = seed
        self._vector_draws = vector_draws
        self._vectors: dict[tuple[str, int], np.ndarray] = {}
        self._findings: dict[int, dict[str, Finding]] = {}

    def vector_replicates(self, source: str, n: int | None, executor: Executor | None) -> VectorReplicates:
        n = _REPLICATES if n is None else n
        check_choice("uncertainty", source, ("auto", "posterior", "restarts", "bootstrap"))
        check_count("refits", n, least=2)
        if source in ("auto", "posterior"):
            draws = self._vector_draws()
            if draws is not None:
                return VectorReplicates("posterior", draws)
            if source == "posterior":
                raise ValueError("This fit is a point estimate, with no posterior. Ask for 'bootstrap' or 'restarts'.")
            source = "bootstrap"
        data = require_data(self._data)
        jobs = {
            (source, i): partial(_refit_vectors, self._refit, data, self._new_seed(i), source == "bootstrap")
            for i in range(n)
            if (source, i) not in self._vectors
        }
        self._vectors.update(as_finished(jobs, executor))
        return VectorReplicates(source, [self._vectors[source, i] for i in range(n)])

    def findings(self, restarts: int, frequency: np.ndarray, executor: Executor | None) -> dict[str, Finding]:
        """The checks "overfitting", "restarts" and perhaps "embedding", from refits on four fifths of the data."""
        check_count("restarts", restarts, least=0)
        if restarts == 0:
            return _not_checked("`restarts` is 0.")
        if len(require_data(self._data)) < _FEWEST_ROWS:
            return _not_checked(f"Refits need at least {_FEWEST_ROWS} rows or documents.")
        if restarts not in self._findings:
            try:
                self._findings[restarts] = self._check(restarts, frequency, executor)
            except (DataError, MissingPart) as error:
                return _not_checked(f"No refit: {error}")
        return dict(self._findings[restarts])

    def _check(self, restarts: int, frequency: np.ndarray, executor: Executor | None) -> dict[str, Finding]:
        with quietly():
            train, test = split_keeping_items(self._data, _HELD_OUT)
        # Only the first refit is scored.
        jobs = [partial(_refit_and_score, self._refit, train, self._new_seed(0), [train, test])]
        jobs += [partial(_refit_and_score, self._refit, train, self._new_seed(i), []) for i in range(1, restarts)]
        if self._without_vectors is not None:
            jobs.append(partial(_refit_and_score, self._without_vectors, train, self._new_seed(0), [test]))
        results = run_all(jobs, executor)

        trained, held_out = results[0][1]
        if trained is None or held_out is None:
            overfitting = Finding(None, "This model's score has no baseline.")
        else:
            overfitting = diagnosis.overfitting(trained, held_out)
        advice = "Use fewer dimensions or more data, and ask `most_similar` for its `uncertainty`."
        runs = [vectors for vectors, _ in results[:restarts]]
        findings = {"overfitting": overfitting, "restarts": diagnosis.agreement(runs, frequency, "restarts", advice)}
        for _, (plain,) in results[restarts:]:
            if held_out is not None and plain is not None:
                findings["embedding"] = diagnosis.embedding(held_out, plain)
        return findings

    def _new_seed(self, i: int) -> int:
        return int(np.random.default_rng([self._seed, i]).integers(2**31))


def _refit_vectors(refit: Callable[[Any, int], Refit], data: Any, seed: int, resample: bool) -> np.ndarray:
    if resample:
        data = bootstrap(data, np.random.default_rng(seed))
    return _refit_and_score(refit, data, seed, [])[0]


def _refit_and_score(
    refit: Callable[[Any, int], Refit], data: Any, seed: int, to_score: list[Any]
) -> tuple[np.ndarray, list[Gains | None]]:
    with quietly(), never_saved():  # the reports would repeat those of the first fit
        result = refit(data, seed)
        return result.vectors, [result.gains(part) for part in to_score]


def _not_checked(reason: str) -> dict[str, Finding]:
    return dict.fromkeys(("overfitting", "restarts"), Finding(None, reason))
