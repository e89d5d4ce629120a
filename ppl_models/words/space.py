"""Vectors for the words of a context, and for the uses that they surround."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ppl_inference.runtime.native import jit
from ppl_inference.runtime.progress import progress_bar
from ppl_inference.svd import randomized_svd
from ppl_inference.windows import Windows, group_by
from ppl_models.core.vectors import unit_length

_TOPIC_DIM = 64
_COUNT_DIM = 128
_COUNT_RADIUS = 5
_CONTEXT_SMOOTHING = 0.75  # a power on a context word's frequency, which keeps rare ones from dominating the PMI
_SVD_ITERATIONS = 3
_USE_RADIUS = 5
_WHITENED_DIM = 128
_SAMPLED_USES = 50_000
# Beyond either of these, one SVD takes seconds, so its bar appears at once.
_MANY_WORDS = 20_000
_MANY_TOKENS = 1_000_000


class WordSpace:
    """A vector for each word, in two halves of equal weight.

    One half says which topics emit the word, in all the chains side by side. The other says which words it stands
    near. Each is the SVD of a PPMI table. The second does not depend on the seed, which lowers the variance.

    Args:
        topic_words: for each chain, a (topics, words) table of counts.
    """

    def __init__(self, text: Windows, topic_words: Sequence[sparse.csr_array]) -> None:
        self.text = text
        self.word_counts = np.bincount(text.tokens, minlength=text.n_words)
        self._topic_words = topic_words
        self._by_word, self._word_starts = group_by(text.tokens, text.n_words)

    def positions(self, word: int) -> np.ndarray:
        """The word's tokens, in the text's order."""
        return self._by_word[self._word_starts[word] : self._word_starts[word + 1]].astype(np.int64)

    @cached_property
    def vectors(self) -> np.ndarray:
        is_slow = self.text.n_words > _MANY_WORDS or len(self.text.tokens) > _MANY_TOKENS
        with progress_bar("Word vectors", "halves", 2, at_once=is_slow) as bar:
            from_counts = self.count_vectors
            bar.update()
            from_topics = self._from_topics(self._topic_words)
            bar.update()
        return np.hstack([from_topics, from_counts])

    @cached_property
    def whitened_vectors(self) -> np.ndarray:
        """`vectors`, partly whitened: shrunk along the leading principal components of the uses, such as era or genre.

        Those directions would otherwise be most of the noise in any comparison of uses.
        """
        sample = np.arange(0, len(self.text.tokens), 1 + len(self.text.tokens) // _SAMPLED_USES)
        uses = sum_uses(self.text, self.vectors, sample, np.arange(len(sample)), len(sample))
        variances, directions = np.linalg.eigh(np.cov(uses, rowvar=False))
        shrunk = directions / np.sqrt(1 + variances / max(variances.mean(), 1e-12))
        return np.ascontiguousarray(self.vectors @ shrunk[:, -_WHITENED_DIM:], np.float32)

    @cached_property
    def typical_use(self) -> np.ndarray:
        """The mean of all uses of all words."""
        return self._summed_uses.sum(axis=0) / len(self.text.tokens)

    @cached_property
    def mean_uses(self) -> np.ndarray:
        """The direction of each word's mean use, from the typical one."""
        return unit_length(self._summed_uses - self.word_counts[:, None].astype(np.float32) * self.typical_use)

    @cached_property
    def _summed_uses(self) -> np.ndarray:
        tokens = self.text.tokens
        return sum_uses(self.text, self.vectors, np.arange(len(tokens)), tokens, self.text.n_words)

    @cached_property
    def count_vectors(self) -> np.ndarray:
        """The second half alone. Senses use only this, since the topics make them no better."""
        table = replace(self.text, radius=_COUNT_RADIUS).context_counts(self.text.tokens, self.text.n_words)
        return self._directions(ppmi_vectors(table, _COUNT_DIM, _CONTEXT_SMOOTHING))

    def _from_topics(self, tables: Sequence[sparse.csr_array]) -> np.ndarray:
        by_topic = ppmi_vectors(sparse.vstack(tables).T.tocsr(), _TOPIC_DIM)
        return self._directions(by_topic)

    def _directions(self, vectors: np.ndarray) -> np.ndarray:
        """Of length 1, and centred on the average token, so that what all words share is in no cosine."""
        directions = unit_length(vectors)
        centred = directions - self.word_counts @ directions / self.word_counts.sum()
        centred[np.linalg.norm(centred, axis=1) < 1e-4] = 0  # with one topic, only rounding error is left
        return unit_length(centred).astype(np.float32)


def ppmi_vectors(table: sparse.csr_array, dim: int, smoothing: float = 1.0) -> np.ndarray:
    """A vector for each row, from the SVD of the table's positive pointwise mutual information."""
    cells = table.tocoo()
    column_shares = table.sum(axis=0, dtype=float) ** smoothing
    column_shares /= column_shares.sum()
    expected = table.sum(axis=1, dtype=float)[cells.row] * column_shares[cells.col]
    ppmi = np.maximum(np.log(cells.data / expected), 0).astype(np.float32)
    matrix = sparse.csr_array((ppmi, (cells.row, cells.col)), table.shape)
    matrix.eliminate_zeros()
    left, values, _ = randomized_svd(matrix, dim, np.random.default_rng(0), _SVD_ITERATIONS)
    return left * np.sqrt(values)


def sum_uses(text: Windows, vectors: np.ndarray, positions: np.ndarray, bins: np.ndarray, n_bins: int) -> np.ndarray:
    """(n_bins, dim): the sum of the uses at `positions` that fall in each bin.

    A use is the sum of the vectors of the other words nearby, each weighted by 1 / its distance, at length 1.
    """
    documents = text.documents(positions)
    first, last = text.offsets[documents], text.offsets[documents + 1]
    return _sum_uses(text.tokens, vectors, positions, first, last, bins.astype(np.int64), n_bins)


@jit
def _sum_uses(
    tokens: np.ndarray,
    vectors: np.ndarray,
    positions: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    bins: np.ndarray,
    n_bins: int,
) -> np.ndarray:
    dim = vectors.shape[1]
    sums = np.zeros((n_bins, dim), np.float32)
    use = np.empty(dim, np.float32)
    for k, i in enumerate(positions):
        use[:] = 0
        for j in range(max(first[k], i - _USE_RADIUS), min(last[k], i + _USE_RADIUS + 1)):
            if tokens[j] != tokens[i]:
                weight = np.float32(1 / abs(j - i))
                vector = vectors[tokens[j]]
                for d in range(dim):
                    use[d] += weight * vector[d]
        length = np.sqrt(np.dot(use, use))
        if length > 0:
            total = sums[bins[k]]
            factor = np.float32(1 / length)
            for d in range(dim):
                total[d] += factor * use[d]
    return sums
