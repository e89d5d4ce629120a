"""Format version 2: every kind of record that a file can hold, with its fields.

These names belong to the format, and not to the code: `records.saved_as` ties a class to them, so classes and their
attributes can be renamed freely.

To let a record grow, add a field whose default is what the files without it meant. The version stays. Renaming or
removing a field, or changing its meaning, takes a new version and a migration.
"""

from typing import Any, NamedTuple

VERSION = 2
REQUIRED = object()


class Field(NamedTuple):
    default: Any = REQUIRED
    holds_code: bool = False  # it may hold the user's own objects, of which only the name is saved
    is_rare: bool = False  # it is written only where it is not None, so earlier releases still open the other files


class Record(NamedTuple):
    """A saved object, before it is given its class."""

    kind: str
    fields: dict[str, Any]


def _fields(required: str = "", **others: Field) -> dict[str, Field]:
    return dict.fromkeys(required.split(), Field()) | others


_NONE = Field(default=None)
_RARE = Field(default=None, is_rare=True)
_ALL_IDENTIFIED = Field(default=Record("identification", {"aliased": (), "empty_cells": (), "of_one_unit": ()}))
_CODE = Field(holds_code=True)
_OPTIONAL_CODE = Field(default=None, holds_code=True)
_MINIBATCH = _fields("learning_rate batch_size max_steps validation patience refit progress", optimizer=_CODE)

RECORDS: dict[str, dict[str, Field]] = {
    # Data
    "interactions": _fields(
        "matrix mask rows items covariates notes", units=_NONE, item_features=_NONE, cell_covariates=Field(default={})
    ),
    "corpus": _fields(
        "ids vocabulary metadata tokens offsets texts lengths_read starts token_covariates", reading=_RARE
    ),
    "reading": _fields("splitter stop_words", tokenizer=_OPTIONAL_CODE),
    "covariate": _fields("name levels mean scale has_gaps", kind=_RARE, bounds=_RARE),
    "encoding": _fields("columns fill_gaps"),
    "basis": _fields("kind name variables columns usual weights knots", shift=_RARE),
    "design": _fields("bases terms flagged fill_gaps", redundant=Field(default=()), rescaling=_RARE),
    "rescaling": _fields("positions means matrix"),
    "identification": _fields("aliased empty_cells of_one_unit"),
    "cell covariate": _fields("name position means scale", reach=_RARE),
    "item features": _fields("encoding values"),
    # What stands for the data in a fit that was saved without it
    "matrix summary": _fields("n_rows n_items n_nonzeros n_covariates has_units has_signal", unit_column=_RARE),
    "corpus summary": _fields("n_documents vocabulary uses", reading=_RARE),
    # Methods
    "map": _MINIBATCH,
    "em": _MINIBATCH,
    "svi": _MINIBATCH | _fields("draws", guide=_CODE),
    "nuts": _fields("warmup draws chains target_accept_prob max_tree_depth progress"),
    "gibbs": _fields("warmup draws chains sampler annealing proposals keep progress", start=Field(default="random")),
    "annealing": _fields("start decay floor"),
    "posterior": _fields("point shape draws spread stats seed"),
    # Parts of a zero-inflated embedding
    "poisson": _fields(link=Field(default="softplus")),
    "negative binomial": _fields(link=Field(default="softplus")),
    "ordinal": _fields("highest"),
    "hurdle gamma": {},
    "binomial": _fields("trials"),
    "bernoulli": {},
    "multinomial": _fields("candidates"),
    "always exposed": {},
    "exposure per item": {},
    "exposure by covariates": _fields("columns row_size missing"),
    "occupancy": _fields("columns missing"),
    "effects": _fields("columns missing", traits=_RARE),
    "offset": _fields("column"),
    "vectors from features": _fields("columns"),
    # Zero-inflated embeddings
    "zie": _fields(
        "dim zero_weight pooling log_counts intercept window zero_samples",
        likelihood=_CODE,
        exposure=_CODE,
        priors=_CODE,
        terms=Field(default=(), holds_code=True),
        structure=_OPTIONAL_CODE,
        centre=_NONE,
    ),
    "matrix layout": {},
    "text layout": _fields("window"),
    "item counts": _fields("items frequency value_counts mean_size", n_rows=_NONE, log_mean=_NONE, log_sd=_NONE),
    "item means": _fields("columns centre scale weights ceilings is_logistic centre_weights"),
    "support": _fields("is_continuous has_zero"),
    "part covariates": _fields(
        "encoding typical size_centre",
        cells=Field(default=()),
        identification=_ALL_IDENTIFIED,
        item_identifications=_RARE,
    ),
    "empty rows": _fields("chance lone_odds"),
    "groups": _fields("column levels shares"),
    "schema": _fields(
        "layout counts covariates",
        groups=_NONE,
        features=_NONE,
        support=_NONE,
        means=_NONE,
        ceilings=_RARE,
        traits=_RARE,
        empty_rows=_RARE,
    ),
    "site layout": _fields("local shared held n_read"),
    "arrowhead normal": _fields("shared_root slopes local_root"),
    "laplace": _fields("layout local shared held curvature sandwich conflict losses log_likelihood has_converged"),
    "regression fit": _fields("mode approximation is_known n_units effective_units value_range chains loadings"),
    "zie estimate": _fields(
        "schema posterior dims coords", vectors=_NONE, signatures=Field(default={}), margins=_RARE, given_others=_RARE
    ),
    "zie fit": _fields("model method seed data history stop_reason prior_scales estimate"),
    # The skip-gram family
    "mmsg topic model": _fields(
        "topics window context_weight", membership_prior=_CODE, word_prior=_CODE, keywords=_RARE, power=_RARE
    ),
    "mmsg": _fields(
        "topics dim window membership_prior word_prior context_weight objective noise_words",
        priors=_CODE,
        keywords=_RARE,
        power=_RARE,
    ),
    "skip-gram": _fields("dim window objective noise_words", priors=_CODE),
    "skip-gram topic model": _fields("window word_prior"),
    "mmsg topic model fit": _fields(
        "model seed corpus context_weight method stop_reason assignments trace",
        membership_prior=_CODE,
        word_prior=_CODE,
        power=Field(default=1.0),
        variational=_RARE,
        counts=_RARE,
        coherence=_RARE,
        keywords=_NONE,  # `load` then finds them
    ),
    "counted draws": _fields("shape for_predictions for_vectors inputs contexts", pooled=_RARE, stability=_RARE),
    "variational topics": _fields("posterior history alpha beta"),
    "mmsg fit": _fields("model method seed topic_fit history stop_reason params", coherence=_RARE),
    "skip-gram fit": _fields("model seed corpus method history stop_reason params"),
    "skip-gram topic model fit": _fields("model seed corpus beta", table=_RARE),
    "blend": _fields("fits weights", product=_NONE),
    "product": _fields("with_context alone strength typical_size"),
}
