"""Where a chain begins. On real text it stays near there, so chains tell one story only if they share their start."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy
from scipy import sparse

from ppl_inference.gibbs.chain import Target
from ppl_inference.runtime.executors import one_blas_thread
from ppl_inference.runtime.native import arithmetic, jit
from ppl_inference.windows import Windows, group_by

_PASSAGE = 60  # tokens
_MOST_ROUNDS = 30  # of the factorisation
_FEWEST_ROUNDS = 10
_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
_WORK = 1e9  # topics ** 2 x (passages + words) x rounds: about a second


def passages(text: Windows, length: int = _PASSAGE) -> Windows:
    """The same tokens, with each document cut into equal parts of about that length. An empty one has none."""
    lengths = np.diff(text.offsets)
    n_parts = np.where(lengths > 0, np.maximum(np.round(lengths / length), 1), 0).astype(int)
    document = np.repeat(np.arange(len(lengths)), n_parts)
    part = np.arange(len(document)) - (np.cumsum(n_parts) - n_parts)[document]
    starts = text.offsets[document] + part * lengths[document] // n_parts[document]
    return replace(text, offsets=np.append(starts, len(text.tokens)))


def starter(target: Target, start: str) -> Callable[[np.random.Generator], np.ndarray]:
    """A function that gives a chain its first topics. It can be sent to another process."""
    if start == "shared":
        first = partial(_draw, target.text.tokens, *factorise(target))
    else:
        first = partial(topics_by_word, target.text, target.keywords)
    kept_out = target.kept_out
    return partial(_among_allowed, first, target.text.tokens, kept_out) if kept_out.nnz else first


def _among_allowed(
    first: Callable[[np.random.Generator], np.ndarray],
    tokens: np.ndarray,
    kept_out: sparse.csr_array,
    rng: np.random.Generator,
) -> np.ndarray:
    """A word that began in a topic would stay there, whatever its prior. So such tokens are drawn again."""
    topics = first(rng)
    wrong = np.flatnonzero(kept_out[tokens, topics.astype(int)])
    while len(wrong):
        topics[wrong] = rng.integers(kept_out.shape[1], size=len(wrong))
        wrong = wrong[np.flatnonzero(kept_out[tokens[wrong], topics[wrong].astype(int)])]
    return topics


def factorise(target: Target) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The passages' offsets, and the loadings of the passages and the words in an NMF of their TF-IDF matrix.

    It starts from NNDSVD (Boutsidis and Gallopoulos), so no seed changes it, and nor does the order of the text.
    There can be no more factors than passages or words, and any further topics begin empty.
    """
    from sklearn.feature_extraction.text import TfidfTransformer  # slow to import

    text = target.text
    n_topics = target.n_topics
    offsets = passages(text).offsets
    parts = np.ones(len(text.tokens), np.float32), text.tokens, offsets.astype(np.int32)
    counts = sparse.csr_array(parts, shape=(len(offsets) - 1, text.n_words), copy=True)
    counts.sum_duplicates()
    matrix = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    n_factors = min(n_topics, len(offsets) - 1, len(np.unique(counts.indices)))
    rounds = int(np.clip(_WORK / n_factors**2 / sum(matrix.shape), _FEWEST_ROUNDS, _MOST_ROUNDS))

    rows, columns = _canonical_order(text.tokens, offsets, text.n_words)
    with one_blas_thread():
        of_passages, of_words = _non_negative_factors(matrix[rows][:, columns].sorted_indices(), n_factors, rounds)
    of_passages = np.pad(of_passages[np.argsort(rows)], [(0, 0), (0, n_topics - n_factors)])
    of_words = np.pad(of_words[np.argsort(columns)].T, [(0, n_topics - n_factors), (0, 0)])
    if target.keywords.nnz:
        of_passages, of_words = _with_named_topics(matrix, of_passages, of_words, target.keywords > 0, target.kept_out)
    return offsets, np.ascontiguousarray(of_passages), np.ascontiguousarray(of_words.T)


def _non_negative_factors(matrix: Any, n_factors: int, rounds: int) -> tuple[np.ndarray, np.ndarray]:
    """(rows, factors) and (columns, factors). scikit-learn makes the first round, and ours are the same but quicker."""
    from sklearn.decomposition import non_negative_factorization  # slow to import

    first = non_negative_factorization(matrix, n_components=n_factors, init="nndsvd", max_iter=1, tol=0, random_state=0)
    of_rows = np.ascontiguousarray(first[0])
    of_columns = np.ascontiguousarray(first[1].T)
    transposed = matrix.T.tocsr()
    for _ in range(rounds - 1):
        _descend(of_rows, matrix @ of_columns, of_columns.T @ of_columns)
        _descend(of_columns, transposed @ of_rows, of_rows.T @ of_rows)
    return of_rows, of_columns


