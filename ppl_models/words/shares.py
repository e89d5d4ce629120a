"""A word's senses in each group of documents."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.words import shuffles
from ppl_models.words.change import Changes
from ppl_models.words.groups import Grouping, UnitUses
from ppl_models.words.proportions import GroupedCounts, plain_shares, share_table
from ppl_models.words.space import WordSpace

_PROB = 0.9


@dataclass(frozen=True, eq=False)
class SenseComparison:
    """A word's senses in each group of documents.

    Attributes:
        senses: the table that `senses(word)` gives.
        shares: by (group, sense), the share of the group's tokens, with a 90% interval like those of
            `prevalence`. The senses are taken as given, so the interval leaves out their own uncertainty. With
            `period`, `first` and `last` are the least and greatest value that the period's documents have.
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
    shares = uses.shares()
    p_value = share_test(uses.cells, uses.counts, seed)
    effect = changes.effects(np.array([word]), _PROB).iloc[0]
    return SenseComparison(table, shares, p_value, effect["change"], effect["percentile"])


@dataclass(frozen=True, eq=False)
class UsesBySense:
    """How often each cell, which is one unit in one group, uses a word in each of its senses."""

    grouping: Grouping
    cells: UnitUses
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

    def shares(self) -> pd.DataFrame:
        """The table that `SenseComparison.shares` describes."""
        cells = self.cells
        senses = self.senses.rename("sense")
        documents = GroupedCounts(sparse.csr_array(self.counts), self.counts.sum(axis=1), cells.group, cells.unit)
        table = share_table(documents, plain_shares(documents), senses, self.grouping, _PROB)
        return table.assign(tokens=(table["share"] * table["tokens"]).round().astype(int))


def share_test(cells: UnitUses, counts: np.ndarray, seed: int) -> float:
    """`counts` is (cells, senses). As in Pearson's statistic, a difference in a rare sense counts for more."""
    overall = counts.sum(axis=0) / counts.sum()
    sample = shuffles.sample_of(cells, counts[:, overall > 0] / np.sqrt(overall[overall > 0]))
    return float(shuffles.p_values(lambda _: sample, [0], seed)[0])
