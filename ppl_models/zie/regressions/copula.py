"""A Gaussian copula, which joins the margins into whole rows.

Each cell has a latent normal, and takes the quantile of its margin at which that falls. The latent normals of a row
share a few factors, so items go together as they do in the data, and no margin moves. Under `Occupancy`, the indicators
of a survey have latent normals and factors of their own.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ppl_inference.posterior import Sites
from ppl_inference.runtime.native import jit
from ppl_models.zie.parts.distribution import IMPOSSIBLE
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.regressions.occupancy import log_detected, log_occupied, with_evidence
from ppl_models.zie.regressions.quadrature import Discretised
from ppl_models.zie.training.evaluate import Quantity, log_nonzero
from ppl_models.zie.training.layouts.rows import Rows

_REPLICATES = 1000  # of a row, that are simulated for an interval of richness
_SIMULATION_NODES = 256

Hurdles = list[tuple[Quantity, np.ndarray]]  # for each that an item must pass to be counted: its chance, and loadings


class Copula(NamedTuple):
    """The (items, factors) loadings. Under `Occupancy`, those of the rows are given that the items are present."""

    of_rows: np.ndarray
    of_occupancy: np.ndarray | None

    @property
    def to_be_present(self) -> Hurdles:
        return [] if self.of_occupancy is None else [(log_occupied, self.of_occupancy)]

    @property
    def to_be_found(self) -> Hurdles:
        return [*self.to_be_present, (log_nonzero if self.of_occupancy is None else log_detected, self.of_rows)]


def richness(margins: Margins, hurdles: Hurdles, draws: Sites, rows: Rows, prob: float) -> np.ndarray:
    """(mean, lower, upper). Each of the stacked draws has some replicates, which are the same for every row."""
    rng = np.random.default_rng(0)
    n_draws = len(next(iter(draws.values())))
    latent = [_latent(loadings, n_draws * -(-_REPLICATES // n_draws), rng) for _, loadings in hurdles]
    thresholds = ndtr(latent).reshape(len(hurdles), n_draws, -1, rows.n_items).astype(np.float32)
    found = np.empty((3, len(rows)))
    for parts in zip(*(margins.over_draws(quantity, draws, rows) for quantity, _ in hurdles), strict=True):
        chosen = parts[0][0]
        chances = np.array([of_draws for _, of_draws in parts])
        n_found = np.concatenate(_count_below(thresholds, chances))
        found[0, chosen] = chances.prod(axis=0).sum(axis=-1).mean(axis=0, dtype=float)
        found[1:, chosen] = np.quantile(n_found, [(1 - prob) / 2, (1 + prob) / 2], axis=0, method="inverted_cdf")
    return found


def simulate(margins: Margins, copula: Copula, rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """A value for each cell, by the inverse of its distribution function. Each survey takes one of the draws."""
    draws = margins.predictive_draws
    survey = np.arange(len(rows)) if copula.of_occupancy is None else rows.survey_codes
    n_surveys = survey.max(initial=-1) + 1
    draw_of_row = np.resize(rng.permutation(len(draws)), n_surveys)[rng.permutation(n_surveys)][survey]
    if copula.of_occupancy is not None:  # first draw which units are occupied, and make that certain
        occupancy = np.empty(rows.values.shape)
        unseen = with_evidence(rows, 0)
        for chosen, chances in margins.over_draws(log_occupied, margins.stacked_predictive_draws, unseen):
            occupancy[chosen] = chances[draw_of_row[chosen], np.arange(len(chosen))]
        is_present = ndtr(_latent(copula.of_occupancy, n_surveys, rng)) < occupancy[rows.first_rows]
        rows = with_evidence(rows, np.where(is_present, -IMPOSSIBLE, IMPOSSIBLE)[survey])

    values = np.zeros(rows.values.shape)
    for number in np.unique(draw_of_row):
        of_draw = np.flatnonzero(draw_of_row == number)
        for chosen, cells in margins.cells(rows, of_draw, _SIMULATION_NODES, draws[number]):
            values[chosen] = _values(cells, ndtr(-_latent(copula.of_rows, len(chosen), rng)), rng)
    return values if margins.bound.program.support.is_continuous else values.round()


def _values(cells: Discretised, above: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Those that have this share of each cell's distribution above them."""
    row, item = np.nonzero(above < cells.presence)
    quantile = 1 - above[row, item] / cells.presence[row, item]
    below = np.cumsum(cells.shares[:, row, item], axis=0, dtype=float)
    node = np.sum(below < quantile * below[-1], axis=0)
    edges = np.broadcast_to(cells.edges, (len(cells.edges), *above.shape))
    values = np.zeros(above.shape)
    values[row, item] = rng.uniform(edges[node, row, item], edges[node + 1, row, item])
    return values


def _latent(loadings: np.ndarray, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    own = np.sqrt(1 - np.sum(loadings**2, axis=1)) * rng.standard_normal((n_rows, len(loadings)))
    return own + rng.standard_normal((n_rows, loadings.shape[1])) @ loadings.T


@jit
def _count_below(thresholds: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """(draws, replicates, rows), from (hurdles, draws, replicates, items) and (hurdles, draws, rows, items).

    There are one or two hurdles.
    """
    _, n_draws, n_replicates, n_items = thresholds.shape
    counts = np.zeros((n_draws, n_replicates, chances.shape[2]), np.int32)
    for draw in range(n_draws):
        for replicate in range(n_replicates):
            for row in range(chances.shape[2]):
                n_found = 0
                for item in range(n_items):
                    passes_first = thresholds[0, draw, replicate, item] < chances[0, draw, row, item]
                    n_found += passes_first & (thresholds[-1, draw, replicate, item] < chances[-1, draw, row, item])
                counts[draw, replicate, row] = n_found
    return counts
