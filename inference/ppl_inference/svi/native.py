"""MAP by Adam without JAX, for a log-likelihood whose gradient is written out by hand.

It takes the same steps as `step.CompiledSVI` does with its default optimiser, and there is nothing to compile.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
import numpyro.distributions as dist
from jax.tree_util import Partial

from ppl_inference.methods import MAP, Minibatch
from ppl_inference.posterior import Posterior, Sites, Start
from ppl_inference.runtime.compilation import digest
from ppl_inference.runtime.native import arithmetic
from ppl_inference.svi.step import RUNAWAY, SVIInfo, SVIState

Piece = Callable[[Sites, Sites | None], float]
_DECAYS = (0.9, 0.999)  # this and the next are optax's defaults
_EPSILON = 1e-8


class NativeLikelihood(Protocol):
    """A log-likelihood with its gradient.

    Attributes:
        shapes: of each site.
        settings: in words, all else that its value depends on.
    """

    shapes: dict[str, tuple[int, ...]]
    settings: str

    def pieces(self, batch: Any) -> Sequence[Piece]:
        """One or two functions `piece(params, gradient)`, whose results add up to the batch's log-likelihood.

        Each adds its own gradient to any `gradient`, and releases the GIL. A positive site is given as its logarithm.
        """


class AdamState(NamedTuple):
    steps: np.ndarray
    mean: Sites  # of the gradient
    square: Sites  # likewise


def can_run(method: Minibatch, priors: Mapping[str, Any], positive_sites: Iterable[str]) -> bool:
    """Whether the method is plain MAP, and each site has one normal prior on its unconstrained scale."""
    families = dict.fromkeys(priors, dist.Normal) | dict.fromkeys(positive_sites, dist.LogNormal)
    are_normal = all(type(prior) is families[site] and not prior.batch_shape for site, prior in priors.items())
    return are_normal and isinstance(method, MAP) and method.optimizer is None and not jax.config.read("jax_enable_x64")


class NativeMAP:
    """A `loop.Engine`. It holds scratch arrays and a thread, so each fit makes its own.

    Each prior comes as `Partial(family, loc=..., scale=...)`.
    """

    needs_compiling = False

    def __init__(self, likelihood: NativeLikelihood) -> None:
        self._likelihood = likelihood
        self._gradients = [self._zeros(), self._zeros()]  # for each piece
        self._thread = ThreadPoolExecutor(1)

    def init(self, seed: int, priors: Any, start: Start) -> SVIState:
        params = {}
        for site in self._likelihood.shapes:
            value = start.values.get(site, np.nan)
            with np.errstate(all="ignore"):
                value = np.log(value) if _is_positive(priors[site]) else value
            params[site] = np.array(value if np.isfinite(value).all() else start.noise[site], np.float32, order="C")
        return SVIState(params, AdamState(np.zeros((), int), self._zeros(), self._zeros()), None)

    def pack(self, batches: Iterable[Any], length: int) -> list[Sequence[Piece]]:
        return [self._likelihood.pieces(batch) for batch in batches]

    def advance(self, batches: Any, state: SVIState, priors: Any, rate: float, steps: int) -> tuple[SVIState, SVIInfo]:
        params, (steps_before, mean, square) = jax.tree.map(np.array, (state.params, state.optimizer_state))
        total = self._zeros()
        losses = np.zeros(steps)
        normals = {site: _as_normal(priors[site]) for site in params}

        def update(sites: list[str], step: int) -> float:
            """Returns the log-density of these sites' priors."""
            log_prior = 0.0
            for site in sites:
                tables = params, *self._gradients, mean, square, total
                centre, scale, log_peak = normals[site]
                flat = (table[site].reshape(-1) for table in tables)
                squares = _adam(*flat, centre, scale, float(rate), step)
                log_prior += params[site].size * log_peak - squares / 2
            return log_prior

        by_size = sorted(params, key=lambda site: -params[site].size)
        for i, pieces in enumerate(batches[:steps]):
            n = len(pieces)
            gradients = self._gradients[:n]
            step = int(steps_before) + i + 1
            losses[i] -= self._sum([partial(piece, params, x) for piece, x in zip(pieces, gradients, strict=True)])
            losses[i] -= self._sum([partial(update, by_size[k::n], step) for k in range(n)])

        mean_params = {site: np.divide(values, np.float32(steps), out=values) for site, values in total.items()}
        is_healthy = {site: max(values.max(), -values.min()) < RUNAWAY for site, values in params.items()}
        after = SVIState(params, AdamState(steps_before + steps, mean, square), state.rng_key)
        return after, SVIInfo(mean_params, losses, is_healthy)

    def log_likelihood(self, priors: Any, point: Sites, batch: Any) -> float:
        params = {site: np.log(x) if _is_positive(priors[site]) else x for site, x in point.items()}
        return self._sum([partial(piece, params, None) for piece in self._likelihood.pieces(batch)])

    def median(self, params: Sites, priors: Any) -> Sites:
        return {site: np.exp(x) if _is_positive(priors[site]) else x for site, x in params.items()}

    def posterior(self, params: Sites, priors: Any, method: Minibatch, seed: int) -> Posterior:
        return Posterior(self.median(params, priors))

    def fingerprint(self, batches: Any, state: SVIState, priors: Any) -> str:
        return digest(self._likelihood.settings, (state, priors))

    def _zeros(self) -> Sites:
        return {site: np.zeros(shape, np.float32) for site, shape in sorted(self._likelihood.shapes.items())}

    def _sum(self, jobs: Sequence[Callable[[], float]]) -> float:
        """Of one job's result, or of two that run side by side."""
        others = [self._thread.submit(job) for job in jobs[1:]]
        return jobs[0]() + sum(other.result() for other in others)


def _is_positive(prior: Partial) -> bool:
    return prior.func is dist.LogNormal


def _as_normal(prior: Partial) -> tuple[float, float, float]:
    """The centre and scale of the prior's density as a function of the unconstrained value, and its log at the top."""
    centre = float(prior.keywords["loc"])
    scale = float(prior.keywords["scale"])
    log_peak = -math.log(scale * math.sqrt(2 * math.pi))
    if _is_positive(prior):  # a mode takes no Jacobian, so the density's factor 1 / x moves the centre
        return centre - scale**2, scale, log_peak - centre + scale**2 / 2
    return centre, scale, log_peak


@arithmetic
def _adam(
    value: np.ndarray,
    gradient: np.ndarray,
    other_gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    total: np.ndarray,
    centre: float,
    scale: float,
    rate: float,
    step: int,
) -> float:
    """One step uphill, in place, and in one pass over memory. It clears the two pieces' gradients.

    Returns the sum of the squares of the standardised values before the step. The new values are added to `total`.
    """
    f32 = np.float32
    first = f32(1 - _DECAYS[0])
    second = f32(1 - _DECAYS[1])
    length = f32(rate / (1 - _DECAYS[0] ** step))
    debias = f32(1 / (1 - _DECAYS[1] ** step))
    squares = 0.0
    for i in range(len(value)):
        standard = (value[i] - f32(centre)) / f32(scale)
        squares += standard * standard
        slope = gradient[i] + other_gradient[i] - standard / f32(scale)
        gradient[i] = other_gradient[i] = 0
        mean[i] += first * (slope - mean[i])
        square[i] += second * (slope * slope - square[i])
        value[i] += length * mean[i] / (np.sqrt(square[i] * debias) + f32(_EPSILON))
        total[i] += value[i]
    return squares
