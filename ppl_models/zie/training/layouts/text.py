"""A corpus: a row is a position, its one non-zero is the word there, and its context is the words around it."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy import sparse

from ppl_inference.windows import Windows
from ppl_models.data.all_hosts import total
from ppl_models.data.corpus import Corpus, known_words, n_unknown, token_covariates, windows
from ppl_models.storage.records import saved_as
from ppl_models.zie.parts.likelihoods import Bernoulli
from ppl_models.zie.training.layouts.batches import Batch
from ppl_models.zie.training.layouts.rows import Entries, ItemCounts, Layout, Rows, pad

_LARGEST_BATCH = 8192
_WIDE = 128  # words beyond which zeros are sampled
_ZERO_SAMPLES = 32
_NEGATIVES = 5  # all of a position's zeros together weigh as much as this many words
_MOST_VALIDATION_TOKENS = 81_920
_LONGEST_PASSAGE = 100
_FEWEST_PASSAGES = 20


@saved_as("text layout")
@dataclass(frozen=True)
class TextLayout(Layout):
    window: int
    zeros_are_data = False

    def default_likelihood(self, data: Corpus, link: str) -> Bernoulli:
        return Bernoulli()

    def count_items(self, data: Corpus) -> ItemCounts:
        n_tokens = total(data.n_tokens)
        frequency = total(data.counts.to_numpy()) / max(n_tokens, 1)
        return ItemCounts(data.vocabulary, frequency, {1.0: n_tokens}, 2.0 * self.window, n_tokens)

    def default_zero_weight(self, n_items: int) -> float:
        return min(_NEGATIVES / n_items, 1.0)

    def size_centre(self, counts: ItemCounts) -> None:
        return None

    def covariate_table(self, data: Corpus, named: Iterable[Hashable]) -> pd.DataFrame:
        return token_covariates(data, [name for name in named if name in data.metadata])

    def read(self, data: Corpus, items: pd.Index, named: Iterable[Hashable]) -> tuple[Rows, pd.DataFrame]:
        corpus = known_words(data, items)
        text = windows(corpus, self.window)
        n_tokens = corpus.n_tokens
        shape = n_tokens, len(items)
        rows = TextRows(
            values=sparse.csr_array((np.ones(n_tokens, np.float32), text.tokens, np.arange(n_tokens + 1)), shape),
            mask=sparse.csr_array(shape),
            items=items,
            labels=corpus.ids,
            n_unknown=n_unknown(data, items),
            text=text,
            document_unit=corpus.unit,
        )
        return rows, self.covariate_table(corpus, named)

    def keep_columns(self, data: Corpus, columns: Iterable[Hashable], features: Sequence[Hashable]) -> Corpus:
        kept = copy(data)
        kept.metadata = data.metadata[[name for name in columns if name in data.metadata]].copy()
        return kept


@dataclass(frozen=True, kw_only=True)
class TextRows(Rows):
    text: Windows
    document_unit: pd.Series | None = None

    @property
    def largest_batch(self) -> int:
        """Every step updates every word, so a large vocabulary does better with fewer, larger steps."""
        return _LARGEST_BATCH * (2 if self.n_items > _LARGEST_BATCH else 1)

    @property
    def default_zero_samples(self) -> int:
        return self.n_items if self.n_items <= _WIDE else _ZERO_SAMPLES

    @property
    def has_pairs(self) -> bool:
        return bool((np.diff(self.text.offsets) > 1).any())

    @property
    def originals(self) -> np.ndarray:
        return self.text.original_positions()

    def validation_plan(self, wanted: int) -> tuple[int, int]:
        """Text is held out in passages, as neighbouring tokens would give each other away."""
        size = min(wanted, _MOST_VALIDATION_TOKENS)
        return size, int(np.clip(size // _FEWEST_PASSAGES, 1, _LONGEST_PASSAGE))

    def capacity(self, height: int, most_nonzeros: int) -> int:
        return height

    def dealing_order(self, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The text's own, so that each batch is spread evenly over it."""
        return chosen

    def nonzero(self, chosen: np.ndarray) -> Entries:
        n = len(chosen)
        return Entries(np.arange(n, dtype=np.int32), self.text.tokens.take(chosen), np.ones(n, np.float32))

    def context(self, chosen: np.ndarray, nonzero: Entries, height: int, is_dense: bool) -> Any:
        return WindowContext(pad(self.text.contexts(chosen), height, -1).T)

    def index(self) -> pd.Index:
        documents = self.labels.repeat(np.diff(self.text.offsets))
        return pd.MultiIndex.from_arrays([documents, self.items[self.text.tokens]], names=["document", "word"])

    def tabulate(self, total: np.ndarray, nonzero: np.ndarray) -> pd.DataFrame:
        lengths = np.diff(self.text.offsets)
        document = np.repeat(np.arange(len(lengths)), lengths)

        def by_document(values: np.ndarray) -> np.ndarray:
            return np.where(lengths > 0, np.bincount(document, values, len(lengths)), np.nan)

        columns = {"all": by_document(total), "n_all": lengths.clip(0, 1)}
        columns |= {"nonzero": by_document(nonzero), "n_nonzero": lengths}
        table = pd.DataFrame(columns, self.labels)
        return table if self.document_unit is None else table.assign(unit=self.document_unit)


class WindowContext(NamedTuple):
    words: Any  # (slots, rows), with -1 where there is none

    def includes_the_cell(self) -> bool:
        return False

    def pool(self, batch: Batch, vectors: Array, weigh: Callable[[Array], Array]) -> tuple[Array, Array]:
        return window_sum(jnp.asarray(vectors), self.words), jnp.sum(self.words >= 0, axis=0, dtype=float)

    def nonzero_products(self, batch: Batch, pooled: Array, embedding: Array, of_blocks: list[Array]) -> Array:
        return jnp.sum(pooled * embedding[batch.nonzero.item], axis=-1)  # cell i is row i's word


@jax.custom_vjp
def window_sum(vectors: Array, words: Array) -> Array:
    """The sum of each row's vectors, a slot at a time.

    Left to itself, JAX would build a (slots, rows, dim) array for the value, and another for the gradient.
    """
    by_slot = (jnp.where(slot[:, None] >= 0, vectors.at[slot].get(mode="clip"), 0) for slot in words)
    return reduce(jnp.add, by_slot)


def _window_sum_forward(vectors: Array, words: Array) -> tuple[Array, tuple[Array, Array]]:
    return window_sum(vectors, words), (vectors, words)


def _window_sum_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, None]:
    vectors, words = saved
    total = jnp.zeros_like(vectors)
    for slot in words:
        total = total.at[slot].add(gradient, mode="drop", wrap_negative_indices=False)
    return total, None


window_sum.defvjp(_window_sum_forward, _window_sum_backward)
