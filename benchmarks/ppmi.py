"""The baseline for senses and change: counted contexts, and no model."""

import numpy as np
import pandas as pd
from scipy import sparse

import ppl_models as ppl
from ppl_models.core.vectors import unit_length
from ppl_models.data.corpus import windows
from ppl_models.words import clusters
from ppl_models.words.space import ppmi_vectors


class Baseline:
    """A use is the sum of the PPMI-SVD vectors of the words around it, each weighted by 1 / sqrt(distance)."""

    def __init__(self, corpus: ppl.Corpus) -> None:
        self.corpus = corpus
        text = windows(corpus, 5)
        vectors = unit_length(ppmi_vectors(text.context_counts(text.tokens, text.n_words), 128, 0.75))
        self.vectors = unit_length(vectors - vectors.mean(axis=0))

    def senses(self, word: str) -> np.ndarray:
        """Each token's sense by k-means, with k from 2 to 5 by silhouette."""
        uses, _ = self._uses(word, radius=20)
        uses = unit_length(uses - uses.mean(axis=0)).astype(np.float32)
        rng = np.random.default_rng(0)
        centres = [clusters.k_means(uses, np.ones(len(uses), np.float32), k, 10, rng) for k in range(2, 6)]
        labellings = [np.unique(np.argmax(uses @ c.T, axis=1), return_inverse=True)[1] for c in centres]
        return max(labellings, key=lambda labels: clusters.silhouette(uses, labels))

    def changes(self, words: list[str]) -> pd.Series:
        """The cosine distance between a word's mean uses in the metadata's two `group`s."""
        groups = self.corpus.metadata["group"].to_numpy(bool)
        distances = {}
        for word in words:
            uses, documents = self._uses(word, radius=5)
            first, second = (unit_length(uses[groups[documents] == side].sum(axis=0)) for side in (False, True))
            distances[word] = 1 - first @ second
        return pd.Series(distances)

    def _uses(self, word: str, radius: int) -> tuple[np.ndarray, np.ndarray]:
        text = windows(self.corpus, radius)
        own = self.corpus.vocabulary.get_indexer([word])[0]
        positions = np.flatnonzero(text.tokens == own)
        slots = text.neighbours(positions)
        use, slot = np.nonzero((slots >= 0) & (text.tokens[slots] != own))
        weights = np.abs(np.r_[-radius:0, 1 : radius + 1]) ** -0.5
        nearby = sparse.csr_array((weights[slot], (use, text.tokens[slots[use, slot]])), (len(slots), text.n_words))
        return unit_length(nearby @ self.vectors), text.documents(positions)
