"""When two fits, or two chains, have the same topic: if its shares of the text's passages go up and down together."""

import numpy as np
from scipy import sparse

from ppl_inference.gibbs.start import passages
from ppl_inference.windows import Windows
from ppl_models.mmsg.answers.topics import document_counts
from ppl_models.mmsg.mixture import token_shares

SAME_TOPIC = 0.75  # the least correlation
_DISPUTED = 0.05  # of the tokens, that may be in topics on which two pooled chains disagree


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between each topic of one (passages, topics) table of counts and each of another. A passage weighs its length."""
    lengths = first.sum(axis=1, keepdims=True)

    def standardised(counts: np.ndarray) -> np.ndarray:
        deviations = (counts - lengths * (counts.sum(axis=0) / lengths.sum())) / np.sqrt(lengths)
        return deviations / np.maximum(np.linalg.norm(deviations, axis=0), 1e-9)

    return standardised(first).T @ standardised(second)


def by_document(counts: np.ndarray, text: Windows) -> np.ndarray:
    """From (passages, topics)."""
    document = text.documents(passages(text).offsets[:-1])
    parts = np.ones(len(document), np.float32), (document, np.arange(len(document)))
    return sparse.csr_array(parts, (len(text.offsets) - 1, len(document))) @ counts


def agreeing_chains(text: Windows, assignments: np.ndarray, n_topics: int, n_named: int) -> list[int]:
    """The most chains that mean the same as one of them by each named topic, and by nearly all the others."""
    cut = passages(text)
    counts = [document_counts(cut, token_shares(draws, n_topics)).astype(np.float32).toarray() for draws in assignments]

    def agree(first: np.ndarray, second: np.ndarray) -> bool:
        is_disputed = correlations(first, second).diagonal() < SAME_TOPIC
        n_disputed = np.maximum(first.sum(axis=0), second.sum(axis=0))[is_disputed].sum()
        return not is_disputed[:n_named].any() and n_disputed <= _DISPUTED * len(text.tokens)

    circles = ([i for i, other in enumerate(counts) if other is own or agree(own, other)] for own in counts)
    return max(circles, key=len)
