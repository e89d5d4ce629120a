"""The topic model's defaults. They depend on the number of topics and on the text, and on no other setting.

A few topics are fitted to be read, so the chains must tell one story. Many are fitted to predict, which chains do best
where each keeps to its own sharp mode. docs/benchmarks.md has what the first defaults would cost with many topics.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl_inference.gibbs.chain import resolve_sampler
from ppl_inference.methods import Annealing, Gibbs
from ppl_inference.windows import Windows

_MOST_TOPICS_TO_READ = 200
_WORK = 1_500_000  # tokens times sweeps, in each chain
_MOST_SWEEPS = 200
_FEWEST_DRAWS = 4
_MEMBERSHIP_PRIOR = 0.4
_WORD_PRIOR = 0.225  # at a power of 1
_CONTEXT_OF_NEW_TEXT = 2.5  # the words that the context weight leaves


class Defaults(NamedTuple):
    effective_context: float  # the words that the power leaves of a context
    searches_priors: bool
    start: str
    annealing: Annealing
    fewest_sweeps: int


# Faint topics lose their start under a context of fewer than about 3 words, under the large priors that predict them
# best, or under long heat. So the priors are the largest that keep it, and a search would have nothing to choose.
_TO_READ = Defaults(
    effective_context=3.5,
    searches_priors=False,
    start="shared",
    annealing=Annealing(0.5, decay=0.7, floor=1.0),
    fewest_sweeps=12,
)
_TO_PREDICT = Defaults(
    effective_context=np.inf,
    searches_priors=True,
    start="random",
    annealing=Annealing(2.0),
    fewest_sweeps=7,
)


def defaults_for(n_topics: int) -> Defaults:
    return _TO_READ if n_topics <= _MOST_TOPICS_TO_READ else _TO_PREDICT


def default_power(text: Windows, n_topics: int) -> float:
    """Every word is counted in as many contexts as it has neighbours, which makes the plain posterior far too sharp."""
    power = defaults_for(n_topics).effective_context / float(text.context_sizes().mean())
    return round(min(power, 1.0), 2)


def plain_priors(text: Windows) -> tuple[float, float, float]:
    """Where they are not searched for: the membership prior, the word prior at a power of 1, and the context weight."""
    context_weight = _CONTEXT_OF_NEW_TEXT / float(text.context_sizes().mean())
    return _MEMBERSHIP_PRIOR, _WORD_PRIOR, round(min(context_weight, 1.0), 2)


def with_defaults(method: Gibbs, n_tokens: int, n_topics: int) -> Gibbs:
    """The method as it is run: with a value for each setting that is None or "auto"."""
    defaults = defaults_for(n_topics)
    sweeps = int(np.clip(_WORK // n_tokens, defaults.fewest_sweeps, _MOST_SWEEPS))
    draws = max(sweeps // 4, _FEWEST_DRAWS)
    return replace(
        method,
        warmup=sweeps - draws if method.warmup is None else method.warmup,
        draws=draws if method.draws is None else method.draws,
        sampler=resolve_sampler(method.sampler, n_topics),
        start=defaults.start if method.start == "auto" else method.start,
        annealing=defaults.annealing if method.annealing is None else method.annealing,
    )
