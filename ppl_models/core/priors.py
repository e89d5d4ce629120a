"""Named parameters, and priors that swap by site name. A Series or a DataFrame in a prior is joined by label."""

import inspect
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.tree_util import Partial
from numpyro import handlers
from numpyro.infer.util import log_density
from numpyro.primitives import Messenger

from ppl_inference.runtime import compilation
from ppl_inference.runtime.executors import thread_safe
from ppl_models.core.errors import DataError, Missing, MissingPart, preview
from ppl_models.core.labels import unique_labels

Prior: TypeAlias = dist.Distribution | Callable[..., dist.Distribution]
Shapes = Mapping[str, tuple[int, ...]]

# A file can hold these, and their numbers can change without a new compilation.
FAMILIES = {
    family.__name__: family
    for family in (
        *(dist.Normal, dist.Laplace, dist.Cauchy, dist.StudentT, dist.Logistic, dist.Uniform, dist.Beta),
        *(dist.HalfNormal, dist.HalfCauchy, dist.LogNormal, dist.Gamma, dist.Exponential, dist.Dirichlet),
    )
}
Labelled: TypeAlias = pd.Series | pd.DataFrame


@dataclass(frozen=True)
class Param:
    """A parameter of a part: of a term, a structure, a likelihood or an exposure model.

    Args:
        prior: a NumPyro distribution, which is broadcast to the parameter's shape. Or a function that returns one,
            and may sample its hyperparameters; it can take the arguments `shape` and `site`. Without a prior, the
            parameter is normal around 0, at a scale that is chosen on validation rows.
        dims: the names of its axes: "item", "dim", "covariate", or one that the part declares in its `axes`.
            Without any, the parameter is a scalar.

    Example:
        >>> import numpyro.distributions as dist
        >>> params = {"trend": ppl.Param(dist.Normal(0, 1), dims=("item",))}
    """

    prior: Prior | None = None
    dims: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.prior is not None:
            check_prior("a Param", self.prior)
        is_collection = isinstance(self.dims, Collection) and not isinstance(self.dims, str)
        if not is_collection or not all(isinstance(name, str) for name in self.dims):
            raise ValueError(f"`dims` must be a tuple of names, such as ('item', 'dim'), not {self.dims!r}.")
        object.__setattr__(self, "dims", tuple(self.dims))


def check_prior(site: str, prior: Any) -> None:
    if isinstance(prior, Missing):
        raise MissingPart(f"The prior of {site} ({prior.name}) was not saved. Pass `priors=` to `load`.")
    if isinstance(prior, type) or not callable(prior):
        raise TypeError(
            f"The prior of {site} must be a NumPyro distribution, such as `dist.Normal(0, 1)`, "
            f"or a function that returns one, not {prior!r}."
        )
    if isinstance(prior, dist.Distribution):
        _check_continuous(f"The prior of {site}", prior)
        if type(prior) not in FAMILIES.values():
            _refuse_labels(f"The prior of {site}", prior)
    elif unknown := [name for name in _required_arguments(prior) if name not in ("shape", "site")]:
        raise TypeError(f"The prior function of {site} takes {preview(unknown)}. It can take only `shape` and `site`.")


def priors_by_site(priors: Any, example: str = "intercept") -> dict[str, Prior]:
    """A copy of the argument `priors`."""
    try:
        return {} if priors is None else dict(priors)
    except (TypeError, ValueError):
        raise TypeError(
            f"`priors` must be a dict of site -> prior, as in `{{{example!r}: dist.Normal(0, 1)}}`, not {priors!r:.60}."
        ) from None


def check_priors(priors: Mapping[str, Prior], sites: list[str]) -> None:
    for site, prior in priors.items():
        if site not in sites:
            raise ValueError(f"This model has no site {site!r}. Its sites are {preview(sites, len(sites))}.")
        check_prior(repr(site), prior)


def has_labels(prior: object) -> bool:
    """Whether it is a distribution with a Series or a DataFrame among its numbers."""
    if not isinstance(prior, dist.Distribution):
        return False
    return any(isinstance(numbers, pd.Series | pd.DataFrame) for numbers in jax.tree.leaves(prior))


def is_same_prior(first: object, second: object) -> bool:
    """Whether two priors are one object, or of one common family with the same numbers."""
    if type(first) is not type(second) or type(first) not in FAMILIES.values():
        return first is second
    names = FAMILIES[type(first).__name__].arg_constraints
    return all(np.array_equal(np.float32(getattr(first, name)), np.float32(getattr(second, name))) for name in names)


