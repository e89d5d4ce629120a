"""The records of zero-inflated embeddings."""

from ppl_models.storage.version3_fields import fields

RECORDS = {
    "map": fields("learning_rate batch_size max_steps validation patience refit progress", code="optimizer"),
    "em": fields("learning_rate batch_size max_steps validation patience refit progress", code="optimizer"),
    "svi": fields(
        "learning_rate batch_size max_steps validation patience refit progress draws", code="optimizer guide"
    ),
    "nuts": fields("warmup draws chains target_accept_prob max_tree_depth progress"),
    "posterior": fields("point shape draws spread stats seed"),
    "poisson": fields("link"),
    "negative binomial": fields("link"),
    "ordinal": fields("highest"),
    "hurdle gamma": fields(""),
    "binomial": fields("trials"),
    "bernoulli": fields(""),
    "multinomial": fields("candidates"),
    "always exposed": fields(""),
    "exposure per item": fields(""),
    "exposure by covariates": fields("columns row_size missing"),
    "occupancy": fields("columns missing"),
    "effects": fields("columns missing traits"),
    "offset": fields("column"),
    "vectors from features": fields("columns"),
    "zie": fields(
        "dim zero_weight pooling log_counts intercept window zero_samples centre margins_first",
        code="likelihood exposure priors terms structure",
    ),
    "matrix layout": fields(""),
    "text layout": fields("window"),
    "item counts": fields("items frequency value_counts mean_size n_rows log_mean log_sd"),
    "linear means": fields("columns centre scale weights centre_weights"),
    "logistic means": fields("columns centre scale weights centre_weights"),
    "support": fields("is_continuous has_zero"),
    "empty rows": fields("chance lone_odds"),
    "encoder": fields("layout counts covariates groups features support means maxima traits empty_rows"),
    "site layout": fields("local shared hyper n_read"),
    "arrowhead normal": fields("shared_root slopes local_root"),
    "laplace": fields("layout local shared hyper curvature sandwich conflict losses log_likelihood has_converged"),
    "regression fit": fields("mode approximation is_known n_units effective_units value_range chains loadings"),
    "zie learnt": fields("encoder posterior dims coords vectors signatures margins given_context"),
    "zie fit": fields("model method seed data history stop_reason prior_scales learnt"),
}
