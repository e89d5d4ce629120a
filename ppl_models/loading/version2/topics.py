"""From version 2: the skip-gram family."""

from collections.abc import Callable
from typing import Any

from ppl_models.data.text.documents import as_token
from ppl_models.fitting.summaries import training_reading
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


MIGRATIONS: dict[str, Callable[[dict[str, Any]], Any]] = {"mmsg topic model fit": _topic_fit}