def as_arguments(priors: Mapping[str, Prior], shapes: Shapes) -> dict[str, Any]:
    """Priors as arguments of a compiled function.

    The numbers of the common families are traced, so that a new scale needs no new compilation.
    Anything else is compiled in, and compiled again only if what it computes has changed.

    The numbers are passed by name. As a pytree, a distribution lists them in an order that varies with Python's hash
    seed, so two processes would not agree on the compiled code, nor on a checkpoint of it.
    """
    others = {site: prior for site, prior in priors.items() if type(prior) not in FAMILIES.values()}
    fingerprint = _fingerprint(others, {site: shapes[site] for site in others}) if others else None

    def as_argument(site: str, prior: Any) -> Partial:
        if site in others:
            return Partial(_CompiledIn(fingerprint, prior))
        numbers = {name: np.asarray(getattr(prior, name), np.float32) for name in prior.arg_constraints}
        return Partial(type(prior), **numbers)

    return {site: as_argument(site, prior) for site, prior in priors.items()}


@dataclass(frozen=True)
class _CompiledIn:
    fingerprint: Hashable
    prior: Prior = field(compare=False)

    def __call__(self, site: str, shape: tuple[int, ...]) -> dist.Distribution:
        return distribution_of(self.prior, site, shape)


@thread_safe
def _fingerprint(priors: Mapping[str, Prior], shapes: Shapes) -> Hashable:
    """It changes with these priors' density, and with the names and supports of all that they sample or learn."""
    described: list[Hashable] = []

    def density(key: jax.Array) -> Any:
        anywhere = handlers.substitute(handlers.seed(sample_sites, key), substitute_fn=numpyro.infer.init_to_uniform)
        value, trace = log_density(anywhere, (priors, shapes), {}, {})
        sites = {name: x for name, x in trace.items() if x["type"] in ("sample", "param", "deterministic")}
        described.extend((name, x["type"], repr(x.get("kwargs", {}).get("constraint"))) for name, x in sites.items())
        return value, [site["value"] for site in sites.values()]

    with numpyro.validation_enabled(False):
        traced = compilation.trace(density, jax.ShapeDtypeStruct((2,), np.uint32))
    return traced.fingerprint, *described


def sample_sites(priors: Mapping[str, Prior], shapes: Shapes) -> dict[str, jax.Array]:
    """Sample each site from its prior, in a NumPyro program.

    A hyperparameter that several prior functions name is sampled once, and shared by them.
    """
    values = {}
    hyperparameters: dict[str, Any] = {}
    for site, shape in shapes.items():
        if 0 in shape:  # NumPyro cannot sum the density of no numbers
            values[site] = jnp.zeros(shape)
            continue
        not_again = handlers.block(hide=list(hyperparameters))
        reuse = handlers.substitute(substitute_fn=_sampled_before(dict(hyperparameters)))
        with not_again, reuse, handlers.trace() as trace, _DeclareIndependent():
            prior = distribution_of(priors[site], site, shape)
        named = {name: entry["value"] for name, entry in trace.items() if entry["type"] in ("sample", "deterministic")}
        shared = [name for name in named if name in hyperparameters]
        hyperparameters |= named
        values[site] = numpyro.sample(site, _broadcast(site, prior, shape, shared))
    return values


def is_predicting() -> bool:
    """Whether a program runs under `numpyro.infer.Predictive`, which wants draws and no density."""
    return numpyro.get_mask() is False


def observed(data: Any) -> Any:
    """The `obs` of a site, which is drawn anew under `Predictive`."""
    return None if is_predicting() else data


def _sampled_before(values: dict[str, Any]) -> Callable[[dict[str, Any]], Any]:
    """A deterministic site is computed again, as it may differ between the sites that share its name."""
    return lambda site: values.get(site["name"]) if site["type"] == "sample" else None


class Hyperparameter(NamedTuple):
    site: str  # the first whose prior has it
    shape: tuple[int, ...]
    is_sampled: bool  # false for a `numpyro.param`


@thread_safe
def find_hyperparameters(priors: Mapping[str, Prior], shapes: Shapes) -> dict[str, Hyperparameter]:
    """What the priors that are functions sample or learn. Nothing is computed."""
    found: dict[str, Hyperparameter] = {}

    def run(site: str) -> None:
        seeded = handlers.seed(distribution_of, 0)
        feasible = handlers.substitute(seeded, substitute_fn=numpyro.infer.init_to_feasible)
        for name, entry in handlers.trace(feasible).get_trace(priors[site], site, shapes[site]).items():
            is_latent = entry["type"] == "sample" and not entry["is_observed"]
            if name in shapes:
                raise ValueError(f"The prior of {site!r} has a site {name!r}, as the model does. Rename it.")
            if is_latent:
                _check_continuous(f"The hyperparameter {name!r}", entry["fn"])
            if is_latent or entry["type"] == "param":
                found.setdefault(name, Hyperparameter(site, jnp.shape(entry["value"]), is_latent))

    for site, shape in shapes.items():
        if 0 not in shape and not isinstance(priors[site], dist.Distribution):
            jax.eval_shape(lambda site=site: run(site))
    return found


