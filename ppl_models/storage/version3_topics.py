"""The records of the skip-gram family."""

from ppl_models.storage.version3_fields import fields

RECORDS = {
    "gibbs": fields("warmup draws chains sampler annealing proposals keep progress start"),
    "annealing": fields("start decay floor"),
    "mmsg topic model": fields("topics window context_weight keywords power", code="membership_prior word_prior"),
    "mmsg": fields(
        "topics dim window membership_prior word_prior context_weight objective noise_words keywords power",
        code="priors",
    ),
    "skip-gram": fields("dim window objective noise_words", code="priors"),
    "skip-gram topic model": fields("window word_prior"),
    "mmsg topic model fit": fields(
        "model seed corpus context_weight method stop_reason assignments trace power "
        "variational counts coherence keywords",
        code="membership_prior word_prior",
    ),
    "counted draws": fields("shape for_predictions for_vectors inputs contexts pooled stability"),
    "variational topics": fields("posterior history alpha beta"),
    "mmsg fit": fields("model method seed topic_fit history stop_reason params coherence"),
    "skip-gram fit": fields("model seed corpus method history stop_reason params"),
    "skip-gram topic model fit": fields("model seed corpus beta table"),
    "blend": fields("fits weights product"),
    "product": fields("with_context alone strength typical_size"),
}
