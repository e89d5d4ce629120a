"""Read the sampler's target from a NumPyro program, and refuse a program that the sampler would not honour."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer.util import compute_log_probs

from ppl_inference.gibbs.chain import Target
from ppl_inference.windows import Windows

_PRIOR_SITES = ("membership", "topic_words")
_IS_OBSERVED = {"membership": False, "topic_words": False, "assignment": False, "context": True}
_ADVICE = (
    "CollapsedGibbs samples only the program and arguments of `MMSGTopicModel(...).program(corpus)`, in which "
    "the priors may be any Dirichlets. For an edited program, use a general kernel, such as NumPyro's NUTS."
)


def find_text(args: Any, kwargs: Any) -> Windows:
    texts = [value for value in (*args, *kwargs.values()) if isinstance(value, Windows)]
    if len(texts) != 1:
        raise ValueError(f"The program's arguments do not hold one text. {_ADVICE}")
    return texts[0]


def read_target(program: Callable[..., None], args: Any, kwargs: Any) -> Target:
    """Run the whole program at a random point, and check that its density there is the topic model's."""
    text = find_text(args, kwargs)
    point = _RandomPoint(text)
    with jax.ensure_compile_time_eval():
        at_point = handlers.substitute(program, substitute_fn=point.value_for)
        log_probs, trace = compute_log_probs(at_point, args, kwargs, {}, sum_log_prob=False)
        if missing := [name for name in _IS_OBSERVED if name not in trace]:
            raise ValueError(f"The program lacks the site {missing[0]!r}. {_ADVICE}")
        for name, expected in point.log_probs().items():
            found = np.asarray(log_probs[name])
            if found.shape != expected.shape or not np.allclose(found, expected, rtol=1e-4, atol=1e-4):
                raise ValueError(f"The program's site {name!r} has another density than the topic model's. {_ADVICE}")
    alpha, beta = (point.concentrations[name] for name in _PRIOR_SITES)
    if alpha.ndim == 1:
        return Target(text, alpha, beta, point.power)
    rows, prior_of = np.unique(np.broadcast_to(alpha, (text.n_words, alpha.shape[-1])), axis=0, return_inverse=True)
    return Target(text, rows, beta, point.power, prior_of)


class _RandomPoint:
    """Gives each latent site a random value as the program reaches it, and notes the priors and the power."""

    def __init__(self, text: Windows) -> None:
        self.text = text
        self.rng = np.random.default_rng(0)
        self.power = 1.0
        self.values: dict[str, np.ndarray] = {}
        self.priors: dict[str, dist.Dirichlet] = {}
        self.concentrations: dict[str, np.ndarray] = {}

    def value_for(self, site: dict[str, Any]) -> np.ndarray | None:
        if site["type"] != "sample":
            return None
        name = site["name"]
        if name not in _IS_OBSERVED:
            raise ValueError(f"The program has a site {name!r}, which the topic model lacks. {_ADVICE}")
        if _IS_OBSERVED[name] != (site["value"] is not None):
            change = "leaves {!r} unobserved" if _IS_OBSERVED[name] else "fixes the value of {!r}"
            raise ValueError(f"The program {change.format(name)}. {_ADVICE}")
        if name in _PRIOR_SITES:
            self._note_prior(name, site["fn"])
            weights = self.rng.random(site["fn"].shape(), np.float32) + 0.5
            self.values[name] = weights / weights.sum(axis=-1, keepdims=True)
        elif name == "assignment":
            self.values[name] = self.rng.integers(site["fn"].support.upper_bound + 1, size=site["fn"].shape())
        else:
            self.power = float(getattr(_unexpanded(site["fn"]), "power", 1))
        return self.values.get(name)

    def log_probs(self) -> dict[str, np.ndarray]:
        """What each site's log-probabilities at this point are in the topic model."""
        membership, topic_words, topics = (self.values[name] for name in (*_PRIOR_SITES, "assignment"))
        n_words = self.text.n_words
        n_topics = membership.shape[-1]
        shapes = membership.shape, topic_words.shape, topics.shape
        if shapes != ((n_words, n_topics), (n_topics, n_words), self.text.tokens.shape):
            raise ValueError(
                f"The program's latent sites have the shapes {shapes}, which do not suit its text. {_ADVICE}"
            )
        contexts = self.text.contexts().T
        expected = {name: np.asarray(self.priors[name].log_prob(self.values[name])) for name in _PRIOR_SITES}
        expected["assignment"] = np.log(membership[self.text.tokens, topics])
        expected["context"] = np.where(contexts >= 0, self.power * np.log(topic_words[topics, contexts]), 0)
        return expected

    def _note_prior(self, name: str, prior: dist.Distribution) -> None:
        prior = _unexpanded(prior)
        if type(prior) is not dist.Dirichlet or (prior.batch_shape and name == "topic_words"):
            raise ValueError(
                f"CollapsedGibbs integrates out {name!r}, so its prior must be a Dirichlet, and one for all topics. "
                f"Found a {type(prior).__name__} of shape {prior.shape()}. Fit any other prior with `SVI()`."
            )
        self.priors[name] = prior
        self.concentrations[name] = np.asarray(prior.concentration, float)


def _unexpanded(distribution: Any) -> Any:
    while isinstance(distribution, dist.ExpandedDistribution | dist.MaskedDistribution):
        distribution = distribution.base_dist
    return distribution
