"""Embeddings from sparse counts or a small corpus, as NumPyro programs.

The names in `__all__` are the public interface. The modules below this one are internal.
"""

from importlib.metadata import version

from ppl_inference.gibbs.kernel import CollapsedGibbs
from ppl_inference.methods import EM, MAP, NUTS, SVI, Annealing, Gibbs
from ppl_inference.runtime.checkpoints import Interrupted
from ppl_models.core.errors import DataError, DataWarning
from ppl_models.core.priors import Param
from ppl_models.data import datasets
from ppl_models.data.corpus import Corpus
from ppl_models.data.interactions import Interactions
from ppl_models.data.readers.corpus import read_corpus
from ppl_models.data.readers.ebird import read_ebird
from ppl_models.data.readers.interactions import read_interactions
from ppl_models.data.simulate import simulate_corpus, simulate_interactions
from ppl_models.loading.opening import load
from ppl_models.mmsg.fits.blend import Blend
from ppl_models.mmsg.models import MMSG, MMSGTopicModel, SkipGram, SkipGramTopicModel
from ppl_models.reports import plots
from ppl_models.reports.comparison import compare, cross_validate
from ppl_models.zie.model import ZIE
from ppl_models.zie.parts.exposure import Always, Covariates, Occupancy, PerItem
from ppl_models.zie.parts.likelihoods import (
    Bernoulli,
    Binomial,
    HurdleGamma,
    Multinomial,
    NegativeBinomial,
    Ordinal,
    Poisson,
)
from ppl_models.zie.parts.structures import ItemFeatures
from ppl_models.zie.parts.terms import Effects, Offset

__version__ = version("ppl-models")

__all__ = [
    "EM",
    "MAP",
    "MMSG",
    "NUTS",
    "SVI",
    "ZIE",
    "Always",
    "Annealing",
    "Bernoulli",
    "Binomial",
    "Blend",
    "CollapsedGibbs",
    "Corpus",
    "Covariates",
    "DataError",
    "DataWarning",
    "Effects",
    "Gibbs",
    "HurdleGamma",
    "Interactions",
    "Interrupted",
    "ItemFeatures",
    "MMSGTopicModel",
    "Multinomial",
    "NegativeBinomial",
    "Occupancy",
    "Offset",
    "Ordinal",
    "Param",
    "PerItem",
    "Poisson",
    "SkipGram",
    "SkipGramTopicModel",
    "compare",
    "cross_validate",
    "datasets",
    "load",
    "plots",
    "read_corpus",
    "read_ebird",
    "read_interactions",
    "simulate_corpus",
    "simulate_interactions",
]