class _DeclareIndependent(Messenger):
    """Lets a prior function sample an array without a plate or `to_event`, which enumeration would insist on."""

    def process_message(self, msg: dict[str, Any]) -> None:
        is_latent = msg["type"] == "sample" and not msg["is_observed"]
        if is_latent and msg["fn"].batch_shape and not msg["cond_indep_stack"]:
            msg["fn"] = msg["fn"].to_event()


def _required_arguments(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [x.name for x in parameters if x.default is x.empty and x.kind not in variadic]


def distribution_of(prior: Prior, site: str, shape: tuple[int, ...]) -> dist.Distribution:
    if isinstance(prior, dist.Distribution):
        return prior
    offered = {"site": site, "shape": shape}
    result = prior(**{name: offered[name] for name in _required_arguments(prior)})
    if not isinstance(result, dist.Distribution):
        raise TypeError(f"The prior function of {site!r} must return a NumPyro distribution, not {result!r}.")
    _check_continuous(f"The prior of {site!r}", result)
    _refuse_labels(f"The prior that the function of {site!r} returns", result)
    return result


def _refuse_labels(subject: str, prior: dist.Distribution) -> None:
    if has_labels(prior):
        raise TypeError(
            f"{subject} holds a Series or a DataFrame. Only a common family that is given directly, such as "
            "`dist.Normal(means, 1)`, is joined by label. Pass an array in the data's order: "
            "`means[data.items].to_numpy()`."
        )


def _check_continuous(subject: str, prior: dist.Distribution) -> None:
    if prior.support.is_discrete:
        raise ValueError(f"{subject} is discrete, and gradient methods need a continuous one.")


def _broadcast(site: str, prior: dist.Distribution, shape: tuple[int, ...], shared: list[str]) -> dist.Distribution:
    batch_shape = shape[: len(shape) - len(prior.event_shape)]
    sizes = zip(reversed(prior.batch_shape), reversed(batch_shape), strict=False)
    can_expand = len(prior.batch_shape) <= len(batch_shape) and all(have in (1, need) for have, need in sizes)
    if not can_expand or batch_shape + prior.event_shape != shape:
        message = f"The prior of {site!r} has shape {prior.shape()}, which does not broadcast to {shape}."
        if shared:
            message += f" It shares {preview(shared)} with an earlier site. Take `site`, and put that in their names."
        raise ValueError(message)
    return prior.expand(batch_shape).to_event(len(batch_shape))


def in_order(site: str, prior: Any, axes: Sequence[pd.Index]) -> Any:
    """The prior with just the labels of the site's axes, in their order. Any other prior as it is."""
    return _with_numbers(prior, lambda numbers: _join(site, numbers, axes))


def unlabelled(prior: Any) -> Any:
    """The prior as JAX takes it."""
    return _with_numbers(prior, lambda numbers: numbers.to_numpy(np.float32))


def _with_numbers(prior: Any, change: Callable[[Labelled], Any]) -> Any:
    if not has_labels(prior):
        return prior
    arguments = {name: getattr(prior, name) for name in prior.arg_constraints}
    changed = {name: change(numbers) for name, numbers in arguments.items() if isinstance(numbers, Labelled)}
    return type(prior)(**arguments | changed, validate_args=False)


def _join(site: str, numbers: Labelled, axes: Sequence[pd.Index]) -> Labelled:
    if numbers.ndim > len(axes):
        raise DataError(f"The prior of {site!r} has {numbers.ndim} labelled axes, and the site has {len(axes)}.")
    if isinstance(numbers, pd.Series) and len(axes) > 1 and _runs_along(numbers.index, axes[-2], rather_than=axes[-1]):
        numbers = numbers.to_frame()  # a column, which broadcasts along the last axis
    if isinstance(numbers, pd.Series):
        return numbers.iloc[_positions(site, numbers.index, axes[-1])]
    lines = numbers.iloc[_positions(site, numbers.index, axes[-2])]
    return lines if lines.shape[1] == 1 else lines.iloc[:, _positions(site, lines.columns, axes[-1])]


def _runs_along(labels: pd.Index, axis: pd.Index, rather_than: pd.Index) -> bool:
    return labels.isin(axis).sum() > labels.isin(rather_than).sum()


def _positions(site: str, labels: pd.Index, axis: pd.Index) -> np.ndarray:
    positions = unique_labels(labels, f"labels in the prior of {site!r}").get_indexer(axis)
    if (positions < 0).any():
        raise DataError(
            f"The prior of {site!r} is joined by its labels ({preview(labels, 3)}), which lack "
            f"{preview(axis[positions < 0])}. Give it a number for each, or pass an array in the data's order."
        )
    return positions
