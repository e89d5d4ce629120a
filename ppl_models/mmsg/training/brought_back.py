"""Every token's topic, from draws that the user's own sampler made."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.gibbs.chain import Chain, Target
from ppl_inference.runtime.progress import tracked
from ppl_models.core.errors import DataError
from ppl_models.fitting.given_draws import DrawsReader
from ppl_models.mmsg.mixture import Mixture
from ppl_models.mmsg.training.variational import draw_topics

_TINY = 1e-30  # stands for 0, where a logarithm is taken


def assignments_from(reader: DrawsReader, target: Target, vocabulary: pd.Index, seed: int) -> np.ndarray:
    """(chains, draws, tokens). Where the sampler summed them out, they are drawn given each of its draws."""
    if "assignment" in reader or not ("membership" in reader or "topic_words" in reader):
        topics = reader.take("assignment", {"token": pd.RangeIndex(len(target.text.tokens))})
        if not np.isin(topics, np.arange(target.n_topics)).all():
            raise DataError(f"Each draw of 'assignment' needs a topic from 0 to {target.n_topics - 1} for each token.")
        return topics.astype(np.uint16)

    numbers = pd.RangeIndex(target.n_topics)
    memberships = _probabilities(reader, "membership", {"word": vocabulary, "topic": numbers})
    topic_words = _probabilities(reader, "topic_words", {"topic": numbers, "word": vocabulary})
    rng = np.random.default_rng(seed)
    topics = np.empty((*reader.shape, len(target.text.tokens)), np.uint16)
    for draw in tracked(list(np.ndindex(reader.shape)), "Drawing topics", "draws"):
        log_topics = np.ascontiguousarray(np.log(topic_words[draw].clip(_TINY)).T)
        mixture = Mixture(sparse.csr_array(memberships[draw]), np.full(target.n_topics, _TINY), log_topics)
        topics[draw] = draw_topics(mixture, target.text, target.power, rng, n_draws=1)[0]
    return topics


def trace_of(assignments: np.ndarray, target: Target) -> dict[str, np.ndarray]:
    """The statistics that our own sampler would have kept of each draw."""
    flat = np.concatenate(assignments)
    by_draw: dict[str, Any] = {
        "log_joint": [Chain(target, topics).log_joint for topics in tracked(flat, "Reading draws", "draws")],
        "topics_in_use": [np.count_nonzero(np.bincount(topics)) for topics in flat],
    }
    trace = {name: np.reshape(values, assignments.shape[:2]).astype(float) for name, values in by_draw.items()}
    before = np.concatenate([assignments[:, :1], assignments[:, :-1]], axis=1)
    return trace | {"move_rate": np.mean(assignments != before, axis=-1)}


def _probabilities(reader: DrawsReader, site: str, axes: dict[str, pd.Index]) -> np.ndarray:
    values = reader.take(site, axes).astype(np.float32)
    if values.min() < 0 or not np.allclose(values.sum(axis=-1), 1, atol=1e-2):
        raise DataError(f"Each line of {site!r} must hold probabilities that add up to 1. Take the softmax of logits.")
    return values
