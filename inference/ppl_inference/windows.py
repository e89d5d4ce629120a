"""Text as arrays: each token with the words on either side of it."""

from dataclasses import dataclass, field
from itertools import pairwise

import jax
import numpy as np
from scipy import sparse

from ppl_inference.runtime.native import jit


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Windows:
    """Tokens and their contexts. A window ends where its document does.

    Attributes:
        tokens: (n_tokens,) int32 word numbers, one document after another.
        offsets: (n_documents + 1,) int64; document d is `tokens[offsets[d]:offsets[d + 1]]`.
        radius: context words on each side.
        n_words: size of the vocabulary.
    """

    tokens: np.ndarray
    offsets: np.ndarray
    radius: int = field(metadata={"static": True})
    n_words: int = field(metadata={"static": True})

    def documents(self, positions: np.ndarray) -> np.ndarray:
        """The document that each position lies in."""
        return np.searchsorted(self.offsets, positions, side="right") - 1

    def originals(self) -> np.ndarray:
        """For each document, the first that has the same tokens. An empty one is its own."""
        firsts: dict[bytes | int, int] = {}
        spans = enumerate(pairwise(self.offsets.tolist()))
        return np.array([firsts.setdefault(self.tokens[a:b].tobytes() or d, d) for d, (a, b) in spans], int)

    def original_positions(self) -> np.ndarray:
        """For each token, its position in the first copy of its document."""
        shifts = self.offsets[self.originals()] - self.offsets[:-1]
        return np.arange(len(self.tokens)) + np.repeat(shifts, np.diff(self.offsets))

    def neighbours(self, positions: np.ndarray) -> np.ndarray:
        """(n_positions, 2 * radius) positions of the context, with -1 in the slots beyond the document."""
        return _neighbours(self.offsets, self.radius, positions)

    def contexts(self, positions: np.ndarray | None = None) -> np.ndarray:
        """The words at `neighbours`, again with -1 where there is none."""
        if positions is None:
            positions = np.arange(len(self.tokens))
        return _words_at(self.tokens, self.neighbours(positions))

    def context_sizes(self) -> np.ndarray:
        """How many words each token's context has."""
        lengths = np.diff(self.offsets)
        n_before = np.arange(len(self.tokens)) - np.repeat(self.offsets[:-1], lengths)
        n_after = np.repeat(lengths, lengths) - 1 - n_before
        return np.minimum(n_before, self.radius) + np.minimum(n_after, self.radius)

    def context_counts(self, groups: np.ndarray, n_groups: int) -> sparse.csr_array:
        """(n_groups, n_words): how often each word is in the context of a token of each group."""
        order, starts = group_by(groups, n_groups)
        parts = _context_counts(self.tokens, self.offsets, self.radius, self.n_words, order, starts)
        return sparse.csr_array(parts, shape=(n_groups, self.n_words))


@jit
def _neighbours(offsets: np.ndarray, radius: int, positions: np.ndarray) -> np.ndarray:
    slots = np.empty((len(positions), 2 * radius), np.int64)
    d = 1  # the current document ends at offsets[d]
    for row, i in enumerate(positions):
        if not offsets[d - 1] <= i < offsets[d]:
            d = int(np.searchsorted(offsets, i, side="right"))
        for c in range(2 * radius):
            j = i - radius + c + (c >= radius)
            slots[row, c] = j if offsets[d - 1] <= j < offsets[d] else -1
    return slots


@jit
def _words_at(tokens: np.ndarray, slots: np.ndarray) -> np.ndarray:
    words = np.empty(slots.shape, np.int32)
    for row in range(len(slots)):
        for c in range(slots.shape[1]):
            words[row, c] = tokens[slots[row, c]] if slots[row, c] >= 0 else -1
    return words


@jit
def group_by(groups: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort: group g is at positions `order[starts[g]:starts[g + 1]]`."""
    starts = np.zeros(n_groups + 1, np.int64)
    for g in groups:
        starts[g + 1] += 1
    starts = np.cumsum(starts)
    order = np.empty(len(groups), np.int32)
    cursor = starts.copy()
    for i, g in enumerate(groups):
        order[cursor[g]] = i
        cursor[g] += 1
    return order, starts


@jit
def _context_counts(
    tokens: np.ndarray, offsets: np.ndarray, radius: int, n_words: int, order: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The data, indices and index pointers of a sparse matrix. Each row is counted in a dense `tally` first."""
    n_groups = len(starts) - 1
    room = min(len(tokens) * 2 * radius, n_groups * n_words)
    counts = np.empty(room, np.float32)
    words = np.empty(room, np.int32)
    indptr = np.zeros(n_groups + 1, np.int64)
    tally = np.zeros(n_words, np.int64)
    end = 0
    for g in range(n_groups):
        for i in order[starts[g] : starts[g + 1]]:
            d = np.searchsorted(offsets, i, side="right")
            for j in range(max(offsets[d - 1], i - radius), min(offsets[d], i + radius + 1)):
                if j != i:
                    if tally[tokens[j]] == 0:
                        words[end] = tokens[j]
                        end += 1
                    tally[tokens[j]] += 1
        for slot in range(indptr[g], end):
            counts[slot] = tally[words[slot]]
            tally[words[slot]] = 0
        indptr[g + 1] = end
    return counts[:end].copy(), words[:end].copy(), indptr
