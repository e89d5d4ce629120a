"""The four skip-gram models beside gensim, and their product: predicting a held-out context word."""

from pathlib import Path
from typing import Any

import pandas as pd

import ppl_models as ppl
from common import QUICK, arguments, show, timed
from word2vec import Word2Vec

Runs = dict[str, tuple[Any, float]]  # by name, a fit and the seconds that it took


def load(folder: Path, name: str) -> tuple[ppl.Corpus, Any]:
    if name == "sotu":
        queries = pd.read_csv(folder / "sotu" / "queries.tsv.gz", sep="\t", na_filter=False)
        return ppl.read_corpus(folder / "sotu" / "train.txt.gz", min_count=1), queries
    return ppl.read_corpus(folder / f"{name}.txt.gz").split(0.1)


def single_models(train: ppl.Corpus, topics: int) -> Runs:
    runs = {"MMSGTopicModel": timed(ppl.MMSGTopicModel(topics).fit, train)}
    topic_fit = runs["MMSGTopicModel"][0]
    runs["MMSG"] = timed(ppl.MMSG().fit, train, topic_fit=topic_fit)
    runs["SkipGramTopicModel"] = timed(ppl.SkipGramTopicModel().fit, train)
    runs["SkipGram"] = timed(ppl.SkipGram().fit, train)
    runs["SkipGramTopicModel(word_prior=0.001)"] = sharp = timed(ppl.SkipGramTopicModel(word_prior=0.001).fit, train)
    runs["Blend of that and MMSGTopicModel"] = timed(ppl.Blend, [sharp[0], topic_fit])
    runs["gensim's skip-gram"] = timed(Word2Vec, train, skip_gram=True)
    runs["gensim's CBOW"] = timed(Word2Vec, train, skip_gram=False)
    return runs


def products(runs: Runs, ingredients: list[tuple[str, ...]]) -> Runs:
    return {
        f"product of {' and '.join(names)}": timed(ppl.Blend, [runs[name][0] for name in names], pool="product")
        for names in ingredients
    }


def scores(runs: Runs, test: Any) -> pd.DataFrame:
    fits = {name: fit for name, (fit, _) in runs.items()}
    near, alone = (ppl.compare(fits, test, context=context) for context in (True, False))
    columns = ["mrr", "mrr_se", "log_likelihood"]
    result = near[columns].join(alone[columns[::2]].add_suffix(" alone")).sort_values("mrr", ascending=False)
    return result.join(pd.Series({name: seconds for name, (_, seconds) in runs.items()}, name="seconds"))


if __name__ == "__main__":
    args = arguments(__doc__, ("sotu", "shakespeare", "nips"))
    for part in args.parts:
        train, test = load(args.folder, part)
        runs = single_models(train, topics=10 if QUICK else 2000 if part == "nips" else 500)
        ingredients: list[tuple[str, ...]] = [("SkipGramTopicModel", "MMSG")]
        if part == "sotu":
            ingredients += [("SkipGramTopicModel",), ("MMSG",), ("SkipGramTopicModel", "MMSGTopicModel")]
        runs |= products(runs, ingredients)
        show(f"{part}: {runs['MMSGTopicModel'][0]}", scores(runs, test))
        show("The powers of the product", runs["product of SkipGramTopicModel and MMSG"][0].powers)