@arithmetic
def _descend(loadings: np.ndarray, products: np.ndarray, gram: np.ndarray) -> None:
    """One pass of coordinate descent on each row's non-negative least squares."""
    for row in range(len(loadings)):
        for k in range(len(gram)):
            fitted = np.float32(0)
            for other in range(len(gram)):
                fitted += gram[k, other] * loadings[row, other]
            if gram[k, k] > 0:
                loadings[row, k] = max(loadings[row, k] + (products[row, k] - fitted) / gram[k, k], 0)


def _canonical_order(tokens: np.ndarray, offsets: np.ndarray, n_words: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the passages and of the words, by hashes of the company that they keep, as in Weisfeiler and Leman's test.

    The factorisation's SVD is randomised, so another order of the same text would act as another seed.
    """
    lengths = np.diff(offsets)
    places = (np.arange(len(tokens)) - np.repeat(offsets[:-1], lengths)).astype(np.uint64)
    of_words = np.bincount(tokens, minlength=n_words).astype(np.uint64)
    for _ in range(2):
        of_passages = np.add.reduceat(_hashed(_hashed(of_words)[tokens] + places), offsets[:-1])
        np.add.at(of_words, tokens, _hashed(np.repeat(of_passages, lengths) + places))
    return np.argsort(of_passages), np.argsort(of_words)


def _hashed(keys: np.ndarray) -> np.ndarray:
    for _ in range(2):
        keys = (keys ^ (keys >> np.uint64(31))) * _ODD
    return keys


def _with_named_topics(
    matrix: Any, of_passages: np.ndarray, of_words: np.ndarray, is_keyword: sparse.csr_array, kept_out: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """A named topic replaces the factor that is most like the passages with its keywords, and begins from those.

    No other topic begins with its keywords. The words of that factor which it keeps out go to the nearest free one.
    """
    from sklearn.preprocessing import normalize  # slow to import

    n_topics = len(of_words)
    named = np.flatnonzero(is_keyword.sum(axis=0))
    keyword_weights = (matrix @ is_keyword[:, named].astype(np.float32)).toarray()  # (passages, named topics)
    mean_passages = (matrix.T @ normalize(keyword_weights, "l1", axis=0)).T
    typical = normalize(np.maximum(mean_passages - np.ravel(matrix.mean(axis=0)), 0))

    _, replaced = scipy.optimize.linear_sum_assignment(typical @ normalize(of_words).T, maximize=True)
    order = np.empty(n_topics, int)
    order[named] = replaced
    order[np.setdiff1d(range(n_topics), named)] = np.setdiff1d(range(n_topics), replaced)
    of_passages = of_passages[:, order]
    of_words = of_words[order]

    free = np.setdiff1d(range(n_topics), named)
    for topic in named if len(free) else ():
        left_over = of_words[topic] * kept_out[:, [topic]].toarray()[:, 0]
        share = np.sum(left_over**2) / max(np.sum(of_words[topic] ** 2), 1e-12)
        heir = free[np.argmax(of_passages[:, topic] @ normalize(of_passages[:, free], axis=0))]
        of_words[heir] += left_over
        of_passages[:, heir] += share * of_passages[:, topic]

    of_passages[:, named] = matrix @ typical.T
    of_words[named] = typical
    words = np.flatnonzero(is_keyword.sum(axis=1))
    of_words[:, words] = is_keyword[words].toarray().T
    return of_passages, of_words


def topics_by_word(text: Windows, keywords: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Line the tokens up word by word, with the words in a random order, and cut the line into equal topics.

    Such topics differ from the first sweep on. Those of random tokens are all alike, and take many sweeps to part.
    A topic that has `keywords` takes no part of the line, and begins with the windows around them.
    """
    n_tokens = len(text.tokens)
    is_named = keywords.sum(axis=0) > 0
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
    topics = np.empty(len(tokens), np.uint32)
    running = np.empty(of_words.shape[1])
    for passage in range(len(offsets) - 1):
        for i in range(offsets[passage], offsets[passage + 1]):
            total = 0.0
            for k in range(len(running)):
                total += (of_passages[passage, k] + 1e-9) * (of_words[tokens[i], k] + 1e-12)
                running[k] = total
            topics[i] = min(int(np.searchsorted(running, rng.random() * total)), len(running) - 1)
    return topics
