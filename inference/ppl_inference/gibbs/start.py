"""Where a chain begins. On real text it stays near there, so chains tell one story only if they share their start."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy
from scipy import sparse

from ppl_inference.gibbs.chain import Target
from ppl_inference.runtime.executors import one_blas_thread
from ppl_inference.runtime.native import jit
from ppl_inference.windows import Windows, group_by

_PASSAGE = 60  # tokens
_ROUNDS, _FEWEST_ROUNDS = 30, 10  # of the factorisation
_WORK = 1e9  # topics ** 2 x (passages + words) x rounds: about a second


def passages(text: Windows, length: int = _PASSAGE) -> Windows:
    """The same tokens, with each document cut into equal parts of about that length. An empty one has none."""
    lengths = np.diff(text.offsets)
    n_parts = np.where(lengths > 0, np.maximum(np.round(lengths / length), 1), 0).astype(int)
    document = np.repeat(np.arange(len(lengths)), n_parts)
    part = np.arange(len(document)) - (np.cumsum(n_parts) - n_parts)[document]
    starts = text.offsets[document] + part * lengths[document] // n_parts[document]
    return replace(text, offsets=np.append(starts, len(text.tokens)))


def most_shared_topics(text: Windows) -> int:
    """A factorisation has no more than the passages or the words."""
    return min(len(passages(text).offsets) - 1, int(np.count_nonzero(np.bincount(text.tokens))))


def starter(target: Target, start: str) -> Callable[[np.random.Generator], np.ndarray]:
    """A function that gives a chain its first topics. It can be sent to another process."""
    if start == "shared":
        return partial(_draw, target.text.tokens, *factorise(target.text, target.n_topics, target.keywords))
    return partial(topics_by_word, target.text, target.keywords)


def factorise(text: Windows, n_topics: int, keywords: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The passages' offsets, and the loadings of the passages and the words in an NMF of their TF-IDF matrix.

    It starts from NNDSVD (Boutsidis and Gallopoulos), so no seed changes it. A topic that has `keywords` then takes the
    place of the factor that is most like the passages that hold them, and begins again from those. Only it holds them.
    """
    from sklearn.decomposition import non_negative_factorization  # slow to import
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.preprocessing import normalize

    offsets = passages(text).offsets
    parts = np.ones(len(text.tokens), np.float32), text.tokens, offsets.astype(np.int32)
    counts = sparse.csr_array(parts, shape=(len(offsets) - 1, text.n_words), copy=True)
    counts.sum_duplicates()
    matrix = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    rounds = int(np.clip(_WORK / n_topics**2 / sum(matrix.shape), _FEWEST_ROUNDS, _ROUNDS))

    def descend(**start: Any) -> tuple[np.ndarray, np.ndarray]:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), one_blas_thread():
            return non_negative_factorization(matrix, n_components=n_topics, random_state=0, **start)[:2]

    of_passages, of_words = descend(init="nndsvd", max_iter=rounds)
    is_keyword = keywords > 0
    if len(named := np.flatnonzero(is_keyword.sum(axis=0))):
        holding = (matrix @ is_keyword[:, named].astype(np.float32)).toarray()
        typical = normalize(
            np.maximum((matrix.T @ normalize(holding, "l1", axis=0)).T - np.ravel(matrix.mean(axis=0)), 0)
        )
        _, taken = scipy.optimize.linear_sum_assignment(typical @ normalize(of_words).T, maximize=True)
        order = np.empty(n_topics, int)
        order[named], order[np.setdiff1d(range(n_topics), named)] = taken, np.setdiff1d(range(n_topics), taken)
        of_passages, of_words = of_passages[:, order], of_words[order]
        of_passages[:, named], of_words[named] = matrix @ typical.T, typical
        words = np.flatnonzero(is_keyword.sum(axis=1))
        of_words[:, words] = is_keyword[words].toarray().T
    return offsets, np.ascontiguousarray(of_passages), np.ascontiguousarray(of_words.T)


def topics_by_word(text: Windows, keywords: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Line the tokens up word by word, with the words in a random order, and cut the line into equal topics.

    Such topics differ from the first sweep on. Those of random tokens are all alike, and take many sweeps to part.
    A topic that has `keywords` takes no part of the line, and begins with the windows around them.
    """
    n_tokens, is_named = len(text.tokens), keywords.sum(axis=0) > 0
    free = np.flatnonzero(~is_named | is_named.all())
    places = rng.permutation(text.n_words).astype(np.int32)
    line, _ = group_by(places[text.tokens], text.n_words)
    topics = np.empty(n_tokens, np.uint32)
    topics[line] = rng.permutation(free)[np.arange(n_tokens) * len(free) // n_tokens]

    uses, named = keywords[text.tokens].nonzero()
    document = np.searchsorted(text.offsets, uses, side="right") - 1
    for step in sorted(range(-text.radius, text.radius + 1), key=abs, reverse=True):  # the nearest keyword wins
        topics[np.clip(uses + step, text.offsets[document], text.offsets[document + 1] - 1)] = named
    return topics


@jit
def _draw(
    tokens: np.ndarray, offsets: np.ndarray, of_passages: np.ndarray, of_words: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each token's topic, in proportion to its passage's loading times its word's."""
    topics, running = np.empty(len(tokens), np.uint32), np.empty(of_words.shape[1])
    for passage in range(len(offsets) - 1):
        for i in range(offsets[passage], offsets[passage + 1]):
            total = 0.0
            for k in range(len(running)):
                total += (of_passages[passage, k] + 1e-9) * (of_words[tokens[i], k] + 1e-12)
                running[k] = total
            topics[i] = min(int(np.searchsorted(running, rng.random() * total)), len(running) - 1)
    return topics
