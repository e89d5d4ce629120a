"""Senses against people's labels, against merged words, and the coverage of their shares."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import entropy

import meaning_data
import ppl_models as ppl
from common import QUICK, arguments, show
from ppl_models.words.clusters import adjusted_rand_index, overlap_table
from ppmi import Baseline
from topics import coverage

MODEL: Any = ppl.MMSGTopicModel(5)  # senses do not depend on the topics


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
            "ours": uses["sense"],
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


def on_debates(folder: Path) -> pd.DataFrame:
    """Ambiguous words' senses, and the coverage of their shares in two groups of so many speakers."""
    corpus = meaning_data.irish_debates(folder)
    fit, rows = MODEL.fit(corpus), {}
    for word in corpus.vocabulary.intersection(meaning_data.AMBIGUOUS):
        table, uses = fit.senses(word), fit.uses(word)
        rows[word] = {"senses": len(table), "stability": table["stability"] @ table["share"]}
        by_speaker = pd.crosstab(corpus.metadata["speaker"][uses["document"]].to_numpy(), uses["sense"].to_numpy())
        if len(table) > 1:
            rows[word] |= {f"{n} speakers": coverage(by_speaker, pd.Index(list("ab")), n) for n in (2, 3, 5, 20)}
    result = pd.DataFrame(rows).T.rename_axis("word")
    return pd.concat([result, result.mean().to_frame("mean").T])


def simulated() -> pd.DataFrame:
    corpus = ppl.simulate_corpus(40 if QUICK else 200).corpus
    fit = MODEL.fit(corpus)
    found = pd.Series({word: len(fit.senses(word)) for word in corpus.vocabulary[:: 20 if QUICK else 1]})
    return pd.crosstab((1 + (found.index == "bank")), found.to_numpy(), rownames=["true senses"], colnames=["found"])


if __name__ == "__main__":
    args = arguments(__doc__, ("senseval2", "semeval2010", "merged", "debates", "simulated"))
    for name in ("senseval2", "semeval2010"):
        if name in args.parts:
            show(name, labelled(args.folder, name))
    if "merged" in args.parts:
        show("Merged words", merged(args.folder))
    if "debates" in args.parts:
        show("The Irish debates, with the coverage of 90% intervals", on_debates(args.folder))
    if "simulated" in args.parts:
        show("Simulated words, by the number of senses found", simulated())
