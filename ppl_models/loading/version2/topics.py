"""From version 2: the skip-gram family."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppl_models.data.text.documents import as_token
from ppl_models.fitting.summaries import training_reading
from ppl_models.mmsg.answers.stability import similarities
from ppl_models.storage.records import instantiate
from ppl_models.storage.version3 import Record

OMITTED: dict[str, dict[str, Any]] = {
    "gibbs": {"start": "random"},
    "mmsg topic model": {"keywords": None, "power": None},
    "mmsg": {"keywords": None, "power": None},
    "mmsg topic model fit": {"power": 1.0, "variational": None, "counts": None, "coherence": None, "keywords": None},
    "counted draws": {"pooled": None, "stability": None},
    "mmsg fit": {"coherence": None},
    "skip-gram topic model fit": {"table": None},
    "blend": {"product": None},
}


def _topic_fit(fields: dict[str, Any]) -> Record:
    if fields["keywords"] is None:
        fields["keywords"] = _found_keywords(fields["model"].fields["keywords"] or {}, instantiate(fields["corpus"]))
    return Record("mmsg topic model fit", fields)


def _found_keywords(written: dict[str, Any], trained_on: Any) -> dict[str, Any]:
    """The file has only the keywords as written. Each stood for one word, as the default tokeniser spells it."""
    vocabulary = trained_on.vocabulary
    reading = training_reading(trained_on)
    found = {}
    for name, keywords in written.items():
        words = [as_token(x, reading) if isinstance(x, str) and x not in vocabulary else x for x in keywords]
        found[name] = tuple(word for word in words if word in vocabulary)
    return found


def _counted_draws(fields: dict[str, Any]) -> Record:
    if fields["stability"] is None:
        n_topics = fields["contexts"][0].shape[0] // len(fields["for_predictions"])
        last_draws = [stack[-n_topics:] for stack in fields["contexts"]]
        fields["stability"] = np.array([_stability(last_draws, chain) for chain in range(len(last_draws))])
    return Record("counted draws", fields)


def _stability(tables: list[Any], chain: int) -> np.ndarray:
    """What such a file reported, with no text to halve: the mean similarity to each other chain's nearest topic."""
    own = tables[chain]
    totals = own.sum(axis=0, dtype=float)
    nearest = [similarities(own, other, totals).max(axis=1) for other in tables if other is not own]
    if not nearest:
        return np.full(own.shape[0], np.nan)
    return np.where(own.sum(axis=1) > 0, np.mean(nearest, axis=0).clip(0, 1), np.nan)


MIGRATIONS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "mmsg topic model fit": _topic_fit,
    "counted draws": _counted_draws,
}
