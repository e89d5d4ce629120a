"""gensim's word2vec behind the library's own `predict` and `score`."""

import gensim
import numpy as np

import ppl_models as ppl
from ppl_models.core.vectors import Vectors
from ppl_models.fitting.base import Fit
from ppl_models.mmsg.answers.evaluate import WordEvaluator
from ppl_models.mmsg.fits.text_fit import TextFit
from ppl_models.mmsg.mixture import softmax_in_place
from ppl_models.mmsg.queries import Queries


class Word2Vec(Fit):
    """Negative sampling learns log P(word) less the log of its noise distribution, which is added back."""

    predict, score = TextFit.predict, TextFit.score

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
    def evaluator(self) -> WordEvaluator:
        return WordEvaluator(self.counts, int(self.model.window), self._probabilities)

    def _probabilities(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        cues = queries.cues()
        pooled = cues @ self.vectors.values / (1 if self.model.sg else cues.sum(axis=1)[:, None])
        log_noise = self.model.ns_exponent * np.log(self.counts.to_numpy(np.float32))
        return softmax_in_place(pooled @ self.outputs.T + log_noise)
