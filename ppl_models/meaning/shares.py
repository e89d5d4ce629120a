"""A word's senses in each group of documents."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from ppl_inference.runtime.progress import tracked
from ppl_models.core.scores import central_interval
from ppl_models.meaning import shuffles
from ppl_models.meaning.change import Changes
from ppl_models.meaning.groups import Cells, Grouping
from ppl_models.meaning.space import WordSpace

_RESAMPLES, _AT_ONCE = 2000, 200
_PROB = 0.9


@dataclass(frozen=True, eq=False)
class SenseComparison:
    """A word's senses in each group of documents.

    Attributes:
        senses: the table that `senses(word)` gives.
        shares: by (group, sense), the share of the group's tokens, with a 90% interval from resampling its
            units. The senses are held fixed, so the interval leaves out their own uncertainty. With `period`,
            `first` and `last` are the least and greatest value that the period's documents have.
        p_value: how often shuffling the units' groups gives shares that differ at least as much.
        change, percentile: the word's, as in `changes`. Most words differ between eras, so it is the percentile
            that says whether this one stands out.
    """

    senses: pd.DataFrame
    shares: pd.DataFrame
    p_value: float
    change: float = np.nan
    percentile: float = np.nan

    def __repr__(self) -> str:
        cells = [
            f"{share:.2f} ({lower:.2f} to {upper:.2f})" if lower <= upper else f"{share:.2f} (one unit)"
            for share, lower, upper in self.shares[["share", "lower", "upper"]].itertuples(index=False)
        ]
        wide = pd.Series(cells, self.shares.index).unstack()
        wide["tokens"] = self.shares["tokens"].groupby(level=0, observed=True).sum()
        senses = self.senses[["share", "stability"]].round(2)
        senses["words"] = [" ".join(map(str, words)) for words in self.senses["words"]]
        if np.isnan(self.percentile):
            rank = "There are too few units or words to rank its change."
        else:
            rank = (
                f"Beyond the drift of the whole corpus, its change is {self.change:.2f}, which is more than that of "
                f"{self.percentile:.0f}% of words of like frequency."
            )
        return (
            f"{senses.to_string()}\n\nShares, with 90% intervals:\n{wide.to_string()}\n\n"
            f"Do the shares differ? The p-value from shuffling units is {self.p_value:.2g}.\n"
            f"Does the word stand out? {rank}"
        )


def compare_senses(table: pd.DataFrame, labels: np.ndarray, changes: Changes, word: int, seed: int) -> SenseComparison:
    """`labels` has the sense of each of the word's tokens."""
    uses = UsesBySense.count(changes.space, changes.grouping, word, labels, table.index)
    shares = uses.shares(seed)
    p_value = share_test(uses.cells, uses.counts, seed)
    effect = changes.effects(np.array([word]), _PROB).iloc[0]
    return SenseComparison(table, shares, p_value, effect["change"], effect["percentile"])


@dataclass(frozen=True, eq=False)
class UsesBySense:
    """How often each cell, which is one unit in one group, uses a word in each of its senses."""

    grouping: Grouping
    cells: Cells
    senses: pd.Index
    counts: np.ndarray  # (cells, senses)

    @classmethod
    def count(cls, space: WordSpace, grouping: Grouping, word: int, labels: np.ndarray, senses: pd.Index) -> Self:
        """`labels` has the sense of each of the word's tokens. The word must occur in two groups or more."""
        positions = space.positions(word)
        cells = grouping.cells(space.text, positions)
        grouping.require_two(cells.group, "The word occurs")
        counts = np.zeros((len(cells.sizes), len(senses)))
        np.add.at(counts, (cells.of_token, labels[np.searchsorted(positions, cells.positions)]), 1)
        return cls(grouping, cells, senses, counts)

    def shares(self, seed: int) -> pd.DataFrame:
        """The table that `SenseComparison.shares` describes."""
        rng = np.random.default_rng(seed)
        groups, n_cells = np.unique(self.cells.group, return_counts=True)
        by_group = np.split(self.counts[np.argsort(self.cells.group, kind="stable")], np.cumsum(n_cells)[:-1])
        tables = [_shares(own, rng) for own in tracked(by_group, "Shares", "groups")]

        labels = self.grouping.labels[groups]
        index = pd.MultiIndex.from_product([labels, self.senses], names=[labels.name, "sense"])
        spans = self.grouping.spans(groups)
        spans = spans.loc[spans.index.repeat(len(self.senses))]
        return pd.concat([pd.concat(tables).set_axis(index), spans.set_axis(index)], axis=1)


def share_test(cells: Cells, counts: np.ndarray, seed: int) -> float:
    """`counts` is (cells, senses). As in Pearson's statistic, a difference in a rare sense counts for more."""
    overall = counts.sum(axis=0) / counts.sum()
    sample = shuffles.sample_of(cells, counts[:, overall > 0] / np.sqrt(overall[overall > 0]))
    return float(shuffles.p_values(lambda _: sample, [0], seed)[0])


def _shares(counts: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """One group's shares, from its (units, senses) counts."""
    n_units = len(counts)
    totals = counts.sum(axis=0)
    lower = upper = np.full(len(totals), np.nan)  # one unit says nothing of the spread
    if n_units > 1:
        chances = np.full(n_units, 1 / n_units)
        draws = [rng.multinomial(n_units, chances, _AT_ONCE) @ counts for _ in range(_RESAMPLES // _AT_ONCE)]
        resampled = np.concatenate(draws)
        bootstrap = central_interval(resampled / resampled.sum(axis=1, keepdims=True), _PROB)
        # A few units can agree by chance, so the interval is at least Jeffreys's for independent tokens.
        jeffreys = betaincinv(totals + 0.5, totals.sum() - totals + 0.5, [[(1 - _PROB) / 2], [(1 + _PROB) / 2]])
        lower, upper = np.minimum(bootstrap[0], jeffreys[0]), np.maximum(bootstrap[1], jeffreys[1])
    columns = {"share": totals / totals.sum(), "lower": lower, "upper": upper}
    return pd.DataFrame(columns | {"tokens": totals.astype(int), "units": n_units})
