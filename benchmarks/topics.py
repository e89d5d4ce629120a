"""Whether a topic's stability foretells another seed, and how often intervals for prevalence hold the truth."""

import numpy as np
import pandas as pd
from scipy import sparse

import ppl_models as ppl
from common import QUICK, arguments, show
from meaning_data import irish_debates
from ppl_models.meaning.groups import Grouping
from ppl_models.meaning.prevalence import prevalence_table
from ppl_models.meaning.topics import STABLE, UNSTABLE
from ppl_models.mmsg.mixed_fit import MixedFit

TOP_WORDS = 10
FOUND_AGAIN = 5  # top words in common
GROUPS_DRAWN = 20 if QUICK else 200
COMPARISONS = {
    "two groups": pd.Index(list("ab")),
    "ten groups": pd.Index(list("abcdefghij")),
    "ten periods": pd.RangeIndex(10),
}


def between_seeds(first: MixedFit, second: MixedFit) -> pd.DataFrame:
    """By band of stability in the first fit: how many top words a topic shares with its best match in the second."""
    table = first.topic_table(TOP_WORDS).dropna(subset="stability")
    others = [set(words) for words in second.topic_table(TOP_WORDS)["words"]]
    shared = table["words"].map(lambda words: max(len(other.intersection(words)) for other in others))
    bands = shared.groupby(pd.cut(table["stability"], [0, UNSTABLE, STABLE, np.inf], right=False), observed=False)
    found_again = bands.agg(lambda counts: (counts >= FOUND_AGAIN).mean())
    return pd.DataFrame({"topics": bands.size(), "words shared": bands.mean(), "found again": found_again})


def shuffled(corpus: ppl.Corpus) -> ppl.Corpus:
    """The same words and lengths, with no topics left to find."""
    documents = list(corpus)
    words = np.random.default_rng(0).permutation(np.concatenate(documents))
    return ppl.Corpus(np.split(words, np.cumsum([len(document) for document in documents])[:-1]))


def coverage(fit: MixedFit, unit: pd.Series, labels: pd.Index, n_units: int) -> float:
    """Draw `n_units` units for each label, with replacement: how often do the intervals hold the whole text's shares?

    A fit has each document once, so the groups are made from its documents' counts.
    """
    lengths = pd.Series([len(words) for words in fit.corpus], fit.corpus.ids)
    by_unit = fit.document_topics().mul(lengths, axis=0).groupby(unit).sum().round()
    truth = by_unit.sum() / by_unit.sum().sum()
    true_shares = np.tile(truth, len(labels))
    units = np.arange(len(labels) * n_units)
    grouping = Grouping(labels, units // n_units, units)
    rng, covered = np.random.default_rng(0), []
    for _ in range(GROUPS_DRAWN // len(labels)):
        counts = sparse.csr_array(rng.choice(by_unit.to_numpy(), len(units)))
        table = prevalence_table(counts, truth.index, grouping, None, 0.9)
        covered.append(np.mean((table["lower"] <= true_shares) & (true_shares <= table["upper"])))
    return float(np.mean(covered))


def coverages(fit: MixedFit, unit: pd.Series) -> pd.DataFrame:
    rows = {
        name: {n_units: coverage(fit, unit, labels, n_units) for n_units in (2, 5, 20, 100)}
        for name, labels in COMPARISONS.items()
    }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    irish = irish_debates(arguments(__doc__).folder)
    studies = {"Irish debates": (irish, 10 if QUICK else 50)}
    if not QUICK:
        studies["State of the Union"] = (ppl.datasets.state_of_the_union(), 200)
    for name, (corpus, n_topics) in studies.items():
        model = ppl.MMSGTopicModel(n_topics)
        first, second = (model.fit(corpus, seed=seed) for seed in (0, 1))
        show(f"{name}, {corpus.n_tokens:,} tokens, {n_topics} topics: another seed", between_seeds(first, second))
        stability = model.fit(shuffled(corpus)).topic_table()["stability"]
        show("Stability with the words shuffled", stability.agg(["median", "max"]).to_frame())
        show("Coverage of 90% intervals, by the speakers in a group", coverages(first, corpus.metadata["speaker"]))
