"""Predict a State of the Union address's year from its document vector, by ridge regression."""

import numpy as np
import pandas as pd

import ppl_models as ppl
from common import QUICK, show
from ppl_models.core.vectors import unit_length
from word2vec import Word2Vec


def ridge(train: np.ndarray, years: np.ndarray, test: np.ndarray) -> np.ndarray:
    """The penalty is chosen by leave-one-out error on the training speeches."""
    train, test, centred = train - train.mean(axis=0), test - train.mean(axis=0), years - years.mean()
    inverses = [np.linalg.inv(train @ train.T + 1 + penalty * np.eye(len(train))) for penalty in np.logspace(-6, 1, 15)]
    best = min(inverses, key=lambda inverse: np.mean((inverse @ centred / np.diag(inverse)) ** 2))
    return years.mean() + (test @ train.T + 1) @ best @ centred


if __name__ == "__main__":
    corpus = ppl.datasets.state_of_the_union()
    corpus = corpus.select(corpus.ids[:: 20 if QUICK else 1])
    counts, years = corpus.to_interactions().matrix.toarray(), corpus.metadata["year"].to_numpy(float)
    features = {
        "MMSG": ppl.MMSG(10 if QUICK else 500).fit(corpus).document_vectors(corpus).to_numpy(),
        "tf-idf": unit_length(counts * np.log(len(counts) / (counts > 0).sum(axis=0))),
        "gensim's skip-gram": unit_length(counts @ Word2Vec(corpus, skip_gram=True).vectors.values),
    }
    fold, errors = np.random.default_rng(0).permutation(len(corpus)) % 10, pd.DataFrame(index=range(len(corpus)))
    for name, x in features.items():
        for k in range(10):
            errors.loc[fold == k, name] = ridge(x[fold != k], years[fold != k], x[fold == k]) - years[fold == k]
    show("Error in years, 10 folds", pd.DataFrame({"rmse": errors.pow(2).mean() ** 0.5, "mae": errors.abs().mean()}))
