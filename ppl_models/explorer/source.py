"""What the page is made from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.data.corpus import Corpus
from ppl_models.words.senses import Senses
from ppl_models.words.space import WordSpace


@dataclass(frozen=True, eq=False)
class FitResults:
    """A fit's results, with the topics numbered by one chain. The functions are its public calls of the same names.

    Attributes:
        model: says in a few words what was fitted.
        find_senses: from a word's position and the most senses to the clusters of its uses.
        word_topics: (words, topics), how many of each word's tokens have each topic.
        topic_words: (topics, words), how often each word is in the context of each topic's tokens.
        token_topics: each token's likeliest topic.
    """

    model: str
    corpus: Corpus
    space: WordSpace
    find_senses: Callable[[int, int], Senses]
    word_topics: sparse.csr_array
    topic_words: sparse.csr_array
    topic_table: Callable[..., pd.DataFrame]
    passages: Callable[..., pd.DataFrame]
    prevalence: Callable[..., pd.DataFrame]
    token_topics: np.ndarray
