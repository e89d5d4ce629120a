"""Several fits' predictions, pooled by their mean or by their weighted product:

    log P(w) = a log frequency(w) + sum over the fits of b log P_fit(w) + sum over the cues of c lift(cue, w) + constant
    lift(cue, w) = log(1 + count(cue, w) / (strength * frequency(w)))

A counting fit gives the lifts, one for the input word and one for each word of its context. Any other fit gives its
own prediction. The powers a, b and c are those under which held-out words are likeliest.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy
from scipy import sparse

from ppl_inference.arguments import check_choice, check_count, check_type
from ppl_inference.runtime.progress import showing, tracked
from ppl_models.core.errors import DataError, MissingData, MissingPart, preview, quietly
from ppl_models.core.labels import as_index
from ppl_models.data.corpus import Corpus
from ppl_models.data.labelled import as_table, by_id, join_table
from ppl_models.data.resampling import split_keeping_items
from ppl_models.fitting.base import Fit
from ppl_models.mmsg.answers.evaluate import WordEvaluator
from ppl_models.mmsg.fits.text_fit import TextFit
from ppl_models.mmsg.mixture import softmax_in_place
from ppl_models.mmsg.queries import Queries
from ppl_models.storage.records import saved_as

_STRENGTHS = (100.0, 400.0, 1600.0, 6400.0, 25600.0)
_DEFAULT_STRENGTH = 1600.0
_PRIOR_WEIGHT = 1.0  # in queries, of a pull toward the first guess, which keeps the powers finite on little text
_SMALLEST = 1e-30
_HELD_OUT = 0.1
_MOST_QUERIES = 3000
_FEWEST_QUERIES = 500
_LEARNING_CELLS = 25_000_000
_PASS_VALIDATION = "Pass held-out text as `validation=`, or give `weights`."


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
        for strength in tracked(strengths, "Learning powers", "rounds"):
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


@saved_as("blend", product="_product")
@dataclass(init=False, eq=False, repr=False)
class Blend(Fit):
    """The predictions of several skip-gram fits, pooled. It has `predict`, `score` and `save`.

    A mixed membership fit generalises and `SkipGramTopicModel` remembers, so the two together predict better than
    either. In a product, a fit of `SkipGramTopicModel` gives one factor for the word and one for each context word.

    Args:
        fits: fits to one corpus, as a list, or as a dict by name.
        weights: a number above 0 for each. In a mean they are shares, and equal by default. In a product they are
            powers, and by default they are learnt from text that the fits have not seen. A dict or Series is joined
            to the fits by their names, or for a list by their positions.
        pool: "mean" or "product".
        validation: that text, as a corpus or as the queries that `score` takes. Without it, the models are fitted
            again to nine tenths of their documents, which takes about as long as they did, and the last tenth is used.
        seed: for those refits, and for the choice of queries.

    Example:
        >>> train, test = ppl.simulate_corpus().corpus.split(test=0.2)
        >>> fits = [ppl.MMSGTopicModel(topics=10).fit(train), ppl.SkipGramTopicModel().fit(train)]
        >>> ppl.Blend(fits, pool="product").score(test).log_likelihood > fits[0].score(test).log_likelihood
        True
    """

    fits: tuple[Any, ...]
    weights: tuple[float, ...]
    _product: Product | None

    # These need only an `evaluator`.
    vocabulary = TextFit.vocabulary
    window = TextFit.window
    predict = TextFit.predict
    score = TextFit.score

    def __init__(
        self,
        fits: Sequence[TextFit | Self] | Mapping[Any, TextFit | Self],
        weights: Sequence[float] | Mapping[Any, float] | pd.Series | None = None,
        pool: str = "mean",
        *,
        validation: Corpus | pd.DataFrame | None = None,
        seed: int = 0,
    ) -> None:
        check_type("fits", fits, Iterable, "a list of fitted skip-gram models, as in `Blend([first, second])`")
        by_name = dict(by_id(fits))
        self.fits = tuple(by_name.values())
        if not self.fits or not all(isinstance(fit, TextFit | Blend) for fit in self.fits):
            raise TypeError("`fits` must be a list of fitted skip-gram models. Open a saved one with `ppl.load(path)`.")
        if not all(fit.vocabulary.equals(self.fits[0].vocabulary) for fit in self.fits):
            raise ValueError("The fits have different vocabularies. Fit them to the same corpus.")
        check_choice("pool", pool, ("mean", "product"))
        check_count("seed", seed, least=0)
        is_learnt = pool == "product" and weights is None
        if validation is not None and not is_learnt:
            raise ValueError("`validation` is for learning the weights of `pool='product'`. Leave it out.")
        given = np.ones(len(self.fits)) if weights is None else _weight_of_each(weights, as_index(by_name))

        if pool == "mean":
            self._product = None
            self.weights = tuple((given / given.sum()).tolist())
        elif is_learnt:
            with showing(self.progress):
                self._product = _learn_product(self.fits, validation, seed)
            last_factors = np.cumsum([1 if member.cue_counts is None else 2 for member in self._members])
            self.weights = tuple(self._product.with_context[last_factors].tolist())
        else:
            self._product = Product.from_weights(self._members, given.tolist())
            self.weights = tuple(given.tolist())

    def __repr__(self) -> str:
        pairs = list(zip(self.weights, self._names, strict=True))
        if self._product is None:
            return f"Blend({' + '.join(f'{weight:.2g} x {name}' for weight, name in pairs)})"
        return f"Blend({' x '.join(f'{name} ^ {weight:.2g}' for weight, name in pairs)})"

    @property
    def has_data(self) -> bool:
        """Whether all its fits hold their training data. They do unless they were saved with `data=False`."""
        return all(fit.has_data for fit in self.fits)

    @property
    def pool(self) -> str:
        """Either "mean" or "product"."""
        return "mean" if self._product is None else "product"

    @property
    def powers(self) -> pd.DataFrame:
        """Every factor of a product, with its power where there is a whole context, and for the word alone."""
        if self._product is None:
            raise AttributeError("A mean has no powers. Its shares are in `weights`.")
        columns = {"with context": self._product.with_context, "alone": self._product.alone}
        return pd.DataFrame(columns, pd.Index(factor_names(self._members, self._names), name="factor"))

    @property
    def progress(self) -> bool | None:
        """Internal: that of the first fit whose method says."""
        return next((fit.progress for fit in self.fits if fit.progress is not None), None)

    @cached_property
    def evaluator(self) -> WordEvaluator:
        """Internal: makes the predictions and scores them."""
        first = self._members[0]
        return WordEvaluator(first.word_counts, first.window, self._probabilities)

    def _facts(self) -> dict[str, object]:
        return {"pool": self.pool, "weights": repr(self)}

    @property
    def _members(self) -> list[WordEvaluator]:
        return [fit.evaluator for fit in self.fits]

    @property
    def _names(self) -> list[str]:
        return [type(fit).__name__ for fit in self.fits]

    def disclosures(self) -> list[str]:
        return list(dict.fromkeys(found for fit in self.fits for found in fit.disclosures()))

    def without_data(self) -> Self:
        blend = copy(self)
        blend.fits = tuple(fit.without_data() for fit in self.fits)
        return blend

    def _probabilities(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        if self._product is not None:
            return self._product.probabilities(self._members, queries, context_weight)
        total = np.zeros(queries.contexts.shape, np.float32)
        for weight, member in zip(self.weights, self._members, strict=True):
            total += weight * member.probabilities(queries, context_weight)
        return total


def _weight_of_each(weights: Any, names: pd.Index) -> np.ndarray:
    problem = f"`weights` needs a number above 0 for each of the {len(names)} fits"
    if isinstance(weights, Mapping | pd.Series | pd.DataFrame):
        table, _ = as_table(weights, "weights")
        if table.shape != (len(names), 1) or not names.isin(table.index).all():
            raise ValueError(
                f"{problem}, under their labels: {preview(names)}. Pass a list in order, or name the fits in a dict."
            )
        weights = join_table(table, names, "weights").iloc[:, 0]
    try:
        given = np.array(weights, float)
    except (TypeError, ValueError):
        raise ValueError(f"{problem}, not {weights!r:.60}.") from None
    if given.shape != (len(names),) or not np.all((given > 0) & (given < np.inf)):
        raise ValueError(f"{problem}.")
    return given


def _learn_product(fits: Sequence[TextFit], validation: Corpus | pd.DataFrame | None, seed: int) -> Product:
    """The fits have seen all their text, and on it the counts would look far better than they are."""
    members = [fit.evaluator for fit in fits]
    if validation is None:
        members, validation = _refitted(fits, seed)
    elif isinstance(validation, Corpus) and validation.counts.equals(members[0].word_counts):
        raise DataError("`validation` is the training text. Pass text that the fits have not seen, or leave it out.")
    n_queries = int(np.clip(_LEARNING_CELLS // len(members[0].vocabulary), _FEWEST_QUERIES, _MOST_QUERIES))
    queries, targets, *_ = members[0].read(validation, n_queries, seed)
    if not len(queries):
        raise DataError(f"The held-out text has no two known words in one document. {_PASS_VALIDATION}")
    chosen = np.sort(np.random.default_rng(seed).permutation(len(queries))[:n_queries])
    return Product.learn(members, queries[chosen], targets[chosen])


def _refitted(fits: Sequence[TextFit], seed: int) -> tuple[list[WordEvaluator], Corpus]:
    """Each model on nine tenths of the documents, and the last tenth."""
    if not fits[0].has_data:
        raise MissingData.saying("Or pass held-out text as `validation=`, or give `weights`.")
    refits = [fit.evaluator.refit for fit in fits]
    corpus = getattr(fits[0], "corpus", None)
    if corpus is None or None in refits:
        raise ValueError(f"A blend within a product cannot be fitted again. {_PASS_VALIDATION}")
    if len(corpus) < 2:
        raise DataError(f"One document leaves none to hold out. {_PASS_VALIDATION}")
    with quietly():
        train, held_out = split_keeping_items(corpus, _HELD_OUT)
        try:
            return [refit(train, seed) for refit in refits if refit], held_out
        except MissingPart as error:
            raise MissingPart(f"{error} Or pass held-out text as `validation=`.") from None
