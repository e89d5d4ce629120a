"""The four skip-gram models beside gensim: predicting a held-out context word."""

from pathlib import Path
from typing import Any

import pandas as pd

import ppl_models as ppl
from common import QUICK, arguments, show, timed
from word2vec import Word2Vec


def load(folder: Path, name: str) -> tuple[ppl.Corpus, Any]:
    if name == "sotu":
        queries = pd.read_csv(folder / "sotu" / "queries.tsv.gz", sep="\t", na_filter=False)
        return ppl.read_corpus(folder / "sotu" / "train.txt.gz", min_count=1), queries
    return ppl.read_corpus(folder / f"{name}.txt.gz").split(0.1)


def table(train: ppl.Corpus, test: Any, topics: int) -> tuple[pd.DataFrame, Any]:
    runs = {"MMSGTopicModel": timed(ppl.MMSGTopicModel(topics).fit, train)}
    topic_fit = runs["MMSGTopicModel"][0]
    runs["MMSG"] = timed(ppl.MMSG().fit, train, topic_fit=topic_fit)
    runs["SkipGramTopicModel"] = timed(ppl.SkipGramTopicModel().fit, train)
    runs["SkipGram"] = timed(ppl.SkipGram().fit, train)
    runs["SkipGramTopicModel(word_prior=0.001)"] = sharp = timed(ppl.SkipGramTopicModel(word_prior=0.001).fit, train)
    runs["Blend of that and MMSGTopicModel"] = timed(ppl.Blend, [sharp[0], topic_fit])
    runs["gensim's skip-gram"] = timed(Word2Vec, train, skip_gram=True)
    runs["gensim's CBOW"] = timed(Word2Vec, train, skip_gram=False)
    fits = {name: fit for name, (fit, _) in runs.items()}
    near, alone = (ppl.compare(fits, test, context=context) for context in (True, False))
    columns = ["mrr", "mrr_se", "log_likelihood"]
    result = near[columns].join(alone[columns[::2]].add_suffix(" alone")).sort_values("mrr", ascending=False)
    return result.join(pd.Series({name: seconds for name, (_, seconds) in runs.items()}, name="seconds")), topic_fit


if __name__ == "__main__":
    args = arguments(__doc__, ("sotu", "shakespeare", "nips"))
    for part in args.parts:
        results, fit = table(*load(args.folder, part), topics=10 if QUICK else 2000 if part == "nips" else 500)
        show(f"{part}: {fit}", results)
        for word in ("bayesian", "svm") if part == "nips" else ():
            show(f"Senses of {word!r}", fit.senses(word)[["share", "tokens", "words"]])
