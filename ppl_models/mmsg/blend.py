"""Several fits' predictions, pooled by their mean or by their product."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_choice, check_count, check_type
from ppl_models.core.errors import DataError, preview, quietly
from ppl_models.core.labels import as_index
from ppl_models.core.missing import MissingData, MissingPart
from ppl_models.data.corpus import Corpus
from ppl_models.data.labelled import as_table, by_id, join_table
from ppl_models.data.resampling import split_keeping_items
from ppl_models.mmsg.evaluate import WordEvaluator
from ppl_models.mmsg.predictor import Predictor
from ppl_models.mmsg.product import Product, factor_names, shared_progress
from ppl_models.mmsg.queries import Queries
from ppl_models.storage.records import saved_as

_HELD_OUT = 0.1
_MOST_QUERIES, _FEWEST_QUERIES, _LEARNING_CELLS = 3000, 500, 25_000_000
_PASS_VALIDATION = "Pass held-out text as `validation=`, or give `weights`."


@saved_as("blend", product="_product")
@dataclass(init=False, eq=False, repr=False)
class Blend(Predictor):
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

    fits: tuple[Predictor, ...]
    weights: tuple[float, ...]
    _product: Product | None

    def __init__(
        self,
        fits: Sequence[Predictor] | Mapping[Any, Predictor],
        weights: Sequence[float] | Mapping[Any, float] | pd.Series | None = None,
        pool: str = "mean",
        *,
        validation: Corpus | pd.DataFrame | None = None,
        seed: int = 0,
    ) -> None:
        check_type("fits", fits, Iterable, "a list of fitted skip-gram models, as in `Blend([first, second])`")
        by_name = dict(by_id(fits))
        self.fits = tuple(by_name.values())
        if not self.fits or not all(isinstance(fit, Predictor) for fit in self.fits):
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

    @cached_property
    def evaluator(self) -> WordEvaluator:
        """Internal: makes the predictions and scores them."""
        first = self._members[0]
        return WordEvaluator(
            first.word_counts, first.window, self._probabilities, progress=shared_progress(self._members)
        )

    @property
    def _members(self) -> list[WordEvaluator]:
        return [fit.evaluator for fit in self.fits]

    @property
    def _names(self) -> list[str]:
        return [type(fit).__name__ for fit in self.fits]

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


def _learn_product(fits: Sequence[Predictor], validation: Corpus | pd.DataFrame | None, seed: int) -> Product:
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


def _refitted(fits: Sequence[Predictor], seed: int) -> tuple[list[WordEvaluator], Corpus]:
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
