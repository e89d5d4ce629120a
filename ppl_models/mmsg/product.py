"""A weighted product of several predictions of a context word.

    log P(w) = a log frequency(w) + sum over the fits of b log P_fit(w) + sum over the cues of c lift(cue, w) + constant
    lift(cue, w) = log(1 + count(cue, w) / (strength * frequency(w)))

A counting fit gives the lifts, one for the input word and one for each word of its context. Any other fit gives its
own prediction. The powers a, b and c are those under which held-out words are likeliest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from scipy import sparse

from ppl_models.core.tracking import tracked
from ppl_models.mmsg.evaluate import WordEvaluator
from ppl_models.mmsg.mixture import softmax_in_place
from ppl_models.mmsg.queries import Queries
from ppl_models.storage.records import saved_as

_STRENGTHS = (100.0, 400.0, 1600.0, 6400.0, 25600.0)
_DEFAULT_STRENGTH = 1600.0
_PRIOR_WEIGHT = 1.0  # in queries, of a pull toward the first guess, which keeps the powers finite on little text
_SMALLEST = 1e-30


@saved_as("product")
@dataclass(frozen=True, eq=False)
class Product:
    """The powers of the factors, in the order of `factor_names`.

    A whole context says far more than the word alone, so each case has powers of its own. A short context takes a mix.
    """

    with_context: np.ndarray
    alone: np.ndarray
    strength: float
    typical_size: float  # of the contexts that `with_context` is for

    @classmethod
    def from_weights(cls, members: Sequence[WordEvaluator], weights: Sequence[float]) -> Self:
        """Each fit's factors take its weight. The frequency takes what the predictions' powers lack of 1."""
        pairs = list(zip(members, weights, strict=True))
        powers = [1 - sum(weight for member, weight in pairs if member.cue_counts is None)]
        for member, weight in pairs:
            powers += [weight] if member.cue_counts is None else [weight, weight]
        return cls(np.array(powers), np.array(powers), _DEFAULT_STRENGTH, 1.0)

    @classmethod
    def learn(cls, members: Sequence[WordEvaluator], queries: Queries, targets: np.ndarray) -> Self:
        """From queries that none of the `members` has seen."""
        first_guess = cls.from_weights(members, [0.5 / len(members)] * len(members)).alone
        has_lifts = any(member.cue_counts is not None for member in members)
        predictions = _log_predictions(members, queries, None)
        strengths = _STRENGTHS if has_lifts else (_DEFAULT_STRENGTH,)
        best = np.inf, first_guess, _DEFAULT_STRENGTH
        for strength in tracked(strengths, "Learning powers", "rounds", shared_progress(members)):
            loss, powers = _best_powers(_factors(members, queries, predictions, strength), targets, first_guess)
            if loss > best[0]:
                break
            best = loss, powers, strength
        _, with_context, strength = best

        bare = queries.without_context()
        factors = _factors(members, bare, _log_predictions(members, bare, None), strength)
        _, alone = _best_powers(factors, targets, with_context)  # the powers that it cannot learn stay as they are
        return cls(with_context, alone, strength, max(float(queries.contexts.sum()) / len(queries), 1.0))

    def probabilities(
        self, members: Sequence[WordEvaluator], queries: Queries, context_weight: float | None
    ) -> np.ndarray:
        weight = 1.0 if context_weight is None else context_weight
        fullness = np.minimum(weight * queries.contexts.sum(axis=1) / self.typical_size, 1)[:, None]
        powers = (fullness * self.with_context + (1 - fullness) * self.alone).astype(np.float32)
        predictions = _log_predictions(members, queries, context_weight)
        logits = np.zeros(queries.contexts.shape, np.float32)
        for i, factor in enumerate(_factors(members, queries, predictions, self.strength, weight)):
            logits += powers[:, [i]] * factor
        return softmax_in_place(logits)


def shared_progress(members: Sequence[WordEvaluator]) -> bool | None:
    """That of the first fit whose method says."""
    return next((member.progress for member in members if member.progress is not None), None)


def factor_names(members: Sequence[WordEvaluator], names: Sequence[str]) -> list[str]:
    factors = ["frequency"]
    for member, name in zip(members, names, strict=True):
        factors += [name] if member.cue_counts is None else [f"{name}: the word", f"{name}: each context word"]
    return factors


def _log_predictions(members: Sequence[WordEvaluator], queries: Queries, weight: float | None) -> dict[int, np.ndarray]:
    """By position, for the members that do not count."""
    return {
        i: np.log(np.maximum(member.probabilities(queries, weight), _SMALLEST), dtype=np.float32)
        for i, member in enumerate(members)
        if member.cue_counts is None
    }


def _factors(
    members: Sequence[WordEvaluator],
    queries: Queries,
    log_predictions: dict[int, np.ndarray],
    strength: float,
    context_weight: float = 1.0,
) -> list[np.ndarray]:
    """The log of each factor, as (queries, words)."""
    counts = members[0].word_counts.to_numpy() + 0.5
    frequency = (counts / counts.sum()).astype(np.float32)
    factors = [np.broadcast_to(np.log(frequency), queries.contexts.shape)]
    for i, member in enumerate(members):
        if member.cue_counts is None:
            factors.append(log_predictions[i])
            continue
        table = member.cue_counts()
        lifts = np.log1p(table.data / (np.float32(strength) * frequency[table.indices]))
        lift = sparse.csr_array((lifts, table.indices, table.indptr), table.shape)
        factors += [lift[queries.words].toarray(), np.float32(context_weight) * (queries.contexts @ lift).toarray()]
    return factors


def _best_powers(factors: list[np.ndarray], targets: np.ndarray, first_guess: np.ndarray) -> tuple[float, np.ndarray]:
    """The least negative log-likelihood of the targets, which is convex in the powers, and those powers."""
    stacked = np.stack(factors).reshape(len(factors), -1)
    shape = factors[0].shape
    observed = np.array([factor[np.arange(len(targets)), targets].sum(dtype=float) for factor in factors])

    def loss_and_gradient(powers: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (powers.astype(np.float32) @ stacked).reshape(shape)
        peaks = logits.max(axis=1)
        probabilities = softmax_in_place(logits)
        log_normalisers = peaks - np.log(probabilities.max(axis=1))
        pull = _PRIOR_WEIGHT * (powers - first_guess)
        loss = log_normalisers.sum(dtype=float) - powers @ observed + pull @ (powers - first_guess) / 2
        expected = np.einsum("fqw,qw->fq", stacked.reshape(-1, *shape), probabilities).sum(axis=1, dtype=float)
        return loss / len(targets), (expected - observed + pull) / len(targets)

    result = scipy.optimize.minimize(loss_and_gradient, first_guess, jac=True, method="BFGS", options={"gtol": 2e-3})
    return float(result.fun), result.x
