"""Hold some of the training text out, to choose settings on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl_inference.windows import Windows
from ppl_models.mmsg.queries import Queries, sample_queries

FEWEST_TOKENS = 2000  # with less, a held-out score is mostly noise
_QUERIES = 4000
_FEWEST_DOCUMENTS = 30
_PASSAGE = 200  # tokens


class ValidationSplit(NamedTuple):
    """A training text, and queries from the tenth that was held out of it."""

    train: Windows
    is_training: np.ndarray  # for each token of the whole text
    queries: Queries
    targets: np.ndarray


def validation_split(text: Windows, rng: np.random.Generator) -> ValidationSplit | None:
    """None if the text is too short to choose anything on."""
    if len(text.tokens) < FEWEST_TOKENS:
        return None
    train, held_out, is_training = hold_out(text, 0.1, rng)
    queries, targets, _ = sample_queries(held_out, _QUERIES, rng)
    if not len(queries) or not len(train.tokens):
        return None
    return ValidationSplit(train, is_training, queries, targets)


def in_passages(text: Windows) -> Windows:
    """The same tokens, with the documents cut into short ones. Copies are cut in the same places."""
    return replace(text, offsets=np.union1d(text.offsets, np.flatnonzero(text.original_positions() % _PASSAGE == 0)))


def halves(text: Windows, units: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """For each token, whether it is in the first of two random halves of the units. Without two, see `hold_out`."""
    if units is None or not units.any():
        return hold_out(text, 0.5, rng)[2]
    return np.repeat(rng.permutation(units.max() + 1)[units] % 2 == 0, np.diff(text.offsets))


def part_of(text: Windows, is_used: np.ndarray) -> Windows:
    """Those tokens. A document ends wherever some were left out."""
    ends = np.union1d(text.offsets, np.flatnonzero(np.diff(is_used)) + 1)
    offsets = np.unique(np.r_[0, np.cumsum(is_used)][ends])
    return Windows(text.tokens[is_used], offsets, text.radius, text.n_words)


def hold_out(text: Windows, share: float, rng: np.random.Generator) -> tuple[Windows, Windows, np.ndarray]:
    """Split whole documents, or passages where documents are few: (train, held out, which tokens train).

    Copies stay together, or one would vouch for another.
    """
    if len(np.unique(text.originals())) < _FEWEST_DOCUMENTS:
        text = in_passages(text)
    lengths = np.diff(text.offsets)
    distinct, number = np.unique(text.originals(), return_inverse=True)
    is_training = (rng.permutation(len(distinct)) >= max(round(share * len(distinct)), 1))[number]

    def part(chosen: np.ndarray) -> Windows:
        tokens = text.tokens[np.repeat(chosen, lengths)]
        return Windows(tokens, np.r_[0, np.cumsum(lengths[chosen])], text.radius, text.n_words)

    return part(is_training), part(~is_training), np.repeat(is_training, lengths)
