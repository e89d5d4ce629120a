"""Plots. Each takes `ax`, returns it, and uses colours that colour-blind readers can tell apart."""

from ppl_models.reports.plots.counts import (
    associations,
    exposure_effects,
    exposure_frequency,
    ordination,
    predictive_check,
    response_curve,
    site_map,
)
from ppl_models.reports.plots.fits import comparison, trace, vector_map
from ppl_models.reports.plots.text import prevalence, sense_shares, senses, topic_effects, topics

__all__ = [
    "associations",
    "comparison",
    "exposure_effects",
    "exposure_frequency",
    "ordination",
    "predictive_check",
    "prevalence",
    "response_curve",
    "sense_shares",
    "senses",
    "site_map",
    "topic_effects",
    "topics",
    "trace",
    "vector_map",
]
