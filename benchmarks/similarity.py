"""How well each model's cosines agree with people's ratings of pairs of words, beside gensim and PPMI with an SVD."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gensim.models import Word2Vec

import ppl_models as ppl
from common import QUICK, arguments, show, timed
from context_words import load
from ppl_models.core.vectors import Vectors
from ppl_models.data.corpus import windows
from ppl_models.words.space import ppmi_vectors

DIM = 4 if QUICK else 128
WINDOW = 5
SETS = ("men", "wordsim353", "simlex999")


def by_gensim(corpus: ppl.Corpus) -> Vectors:
    options = {"vector_size": DIM, "window": WINDOW, "min_count": 1, "sg": 1, "epochs": 15, "workers": 2}
    return Vectors(corpus.vocabulary, Word2Vec(list(corpus), **options).wv[corpus.vocabulary])


def by_ppmi(corpus: ppl.Corpus) -> Vectors:
    text = windows(corpus, WINDOW)
    return Vectors(corpus.vocabulary, ppmi_vectors(text.context_counts(text.tokens, text.n_words), DIM, 0.75))


def of_model(model: Any) -> Callable[[ppl.Corpus], Vectors]:
    return lambda corpus: model.fit(corpus).vectors


METHODS = {
    "ZIE": of_model(ppl.ZIE(DIM, window=WINDOW)),
    "SkipGram": of_model(ppl.SkipGram(DIM)),
    "SkipGramTopicModel": of_model(ppl.SkipGramTopicModel()),
    "MMSG": of_model(ppl.MMSG(dim=DIM)),
    "MMSGTopicModel": of_model(ppl.MMSGTopicModel()),
    "gensim's skip-gram, 15 epochs": by_gensim,
    "PPMI and SVD": by_ppmi,
}


def line(vectors: Vectors, seconds: float, folder: Path) -> dict[str, object]:
    ratings = {name: pd.read_csv(folder / "wordsim" / f"{name}.tsv", sep="\t") for name in SETS}
    figures = {name: vectors.correlate(table).spearman for name, table in ratings.items()}
    nearest = vectors.most_similar("war" if "war" in vectors else vectors.labels[0], 5).index
    return figures | {"mean": np.mean(list(figures.values())), "seconds": seconds, "near war": " ".join(nearest)}


if __name__ == "__main__":
    folder = arguments(__doc__).folder
    corpus = load(folder, "sotu")[0]
    methods = list(METHODS.items())[-3 if QUICK else 0 :]
    show("Spearman's correlations", pd.DataFrame({name: line(*timed(x, corpus), folder) for name, x in methods}).T)
