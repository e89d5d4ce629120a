"""Corpus-wide drift between groups of documents, which is removed before a word's own change is measured.

The mean context vector of word w in unit u of group g is decomposed as

    mean[w, u, g] = centre + drift[w, g] + unit effect[u, g] + residual[w, u, g].

Drift is not one direction: words about war move one way between two eras, and words about money another. So in each
group, the words' deviations from their corpus-wide means are regressed on those means, by ridge regression.
`drift[w, g]` is the leave-one-out prediction, so that a word's own change never enters it.
"""

import numpy as np
from scipy import sparse

from ppl_inference.runtime.progress import tracked
from ppl_models.words.groups import Grouping, UnitUses
from ppl_models.words.space import WordSpace, sum_uses

_FEWEST_USES = 5  # in a group and outside it, for a word to inform that group's drift
_HALF_WEIGHT_USES = 50  # a word's weight in the regression is uses / (uses + this)
_PENALTIES = (1e6, 10.0, 1.0, 0.1, 0.01)  # ridge penalties, in units of the mean variance of the predictors
_SHORT = 200  # tokens. A shorter unit's effect cannot be estimated, and is taken as 0.


class Drift:
    """The drift and the unit effects of one grouping.

    Args:
        wanted: for each group, the words that will be asked about.
    """

    def __init__(self, space: WordSpace, grouping: Grouping, wanted: list[list[int]]) -> None:
        self._text = text = space.text
        self._vectors = space.whitened_vectors
        grouped = np.flatnonzero(grouping.token_groups(text) >= 0)
        sums = sum_uses(text, self._vectors, grouped, text.tokens[grouped], text.n_words)
        self._counts = np.bincount(text.tokens[grouped], minlength=text.n_words)
        self._overall = sums / np.maximum(self._counts, 1)[:, None].astype(np.float32)
        centre = sums.sum(axis=0) / self._counts.sum()

        self._expected: dict[tuple[int, int], np.ndarray] = {}
        positions = grouping.positions_by_group(text)
        for group, words in enumerate(tracked(wanted, "Drift", "groups")):
            if words:
                drifts = self._group_drifts(positions[group], np.array(words))
                self._expected |= {(word, group): centre + drift for word, drift in zip(words, drifts, strict=True)}
        self._unit_effects, self._unit_of_document = self._estimate_unit_effects(grouping)

    def residuals(self, word: int, cells: UnitUses, sums: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The mean use of each chosen cell, centred, and without its group's drift or its unit's effect."""
        groups, group_of_cell = np.unique(cells.group[chosen], return_inverse=True)
        expected = np.array([self._expected[word, group] for group in groups])[group_of_cell]
        effects = self._unit_effects[self._unit_of_document[cells.document[chosen]]]
        return sums[chosen] / cells.sizes[chosen, None].astype(np.float32) - expected - effects

    def _group_drifts(self, positions: np.ndarray, words: np.ndarray) -> np.ndarray:
        """`words` are among those of the group's tokens."""
        present, of_token, counts = np.unique(self._text.tokens[positions], return_inverse=True, return_counts=True)
        fewer = np.minimum(counts, self._counts[present] - counts)
        weights = np.where(fewer >= _FEWEST_USES, fewer / (fewer + _HALF_WEIGHT_USES), 0)
        included = np.union1d(np.flatnonzero(weights), np.searchsorted(present, words))
        sums = sum_uses(self._text, self._vectors, positions, of_token, len(present))
        overall = self._overall[present[included]]
        deviations = sums[included] / counts[included, None] - overall
        drifts = _leave_one_out_ridge(overall, deviations, weights[included])
        return drifts[np.searchsorted(present[included], words)].astype(np.float32)

    def _estimate_unit_effects(self, grouping: Grouping) -> tuple[np.ndarray, np.ndarray]:
        """The units' fixed effects, centred within each group, and each document's row in that table.

        A unit's effect is the mean deviation of all its tokens from their words' corpus-wide means. The drift has
        already absorbed the group's mean effect, so the rest must go too, or small groups' changes are biased low.
        """
        text = self._text
        cells = grouping.cells(text, np.arange(len(text.tokens)))
        long_cells = np.flatnonzero(cells.sizes >= _SHORT)
        row_of_cell = np.full(len(cells.sizes), len(long_cells))  # the last row is for the short ones, and is 0
        row_of_cell[long_cells] = np.arange(len(long_cells))
        rows = row_of_cell[cells.of_token]
        n_rows = len(long_cells) + 1

        word_counts = sparse.csr_array(
            (np.ones(len(rows)), (rows, text.tokens[cells.positions])), (n_rows, text.n_words)
        )
        totals = (sum_uses(text, self._vectors, cells.positions, rows, n_rows) - word_counts @ self._overall)[:-1]
        groups = cells.group[long_cells]
        sizes = cells.sizes[long_cells]
        effects = np.zeros((n_rows, totals.shape[1]), np.float32)
        for group in np.unique(groups):
            own = np.flatnonzero(groups == group)
            effects[own] = totals[own] / sizes[own, None] - totals[own].sum(axis=0) / sizes[own].sum()
        row_of_document = np.full(len(grouping.group), len(long_cells))
        row_of_document[text.documents(cells.positions)] = rows
        return effects, row_of_document


def _leave_one_out_ridge(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row of `y`, by weighted ridge regression without that row. Leave-one-out error picks the penalty."""
    if np.count_nonzero(weights) < 2:
        return np.zeros_like(y)
    shares = weights / weights.sum()
    x = x - shares @ x
    mean = shares @ y
    variances, directions = np.linalg.eigh((x * shares[:, None]).T @ x)
    x = x @ directions
    covariances = (x * shares[:, None]).T @ y

    def left_out(penalty: float) -> np.ndarray:
        precision = 1 / (variances + penalty * max(variances.mean(), 1e-12))
        fitted = mean + (x * precision) @ covariances
        leverage = (shares * (1 + x**2 @ precision))[:, None]
        return (fitted - leverage * y) / np.maximum(1 - leverage, 1e-6)

    return min(map(left_out, _PENALTIES), key=lambda predicted: shares @ np.sum((y - predicted) ** 2, axis=1))
