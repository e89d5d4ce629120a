"""How much each word's use differs between groups of documents, beyond how the whole language does."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import stdtr

from ppl_inference.runtime.progress import tracked
from ppl_models.core.errors import DataError, preview, report
from ppl_models.words import shuffles
from ppl_models.words.drift import Drift
from ppl_models.words.effect import effect
from ppl_models.words.groups import Grouping, UnitUses
from ppl_models.words.space import WordSpace, sum_uses

MIN_COUNT = 20
_PEERS = 100  # words of like frequency, among which a change is ranked
_FEWEST_PEERS = 5


class Changes:
    """The changes of words between the groups of one grouping. Words are positions in the vocabulary."""

    def __init__(self, space: WordSpace, grouping: Grouping, min_count: int = MIN_COUNT) -> None:
        self.space = space
        self.grouping = grouping
        self.min_count = min_count
        groups = grouping.token_groups(space.text)
        words = space.text.tokens[groups >= 0]
        groups = groups[groups >= 0]
        self.counts = sparse.csr_array(
            (np.ones(len(words), int), (words, groups)), (space.text.n_words, len(grouping.labels))
        )

    @cached_property
    def second_largest(self) -> np.ndarray:
        """For each word, its uses in the group that has the second most. That bounds what can be known of it."""
        cells = self.counts.tocoo()
        by_word_and_count = np.lexsort((cells.data, cells.row))
        has_two = np.diff(self.counts.indptr) >= 2
        second = np.zeros(self.counts.shape[0], int)
        second[has_two] = cells.data[by_word_and_count][self.counts.indptr[1:][has_two] - 2]
        return second

    def effects(self, words: np.ndarray, prob: float) -> pd.DataFrame:
        """By word: `change`, `lower`, `upper`, `percentile`, and the `p_value` that it changed more than its peers."""
        nearest = {uses: self._nearest_in_frequency(uses) for uses in np.unique(self.second_largest[words])}
        peers = {}
        for word in words:
            candidates = nearest[self.second_largest[word]]
            peers[word] = candidates[candidates != word][:_PEERS]
        measured = np.unique(np.concatenate([words, *peers.values()]))
        compared = {word: self._compared_groups(word) for word in measured}
        by_group: list[list[int]] = [[] for _ in self.grouping.labels]
        for word, groups in compared.items():
            for group in groups:
                by_group[group].append(word)
        drift = Drift(self.space, self.grouping, by_group)

        table = np.full((len(self.second_largest), 4), np.nan)
        for word, groups in tracked(compared.items(), "Changes", "words"):
            cells, sums = self._summed_uses(word)
            groups = groups[np.bincount(cells.group)[groups] >= 2]  # a single unit has no other to be multiplied by
            if len(groups) >= 2:
                chosen = np.flatnonzero(np.isin(cells.group, groups))
                residuals = drift.residuals(word, cells, sums, chosen)
                own_prob = prob if word in peers else None  # a word that is only a peer needs no interval
                table[word] = effect(residuals, cells.unit[chosen], cells.group[chosen], cells.sizes[chosen], own_prob)
        percentiles = [_percentile(table[word, 0], table[peers[word], 0]) for word in words]
        p_values = [_beyond_peers(table[word, 0], table[word, 3], table[peers[word], 0]) for word in words]
        found = pd.DataFrame(table[words, :3], words, ["change", "lower", "upper"])
        return found.assign(percentile=percentiles, p_value=p_values)

    def sample(self, word: int) -> shuffles.Sample:
        """What the test of a difference between the groups shuffles."""
        return shuffles.sample_of(*self._summed_uses(word))

    def _summed_uses(self, word: int) -> tuple[UnitUses, np.ndarray]:
        cells = self.grouping.cells(self.space.text, self.space.positions(word))
        return cells, sum_uses(
            self.space.text, self.space.whitened_vectors, cells.positions, cells.of_token, len(cells.sizes)
        )

    def _compared_groups(self, word: int) -> np.ndarray:
        """Those with `min_count` uses. For a rarer word that was asked for by name, its two largest."""
        own = slice(*self.counts.indptr[word : word + 2])
        return self.counts.indices[own][self.counts.data[own] >= min(self.min_count, self.second_largest[word])]

    def _nearest_in_frequency(self, uses: int) -> np.ndarray:
        """The peers of a word whose `second_largest` is `uses`, and one more, as it may be among them."""
        candidates = np.flatnonzero(self.second_largest >= max(min(self.min_count, uses), 1))
        distances = np.abs(np.log(self.second_largest[candidates] / uses))
        return candidates[np.argsort(distances, kind="stable")[: _PEERS + 1]]


def change_table(
    changes: Changes, vocabulary: pd.Index, words: np.ndarray | None, prob: float, seed: int
) -> pd.DataFrame:
    """The table of `changes`, for these words or for all that are frequent enough."""
    from scipy.stats import false_discovery_control  # takes half a second to import

    name = changes.grouping.labels.name
    changes.grouping.require_two(changes.grouping.group, "The documents are")
    if words is None:
        words = np.flatnonzero(changes.second_largest >= changes.min_count)
        if not len(words):
            raise DataError(
                f"No word has {changes.min_count} uses in each of two groups of {name!r}. "
                "Lower `min_count`, or make the groups larger with `period`."
            )
    elif len(in_one_group := words[changes.second_largest[words] == 0]):
        raise DataError(
            f"The words {preview(vocabulary[in_one_group])} are not in two groups of {name!r}. Leave them out."
        )

    table = changes.effects(words, prob)
    is_unmeasured = table["change"].isna().to_numpy()
    cause = "a change can be told from noise only where two groups each have the word in two or more units"
    if is_unmeasured.all():
        raise DataError(f"No change can be measured: {cause}. Use a finer `unit`, or cut long documents into several.")
    if is_unmeasured.any():
        report(f"The change of {preview(vocabulary[words[is_unmeasured]])} is NaN: {cause}.")
    table["p_value"] = shuffles.p_values(changes.sample, words.tolist(), seed, at_least=table["p_value"].to_numpy())
    table["q_value"] = false_discovery_control(table["p_value"])
    table["tokens"] = changes.counts.sum(axis=1)[words]
    table.index = vocabulary[words].rename("word")
    return table.sort_values("change", ascending=False, kind="stable")


def _percentile(change: float, of_peers: np.ndarray) -> float:
    of_peers = of_peers[~np.isnan(of_peers)]
    return np.nan if np.isnan(change) or not len(of_peers) else 100 * float(np.mean(of_peers < change))


def _beyond_peers(change: float, error: float, of_peers: np.ndarray) -> float:
    """Between two eras every word's use moves a little, so the null is the spread of the peers' changes, as in Efron's.

    Quantiles set it, which a few words that did change leave alone. A word can be noisier than its peers, so the spread
    is at least half of its own `error`. The jackknife overstates that, and most where a word did change.
    """
    of_peers = of_peers[~np.isnan(of_peers)]
    if np.isnan(change) or len(of_peers) < _FEWEST_PEERS:
        return 0.0
    low, middle, high = np.quantile(of_peers, [0.16, 0.5, 0.84])
    return float(stdtr(len(of_peers) / 3, (middle - change) / max(high - middle, (high - low) / 2, error / 2, 1e-6)))
