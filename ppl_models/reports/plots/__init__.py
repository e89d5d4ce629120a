"""Plots. Each takes `ax`, returns it, and uses colours that colour-blind readers can tell apart."""

from ppl_models.reports.plots.communities import associations, biplot, correlations, ordination, site_map
from ppl_models.reports.plots.counts import exposure_frequency, predictive_check
from ppl_models.reports.plots.fits import comparison, trace, vector_map
from ppl_models.reports.plots.responses import effects, exposure_effects, response_curve, variance_partition
from ppl_models.reports.plots.text import prevalence, sense_shares, senses, topic_effects, topics

__all__ = [
    "associations",
    "biplot",
    "comparison",
    "correlations",
    "effects",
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
    "variance_partition",
    "vector_map",
]
