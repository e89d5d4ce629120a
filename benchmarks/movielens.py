"""ZIE on MovieLens-100K: Table 4 of Liu and Blei, the defaults, and top-10 recommendation."""

from functools import partial

import numpy as np
import optax
import pandas as pd

import ppl_models as ppl
from common import QUICK, arguments, four_models, show
from ranking import EASE_PENALTIES, Puzzles, ease

FOLDS, DIMS, SPLITS = (2, (8,), 1) if QUICK else (10, (8, 16, 32), 3)
PAPER_METHOD = ppl.MAP(optimizer=optax.adagrad(0.1), refit=False)


def cross_validate(model: ppl.ZIE, method: ppl.MAP, data: ppl.Interactions) -> dict[str, float]:
    fold = np.random.default_rng(0).permutation(len(data)) % FOLDS
    scores = [
        model.fit(data.select(data.rows[fold != k]), method).score(data.select(data.rows[fold == k]))
        for k in range(FOLDS)
    ]
    table = pd.DataFrame([(score.all, score.nonzero) for score in scores], columns=["all", "nonzero"])
    return {**table.mean(), **table.sem().add_suffix(" se")}


def recommend(data: ppl.Interactions, seed: int) -> dict[str, float]:
    train, test = data.binarize().split(1 / 3, seed)
    puzzles, fit = Puzzles(test), ppl.ZIE(64, ppl.Bernoulli()).fit(train)
    return {"ZIE": puzzles.hit_rate(fit.predict(puzzles.data).to_numpy()), **puzzles.peers(train, 64)}


def between_seeds(data: ppl.Interactions, split: int) -> dict[str, float]:
    """Precision at 10, with a fifth of each held-out user's films hidden."""
    train, test = data.binarize().split(1 / 3, split)
    liked = np.tile(test.matrix.toarray() > 0, (5, 1))
    hidden = liked & (np.random.default_rng(0).random(liked.shape) < 0.2)
    given = ppl.Interactions(liked & ~hidden, None, test.items, pd.concat([test.covariates] * 5, ignore_index=True))

    def precision(scores: np.ndarray) -> float:
        top = np.argsort(np.where(liked & ~hidden, np.inf, -scores), axis=1)[:, :10]
        return np.take_along_axis(hidden, top, axis=1).mean()

    fits = [ppl.ZIE(64, ppl.Bernoulli()).fit(train, seed=seed) for seed in range(2 if QUICK else 5)]
    figures = [precision(fit.predict(given).to_numpy()) for fit in fits]
    peer = max(precision(given.matrix @ ease(train, penalty)) for penalty in EASE_PENALTIES)
    return {"worst seed": min(figures), "best seed": max(figures), "EASE": peer}


if __name__ == "__main__":
    args = arguments(__doc__, ("paper", "defaults", "ranking", "seeds"))
    movies = ppl.datasets.movielens(args.folder / "ml-100k")
    if "paper" in args.parts:
        rows = {
            (dim, name): cross_validate(model, PAPER_METHOD, movies)
            for dim in DIMS
            for name, model in four_models(partial(ppl.ZIE.paper, dim, ppl.Binomial(3))).items()
        }
        show(f"The paper's settings, {FOLDS} folds", pd.DataFrame(rows).T.rename_axis(["dim", "model"]))
    if "defaults" in args.parts:
        result = cross_validate(ppl.ZIE(16, ppl.Binomial(3)), ppl.MAP(), movies)
        show(f"Defaults, {FOLDS} folds", pd.DataFrame([result], ["ZIE-cov"]))
    if "ranking" in args.parts:
        hits = pd.DataFrame([recommend(movies, seed) for seed in range(SPLITS)]).T
        show("Hit@10 on each split", hits.assign(mean=hits.mean(axis=1)))
    if "seeds" in args.parts:
        show("Precision at 10", pd.DataFrame([between_seeds(movies, split) for split in range(min(SPLITS, 2))]))
