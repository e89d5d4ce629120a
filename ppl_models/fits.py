"""What every fit can do, whichever family it belongs to."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ppl_inference.jobs import as_finished, run_all
from ppl_inference.settings import check_choice, check_count
from ppl_models import diagnosis, storage
from ppl_models.diagnosis import Diagnosis, Finding
from ppl_models.errors import DataError, quietly
from ppl_models.vectors import Vectors
from ppl_models.views import Viewable

_FEWEST_ROWS = 10


class Scorer(ABC):
    """Whatever `compare` takes and `load` gives."""

    @abstractmethod
    def score(self, data: Any, /) -> Any: ...

    @abstractmethod
    def _baselines(self, data: Any, /) -> dict[str, pd.DataFrame]:
        """`Score.by_row` for predicting from training frequencies alone, under that baseline's name."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `ppl.load` opens. It holds the training data too, the text of a corpus included."""
        storage.write(self, path)

    def __getstate__(self) -> dict[str, Any]:
        return storage.state(self)


class Fit(Scorer, Viewable):
    """A fitted model. Subclasses are frozen dataclasses with `model`, `method` and `seed`."""

    @property
    @abstractmethod
    def _training_data(self) -> Any: ...

    @abstractmethod
    def _point_vectors(self) -> tuple[pd.Index, np.ndarray]: ...

    @abstractmethod
    def _refit(self, data: Any, seed: int) -> "Fit":
        """The same model and method on other data, keeping whatever this fit chose."""

    def _vector_draws(self) -> Iterator[np.ndarray] | None:
        """The vectors in each posterior draw, where there are draws."""
        return None

    @cached_property
    def vectors(self) -> Vectors:
        """One vector for each item or word. The fit's class says which."""
        return Vectors(*self._point_vectors(), self._replicas)

    def _facts(self) -> dict[str, object]:
        names = ("model", "method", "seed", "stop_reason")
        facts = {name.replace("_", " "): getattr(self, name) for name in names if hasattr(self, name)}
        return facts | {"trained on": self._training_data}

    def _replicas(self, source: str, n: int, executor: Executor | None) -> tuple[str, Iterator[np.ndarray]]:
        check_choice("uncertainty", source, ("auto", "posterior", "restarts", "bootstrap"))
        check_count("refits", n, least=2)
        if source in ("auto", "posterior") and (draws := self._vector_draws()) is not None:
            return "posterior", draws
        if source == "posterior":
            raise ValueError("This fit is a point estimate, with no posterior. Ask for 'bootstrap' or 'restarts'.")
        source = "restarts" if source == "restarts" else "bootstrap"
        jobs = {(source, i): partial(self._replica, source, i) for i in range(n) if (source, i) not in self._memo}
        self._memo.update(as_finished(jobs, executor))
        return source, (self._memo[source, i] for i in range(n))

    def _replica(self, source: str, i: int) -> np.ndarray:
        data = self._training_data
        if source == "bootstrap":
            data = data._resample(np.random.default_rng(self._new_seed(i)))
        return self._restart(data, i).vectors.values

    def _restart(self, data: Any, i: int) -> "Fit":
        with quietly():
            return self._refit(data, self._new_seed(i))

    @cached_property
    def _memo(self) -> dict[Any, Any]:
        return {}

    def _new_seed(self, i: int) -> int:
        return int(np.random.default_rng([vars(self)["seed"], i]).integers(2**31))

    def _diagnose_by_refits(
        self, restarts: int, frequency: np.ndarray, executor: Executor | None
    ) -> dict[str, Finding]:
        """For an optimiser's result: refit on four fifths of the data, from `restarts` other seeds."""
        check_count("restarts", restarts, least=0)
        findings = {"convergence": diagnosis.convergence(vars(self)["stop_reason"])}
        if restarts == 0 or len(self._training_data) < _FEWEST_ROWS:
            reason = "`restarts` is 0." if restarts == 0 else f"Refits need at least {_FEWEST_ROWS} rows or documents."
            return findings | dict.fromkeys(("overfitting", "restarts"), Finding(None, reason))
        if ("diagnosis", restarts) not in self._memo:
            try:
                with quietly():
                    self._memo["diagnosis", restarts] = self._check_refits(restarts, frequency, executor)
            except (DataError, storage.MissingPart) as error:
                return findings | dict.fromkeys(("overfitting", "restarts"), Finding(None, f"No refit: {error}"))
        return findings | self._memo["diagnosis", restarts]

    def _check_refits(self, restarts: int, frequency: np.ndarray, executor: Executor | None) -> dict[str, Finding]:
        train, test = self._training_data._split_keeping_items(0.2)
        fits = run_all([partial(self._restart, train, i) for i in range(restarts)], executor)
        advice = "Use fewer dimensions or more data, and ask `most_similar` for its `uncertainty`."
        findings = {
            "restarts": diagnosis.agreement([fit.vectors.values for fit in fits], frequency, "restarts", advice)
        }
        gains = [fits[0]._gains(part) for part in (train, test)]
        if gains[0] is None or gains[1] is None:
            return {"overfitting": Finding(None, "This model's score has no baseline.")} | findings
        return {"overfitting": diagnosis.overfitting(gains[0], gains[1])} | findings

    def _gains(self, data: Any, **options: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """By row: the log-likelihood less the baseline's, and the count that it is over."""
        ours = self.score(data, **options).by_row
        for theirs in self._baselines(data, **options).values():
            return (ours.iloc[:, 0] - theirs.iloc[:, 0]).to_numpy(), ours.iloc[:, 1].to_numpy()
        return None

    @abstractmethod
    def diagnose(self) -> Diagnosis:
        """Say in plain words whether to trust the fit, and what to do next."""
