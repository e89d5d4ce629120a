"""gensim's word2vec behind the library's own `predict` and `score`."""

import gensim
import numpy as np
import pandas as pd

import ppl_models as ppl
from ppl_models.mmsg.mixture import normalise
from ppl_models.mmsg.predictor import Predictor
from ppl_models.mmsg.queries import Queries
from ppl_models.vectors import Vectors


class Word2Vec(Predictor):
    """Negative sampling learns log P(word) less the log of its noise distribution, which is added back."""

    def __init__(
        self,
        corpus: ppl.Corpus,
        skip_gram: bool,
        dim: int = 128,
        window: int = 5,
        epochs: int = 5,
        sample: float = 1e-3,
    ) -> None:
        longest = gensim.models.word2vec.MAX_WORDS_IN_BATCH  # gensim would drop the rest of a longer document
        pieces = [words[i : i + longest] for words in corpus for i in range(0, len(words), longest)]
        self.model = gensim.models.Word2Vec(
            pieces, vector_size=dim, window=window, min_count=1, sg=skip_gram, epochs=epochs, workers=2, sample=sample
        )
        order = [self.model.wv.key_to_index[word] for word in corpus.vocabulary]
        self.vectors, self.outputs = Vectors(corpus.vocabulary, self.model.wv.vectors[order]), self.model.syn1neg[order]
        self.counts = corpus.counts

    @property
    def _word_counts(self) -> pd.Series:
        return self.counts

    @property
    def window(self) -> int:
        return int(self.model.window)

    def _predict(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        cues = queries.with_words()
        pooled = cues @ self.vectors.values / (1 if self.model.sg else cues.sum(axis=1)[:, None])
        return normalise(pooled @ self.outputs.T + self.model.ns_exponent * np.log(self.counts.to_numpy(np.float32)))
