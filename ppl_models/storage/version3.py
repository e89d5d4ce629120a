"""Format version 3: every kind of record that a file can hold, with its fields.

These names belong to the format, and not to the code: `records.saved_as` ties a class to them, so classes and their
attributes can be renamed freely.

To let a record grow, add a field whose default is what the files without it meant. The version stays. Renaming or
removing a field, or changing its meaning, takes a new version and a migration.
"""

from typing import Any, NamedTuple

VERSION = 3
REQUIRED = object()


class Field(NamedTuple):
    default: Any = REQUIRED
    holds_code: bool = False  # it may hold the user's own objects, of which only the name is saved


class Record(NamedTuple):
    """A saved object, before it is given its class."""

    kind: str
    fields: dict[str, Any]


def _fields(plain: str, code: str = "") -> dict[str, Field]:
    return dict.fromkeys(plain.split(), Field()) | dict.fromkeys(code.split(), Field(holds_code=True))


RECORDS: dict[str, dict[str, Field]] = {
    # Data and covariates
    "interactions": _fields("matrix mask rows items covariates notes units item_features cell_covariates"),
    "corpus": _fields("ids vocabulary metadata tokens offsets texts lengths_read starts token_covariates reading")
    | {"units": Field(None)},
    "reading": _fields("splitter stop_words", code="tokenizer"),
    "covariate": _fields("name levels mean scale kinds bounds"),
    "basis": _fields("kind name variables columns usual weights knots shift"),
    "design": _fields("bases terms fill_gaps redundant rescaling"),
    "rescaling": _fields("positions means matrix"),
    "identification": _fields("aliased empty_cells of_one_unit"),
    "cell covariate": _fields("name position means scale reach"),
    "item features": _fields("encoding values"),
    "matrix summary": _fields("n_rows n_items n_nonzeros n_covariates unit has_signal"),
    "corpus summary": _fields("n_documents vocabulary uses reading"),
    "part covariates": _fields("encoding typical size_centre cells identification item_identifications"),
    "groups": _fields("column levels shares"),
    # Zero-inflated embeddings
    "map": _fields("learning_rate batch_size max_steps validation patience refit progress", code="optimizer"),
    "em": _fields("learning_rate batch_size max_steps validation patience refit progress", code="optimizer"),
    "svi": _fields(
        "learning_rate batch_size max_steps validation patience refit progress draws", code="optimizer guide"
    ),
    "nuts": _fields("warmup draws chains target_accept_prob max_tree_depth progress"),
    "given draws": _fields("chains draws progress"),
    "posterior": _fields("point shape draws spread stats seed"),
    "poisson": _fields("link"),
    "negative binomial": _fields("link"),
    "ordinal": _fields("highest"),
    "hurdle gamma": _fields(""),
    "binomial": _fields("trials"),
    "bernoulli": _fields(""),
    "multinomial": _fields("candidates"),
    "always exposed": _fields(""),
    "exposure per item": _fields(""),
    "exposure by covariates": _fields("columns row_size missing"),
    "occupancy": _fields("columns missing") | {"season": Field(None)},
    "effects": _fields("columns missing traits"),
    "offset": _fields("column"),
    "vectors from features": _fields("columns"),
    "zie": _fields(
        "dim zero_weight pooling log_counts intercept window zero_samples centre margins_first",
        code="likelihood exposure priors terms structure",
    ),
    "matrix layout": _fields(""),
    "text layout": _fields("window"),
    "item counts": _fields("items frequency value_counts mean_size n_rows log_mean log_sd"),
    "linear means": _fields("columns centre scale weights centre_weights"),
    "logistic means": _fields("columns centre scale weights centre_weights"),
    "support": _fields("is_continuous has_zero"),
    "empty rows": _fields("chance lone_odds"),
    "encoder": _fields("layout counts covariates groups features support means maxima traits empty_rows")
    | {"season": Field(None)},
    "site layout": _fields("local shared hyper n_read"),
    "arrowhead normal": _fields("shared_root slopes local_root"),
    "level span": _fields("n_levels local_start shared_start"),
    "level border": _fields("local shared own_level"),
    "laplace": _fields("layout local shared hyper curvature sandwich conflict losses log_likelihood has_converged")
    | {"levels": Field(None)},
    "regression fit": _fields("mode approximation is_known n_units effective_units value_range chains loadings")
    | {"draws": Field(None), "is_precise": Field(True), "is_by_nuts": Field(False), "occupancy_loadings": Field(None)},
    "population": _fields("is_by_item has_mean is_positive scales mean_scales size"),
    "zie learnt": _fields("encoder posterior dims coords vectors signatures margins given_context")
    | {"has_only_margins": Field(False), "further": Field({})},
    "zie fit": _fields("model method seed data history stop_reason prior_scales learnt"),
    # The skip-gram family
    "gibbs": _fields("warmup draws chains sampler annealing proposals keep progress start"),
    "annealing": _fields("start decay floor"),
    "mmsg topic model": _fields("topics window context_weight keywords power", code="membership_prior word_prior"),
    "mmsg": _fields(
        "topics dim window membership_prior word_prior context_weight objective noise_words keywords power",
        code="priors",
    ),
    "skip-gram": _fields("dim window objective noise_words", code="priors"),
    "skip-gram topic model": _fields("window word_prior"),
    "mmsg topic model fit": _fields(
        "model seed corpus context_weight method stop_reason assignments trace power "
        "variational counts coherence keywords",
        code="membership_prior word_prior",
    )
    | {"further": Field({}), "unrelated": Field(None), "refits": Field(()), "pools_all": Field(True)},
    "topic refit": _fields("is_used assignments"),
    "counted draws": _fields("shape for_predictions for_vectors inputs contexts pooled stability"),
    "variational topics": _fields("posterior history alpha beta"),
    "mmsg fit": _fields("model method seed topic_fit history stop_reason params coherence")
    | {"prior_scale": Field(None)},
    "skip-gram fit": _fields("model seed corpus method history stop_reason params") | {"prior_scale": Field(None)},
    "skip-gram topic model fit": _fields("model seed corpus beta table"),
    "blend": _fields("fits weights product"),
    "product": _fields("with_context alone strength typical_size"),
}
