"""How often a 90% interval about words holds what other samples of the same text give.

The paragraphs of State of the Union are dealt at random into five samples, and each is fitted alone. The first one's
intervals are set against the mean of the other four. That mean has an error too, so a true interval holds it 86% of
the time.
"""

from typing import Any

import numpy as np
import pandas as pd

import ppl_models as ppl
from common import QUICK, show

SAMPLES = 5
AXES = [(["war", "army"], ["peace"]), (["foreign"], ["domestic", "home"]), (["tax", "revenue"], ["law", "court"])]


def coverage(table: pd.DataFrame, others: list[pd.Series]) -> pd.Series:
    """For each row of the table that all the others have."""
    truth = pd.concat([other.reindex(table.index) for other in others], axis=1).dropna().mean(axis=1)
    return truth.between(table["lower"][truth.index], table["upper"][truth.index])


def most_similar(fits: list[Any], words: pd.Index, source: str | bool = True) -> pd.Series:
    everything = len(fits[0].vocabulary)
    covered = []
    for word in words:
        table = fits[0].vectors.most_similar(word, uncertainty=source, refits=4 if QUICK else None)
        covered.append(coverage(table, [fit.vectors.most_similar(word, everything) for fit in fits[1:]]))
    return pd.concat(covered)


def neighbours(fits: list[Any], words: pd.Index) -> pd.Series:
    everything = len(fits[0].vocabulary)
    covered = []
    for word in words:
        others = [fit.neighbours(word, "late", n=everything)["cosine"] for fit in fits[1:]]
        covered.append(coverage(fits[0].neighbours(word, "late"), others))
    return pd.concat(covered)


def axis(fits: list[Any], ends: tuple[list[str], list[str]]) -> pd.Series:
    return coverage(fits[0].axis(*ends), [fit.axis(*ends)["score"] for fit in fits[1:]])


def changes(fits: list[Any]) -> pd.Series:
    return coverage(fits[0].changes("late"), [fit.changes("late")["change"] for fit in fits[1:]])


def samples() -> list[ppl.Corpus]:
    if QUICK:
        corpus = ppl.simulate_corpus(300).corpus
        late = corpus.metadata["group"] == "b"
    else:
        corpus = ppl.datasets.state_of_the_union(paragraphs=True, min_count=50)
        late = corpus.metadata["year"] >= 1900
    corpus = ppl.Corpus(corpus, {"late": late.to_numpy()})
    dealt = np.random.default_rng(0).permutation(len(corpus)) % SAMPLES
    return [corpus.select(corpus.ids[dealt == sample]) for sample in range(SAMPLES)]


if __name__ == "__main__":
    model = ppl.MMSG(5, 4) if QUICK else ppl.MMSG(50, 32)
    fits = [model.fit(sample, seed=seed) for seed, sample in enumerate(samples())]
    topic_fits = [fit.topic_fit for fit in fits]
    frequent = fits[0].corpus.counts.nlargest(2 if QUICK else 300).index
    covered = {
        "most_similar, MMSG": most_similar(fits, frequent),
        "most_similar, topic model": most_similar(topic_fits, frequent),
        "most_similar, SkipGram": most_similar([ppl.SkipGram(model.dim).fit(fit.corpus) for fit in fits], frequent),
        "most_similar, topic model, posterior": most_similar(topic_fits, frequent, "posterior"),
        "neighbours": neighbours(fits, frequent[::5]),
        "axis": pd.concat(axis(fits, ends) for ends in ([(["t0w0"], ["t1w0"])] if QUICK else AXES)),
        "changes": changes(fits),
    }
    show("Coverage", pd.DataFrame({name: {"coverage": x.mean(), "intervals": len(x)} for name, x in covered.items()}).T)
