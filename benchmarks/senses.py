"""Senses against people's labels, against merged words, and between two seeds."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import entropy

import meaning_data
import ppl_models as ppl
from common import QUICK, arguments, show
from ppl_models.meaning.clusters import adjusted_rand_index, overlap_table
from ppmi import Baseline

MODEL: Any = ppl.MMSG(10, 8) if QUICK else ppl.MMSG()


def agreement(found: Any, truth: Any) -> dict[str, float]:
    """With the paired F-score and the V-measure of SemEval-2010, as percentages."""
    found, truth = (pd.factorize(np.asarray(labels))[0] for labels in (found, truth))
    table = overlap_table(found, truth)
    margins = table.sum(axis=1), table.sum(axis=0)
    in_both, in_found, in_truth = (np.sum(counts * (counts - 1.0)) for counts in (table, *margins))
    separate = entropy(margins[0]) + entropy(margins[1])
    return {
        "adjusted Rand index": adjusted_rand_index(found, truth),
        "paired F": 200 * in_both / (in_found + in_truth),
        "V-measure": 200 * (1 - entropy(table.ravel()) / separate) if separate else 100.0,
        "senses": len(table),
    }


def against_truth(corpus: ppl.Corpus, truth_of: Callable[[str, pd.DataFrame], Any], words: Any) -> pd.DataFrame:
    """Means over the words. `truth_of` gives the true sense of each row of a word's concordance."""
    fit, baseline = MODEL.fit(corpus), Baseline(corpus)
    rows = []
    for word in words:
        uses = fit.uses(word)
        truth = pd.Series(truth_of(word, uses))
        found = {
            "MMSG": uses["sense"],
            "MMSGTopicModel": fit.topic_fit.uses(word)["sense"],
            "PPMI": baseline.senses(word),
            "one sense": np.zeros(len(uses)),
        }
        is_labelled = truth.notna().to_numpy()
        rows += [{"by": name, **agreement(x[is_labelled], truth[is_labelled])} for name, x in found.items()]
    return pd.DataFrame(rows).groupby("by", sort=False).mean()


def labelled(folder: Path, name: str) -> pd.DataFrame:
    corpus, labels = meaning_data.labelled_uses(folder / "senses" / f"{name}.tsv.gz")

    def truth_of(word: str, uses: pd.DataFrame) -> pd.Series:
        own = labels.loc[uses["document"]]
        return own["sense"].where(own["word"] == word)  # a word can also stand in another word's passage

    return against_truth(corpus, truth_of, labels["word"].unique())


def merged(folder: Path) -> pd.DataFrame:
    speeches = ppl.read_corpus(folder / "sotu" / "train.txt.gz", min_count=1)
    corpus, truth = meaning_data.merged_words(speeches, [("t1w0", "t2w0")] if QUICK else meaning_data.MERGED_PAIRS)
    return against_truth(corpus, lambda word, _: truth[word], truth)


def between_seeds(folder: Path) -> pd.DataFrame:
    corpus = meaning_data.irish_debates(folder)
    first, second = (MODEL.fit(corpus, seed=seed) for seed in (0, 1))
    rows = {}
    for word in corpus.vocabulary.intersection(meaning_data.AMBIGUOUS):
        table = first.senses(word)
        rows[word] = {
            "adjusted Rand index": adjusted_rand_index(
                *(fit.uses(word)["sense"].to_numpy() for fit in (first, second))
            ),
            "senses": len(table),
            "stability": table["stability"] @ table["share"],
        }
    result = pd.DataFrame(rows).T.rename_axis("word")
    return pd.concat([result, result.mean().to_frame("mean").T])


def simulated() -> pd.DataFrame:
    corpus = ppl.simulate_corpus(40 if QUICK else 200).corpus
    fit = MODEL.fit(corpus)
    found = pd.Series({word: len(fit.senses(word)) for word in corpus.vocabulary[:: 20 if QUICK else 1]})
    return pd.crosstab((1 + (found.index == "bank")), found.to_numpy(), rownames=["true senses"], colnames=["found"])


if __name__ == "__main__":
    args = arguments(__doc__, ("senseval2", "semeval2010", "merged", "seeds", "simulated"))
    for name in ("senseval2", "semeval2010"):
        if name in args.parts:
            show(name, labelled(args.folder, name))
    if "merged" in args.parts:
        show("Merged words", merged(args.folder))
    if "seeds" in args.parts:
        show("Between two seeds, on the Irish debates", between_seeds(args.folder))
    if "simulated" in args.parts:
        show("Simulated words, by the number of senses found", simulated())
