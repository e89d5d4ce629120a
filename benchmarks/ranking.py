"""Hit@10: hide one item of a held-out row, and rank every item that the rest of the row lacks."""

import numpy as np
from scipy import sparse

import ppl_models as ppl

_REPEATS = 10  # hidden items for each row, drawn independently
EASE_PENALTIES = (10, 30, 100, 300, 1000)


def ease(train: ppl.Interactions, penalty: float) -> np.ndarray:
    """The weights of Steck, "Embarrassingly Shallow Autoencoders for Sparse Data"."""
    seen = (train.matrix > 0).astype(float)
    precision = np.linalg.inv((seen.T @ seen).toarray() + penalty * np.eye(seen.shape[1]))
    return np.eye(len(precision)) - precision / np.diag(precision)


class Puzzles:
    def __init__(self, test: ppl.Interactions, seed: int = 0) -> None:
        counts, rng = test.matrix.toarray(), np.random.default_rng(seed)
        rows = np.tile(np.flatnonzero((counts > 0).sum(axis=1) >= 2), _REPEATS)
        counts = counts[rows]
        self.hidden = np.array([rng.choice(np.flatnonzero(row)) for row in counts])
        counts[np.arange(len(rows)), self.hidden] = 0
        covariates = test.covariates.iloc[rows].reset_index(drop=True)
        self.data, self.present = ppl.Interactions(counts, items=test.items, covariates=covariates), counts > 0

    def hit_rate(self, scores: np.ndarray) -> float:
        scores = np.where(self.present, -np.inf, scores)
        own = scores[np.arange(len(scores)), self.hidden, None]
        return float(np.mean((scores >= own).sum(axis=1) <= 10))

    def peers(self, train: ppl.Interactions, dim: int) -> dict[str, float]:
        """Each peer at the best of its settings on these very puzzles, which favours the peers."""
        from implicit.als import AlternatingLeastSquares
        from threadpoolctl import threadpool_limits

        seen, given = (train.matrix > 0).astype(float), sparse.csr_matrix(self.present, dtype=float)

        def als(penalty: float) -> np.ndarray:
            with threadpool_limits(1, "blas"):
                model = AlternatingLeastSquares(dim, penalty, alpha=2.0, random_state=0)
                model.fit(sparse.csr_matrix(seen), show_progress=False)
                return model.recalculate_user(np.arange(given.shape[0]), given) @ model.item_factors.T

        return {
            "EASE": max(self.hit_rate(given @ ease(train, penalty)) for penalty in EASE_PENALTIES),
            "implicit's ALS": max(self.hit_rate(als(penalty)) for penalty in (3, 10, 30, 100)),
            "popularity": self.hit_rate(seen.sum(axis=0)),
        }
