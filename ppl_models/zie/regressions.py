"""The model as a regression for each item, coupled by their priors, and the one set of draws from its posterior.

The margins are such regressions. So is a model that is not centred, once its context vectors are held fixed: the
pooled context and the row's size are then more covariates.
"""

import math
from collections import ChainMap
from collections.abc import Iterator
from concurrent.futures import Executor
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from ppl_inference import laplace, nuts
from ppl_inference.arrowhead import Vector
from ppl_inference.methods import NUTS
from ppl_inference.posterior import Posterior, Sites, Start
from ppl_inference.runtime.executors import one_blas_thread
from ppl_models.core.errors import DataError, report
from ppl_models.core.priors import FAMILIES, Prior, as_arguments, check_priors, find_hyperparameters, sample_sites
from ppl_models.fitting.summaries import require_data
from ppl_models.zie import single_cells
from ppl_models.zie.assembly import MOST_WORK, QUICK_WORK, Assembly
from ppl_models.zie.distribution import IMPOSSIBLE, ZeroInflated
from ppl_models.zie.evaluate import power_of_two
from ppl_models.zie.layouts.cells import Cells
from ppl_models.zie.layouts.matrix import WIDE
from ppl_models.zie.layouts.rows import Rows
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.parts.exposure import INTERCEPT
from ppl_models.zie.parts.likelihoods import CONCENTRATION
from ppl_models.zie.parts.logistic import log_sigmoid
from ppl_models.zie.parts.terms import SHARED_EFFECTS, SHARED_SCALE
from ppl_models.zie.posterior import Estimate, RegressionFit
from ppl_models.zie.program import Program
from ppl_models.zie.sites import Coords, Dims, hyperparameter_dims
from ppl_models.zie.start import cold_start

_SPREAD, _MEAN_SCALE = 2.0, 3.0
_LINEAR_ABOVE = 6  # there, softplus(x) is nearly x
_NUMBERS_IN_A_BLOCK, _BLOCK_HEIGHTS = 2**18, (32, 256)  # a block's work should stay in the processor's cache
_POOLED_ITEMS = (20, 200)  # the fewest and the most that are fitted beside the named ones, to learn the priors
_DRAWN_NUMBERS, _TABLE_DRAWS = 2**23, (400, 4000)


class Unavailable(DataError):
    """Why a fit has no such regressions: it is of text, they would take too long, or other hosts have its rows."""


@dataclass(frozen=True)
class Population:
    """The default prior of the regressions: the items' values are normal, at a scale that is learnt for each column.

    Attributes:
        has_mean: whether they have a learnt mean too, or else lie around 0.
        is_positive: whether that holds of their logarithms.
        scales, mean_scales: where there are smooths or groups, the scale of each column and of its mean. A number is
            fixed, and the columns that have one name share a learnt scale.
        size: how many times wider than usual the priors of the scale and the mean are.
    """

    is_by_item: bool = True
    has_mean: bool = True
    is_positive: bool = False
    scales: tuple[str | float, ...] = ()
    mean_scales: tuple[str | float, ...] = ()
    size: float = 1.0

    def __call__(self, site: str, shape: tuple[int, ...]) -> dist.Distribution:
        columns, mean = shape[1:] if self.is_by_item else (), 0.0
        if self.scales:
            scale = _scales(f"{site}_scale", self.scales)
        else:
            scale = numpyro.sample(f"{site}_scale", dist.HalfNormal(self.size * _SPREAD).expand(columns))
        if self.has_mean:
            mean_scale = (
                _scales(f"{site}_mean_scale", self.mean_scales) if self.mean_scales else self.size * _MEAN_SCALE
            )
            mean = numpyro.sample(f"{site}_mean", dist.Normal(0.0, mean_scale).expand(columns))
        return (dist.LogNormal if self.is_positive else dist.Normal)(mean, scale)


def _scales(site: str, of_columns: tuple[str | float, ...]) -> Array:
    names = _names_in(of_columns)
    learnt = jnp.asarray(numpyro.sample(site, dist.HalfNormal(_SPREAD).expand([len(names)])))
    positions = np.array([names.index(x) if isinstance(x, str) else 0 for x in of_columns])
    fixed = np.array([0 if isinstance(x, str) else x for x in of_columns], np.float32)
    return jnp.where(fixed > 0, fixed, learnt[positions])


def _names_in(of_columns: tuple[str | float, ...]) -> list[str]:
    return [x for x in dict.fromkeys(of_columns) if isinstance(x, str)]


class Context(NamedTuple):
    """The rest of each cell's row, in a block."""

    pooled: Any  # (rows, dim), with the cell in it
    weight: Any  # (rows, items): the cell's own share of that
    size: Any  # (rows, items), without the cell
    vectors: Any  # the items' context vectors. Where they differ by group, each row has its own.
    embedding: Any  # likewise, the part of the embeddings that is held fixed


class Block(NamedTuple):
    """Some rows, with a cell for each of some items."""

    item: Any  # (1, items)
    value: Any
    weight: Any  # in the likelihood. It is 0 for an unknown cell, and for padding.
    covariates: dict[str, Any]  # by role: (rows, 1, covariates)
    cell_covariates: dict[str, Any]
    context: Context | None
    fixed: Sites  # the sites that are not fitted
    unit: Any  # (rows,). The padding belongs to the last row's.

    @property
    def is_first(self) -> Array:
        """(rows, 1): whether the row begins a run of one unit's rows."""
        return jnp.diff(self.unit, prepend=-1)[:, None] != 0


@dataclass(frozen=True)
class RegressionProgram:
    """A `laplace.Program`. `Program.distribution` is still the model."""

    program: Program
    shapes: tuple[tuple[str, tuple[int, ...]], ...]  # of the sites that are fitted

    def sample(self, priors: Any) -> Params:
        return sample_sites(priors, dict(self.shapes))

    def distribution(self, p: Params, block: Block) -> ZeroInflated:
        return self.program.distribution({**block.fixed, **p}, self._cells(block, p.get("embedding", 0)))

    def predictors(self, p: Params, block: Block) -> Array:
        """eta, and the log-odds of exposure if there are any."""
        cells, p = self._cells(block, p.get("embedding", 0)), {**block.fixed, **p}
        logits = self.program.parts.exposure.logits(cells.item, cells.covariates["exposure"], p)
        return jnp.stack(jnp.broadcast_arrays(self.program.eta(p, cells), *([] if logits is None else [logits])))

    def log_probs(self, p: Params, predictors: Array, block: Block) -> Array:
        likelihood = self.program.likelihood(ChainMap(p, block.fixed), predictors[0], self._cells(block, 0))  # type: ignore[arg-type]
        is_by_unit = self.program.parts.has_occupancy
        cell = ZeroInflated(likelihood, predictors[1] if len(predictors) > 1 and not is_by_unit else None)
        known = block.weight * jnp.where(block.weight > 0, cell.log_prob(self.program.support.cast(block.value)), 0)
        if not is_by_unit:
            return known[None]
        if_absent = IMPOSSIBLE * (block.weight * block.value > 0) + block.is_first * log_sigmoid(-predictors[1])
        return jnp.stack([if_absent, known + block.is_first * log_sigmoid(predictors[1])])

    def _cells(self, block: Block, own_embedding: Any) -> Cells:
        pooling, context = self.program.pooling, block.context
        products, size = jnp.zeros(block.value.shape), jnp.zeros((len(block.value), 1))
        if context is not None:
            embedding, size = context.embedding + own_embedding, context.size
            with_itself = context.weight * jnp.sum(context.vectors * embedding, axis=-1)
            products = pooling.divide(jnp.einsum("...d,...d", context.pooled[:, None], embedding) - with_itself, size)
        covariates = pooling.covariates(block.covariates, block.cell_covariates, size, None)
        return Cells("cell", products, block.item, covariates, block.value, block.weight > 0, block.weight)


class Regressions:
    """Those of one model on its training data. They are fitted when they are first needed.

    Args:
        trained_on: the training data, or its summary.
        stored: their fit, where it is already known.
    """

    def __init__(self, assembly: Assembly, trained_on: Any, stored: RegressionFit | None) -> None:
        self.assembly, self.trained_on, self.stored = assembly, trained_on, stored
        self.schema, self.evaluator = assembly.schema, assembly.evaluator
        self.items = np.arange(len(self.schema.items))  # the positions of those that are fitted
        self.is_narrowed = False

    # What differs between the margins and `GivenOthers`

    @property
    def fixed(self) -> Sites:
        """The sites that are not fitted."""
        return self.assembly.program.empty_sites

    @property
    def chains(self) -> Posterior | None:
        """The draws of NUTS, where that is the method."""
        raise NotImplementedError

    def context(self, chosen: np.ndarray, values: np.ndarray, is_unknown: np.ndarray) -> Context | None:
        return None

    def default_prior(self, site: str) -> Prior | None:
        """What stands for a prior that the user did not choose. None keeps the model's."""
        (role, param), is_by_item = self.assembly.sites[site], self.assembly.dims[site][:1] == ("item",)
        if site == "intercept":  # a power of 2, since it is compiled in
            return Population(size=power_of_two(self.additive_means.max() / _LINEAR_ABOVE))
        if param is INTERCEPT or param is CONCENTRATION:
            return Population(is_positive=param is CONCENTRATION)
        prior, part = Population(is_by_item, has_mean=site == "exposure_weights"), self.schema.covariates.get(role)
        if part is None or not any(part.blocks) or param.dims[-1:] != ("covariate",):
            return prior if param.prior is None else None
        if param is SHARED_EFFECTS:
            return replace(prior, scales=tuple(block or SHARED_SCALE for block in part.blocks))
        scales = tuple(block or name for block, name in zip(part.blocks, part.names, strict=True))
        mean_scales = tuple(block or _MEAN_SCALE for block in part.blocks) if prior.has_mean else ()
        return replace(prior, scales=scales, mean_scales=mean_scales) if param.prior is None else None

    @cached_property
    def additive_means(self) -> np.ndarray:
        """Under a softplus, each item's mean count, which its intercept has to reach. Under any other link, 0."""
        counts = self.schema.counts
        if getattr(self.assembly.parts.likelihood, "link", None) != "softplus" or counts.log_mean is None:
            return np.zeros(len(counts.items), np.float32)
        return (counts.frequency * np.exp(counts.log_mean)).astype(np.float32)

    def own_prior(self, site: str) -> Prior:
        return self.assembly.priors.at({})[site]

    # The program and its data

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the sites that are fitted."""
        return {
            site: (len(self.items), *shape[1:]) if self.assembly.dims[site][:1] == ("item",) else shape
            for site, shape in self.assembly.shapes.items()
            if site not in self.fixed
        }

    @cached_property
    def program(self) -> RegressionProgram:
        return RegressionProgram(self.assembly.program, tuple(self.shapes.items()))

    @cached_property
    def priors(self) -> dict[str, Prior]:
        given = self.assembly.settings.priors
        check_priors({site: prior for site, prior in given.items() if site in self.shapes}, list(self.shapes))
        defaults = {site: self.default_prior(site) for site in self.shapes if site not in given}
        return {site: defaults.get(site) or self.own_prior(site) for site in self.shapes}

    @cached_property
    def labels(self) -> tuple[Dims, Coords]:
        """The axes of the sites and of their hyperparameters."""
        coords = self.assembly.coords | {"item": self.schema.items[self.items]}
        dims = {site: self.assembly.dims[site] for site in self.shapes}
        for name, (site, shape, _) in find_hyperparameters(self.priors, self.shapes).items():
            along = dims[site][1:] if isinstance(self.priors[site], Population) else dims[site]
            if (axes := hyperparameter_dims(shape, along, coords)) is not None:
                dims[name] = axes
        for site, prior in self.priors.items():
            if isinstance(prior, Population):
                for name, of_columns in {
                    f"{site}_scale": prior.scales,
                    f"{site}_mean_scale": prior.mean_scales,
                }.items():
                    if of_columns:
                        dims[name], coords[f"{name}_term"] = (f"{name}_term",), pd.Index(_names_in(of_columns))
        return dims, coords

    @cached_property
    def rows(self) -> Rows:
        data: Any = require_data(self.trained_on)
        if self.schema.counts.n_rows not in (None, len(data)):
            raise Unavailable("This host has only some of the training rows. Fit on one host.")
        return self.evaluator.read(data)

    def block(self, rows: Rows, chosen: np.ndarray, height: int, columns: Any = slice(None)) -> Block:
        """The chosen rows, padded to `height`. `columns` picks among `items`."""
        is_real, items = np.arange(height)[:, None] < len(chosen), self.items[columns]
        chosen = np.pad(chosen, (0, height - len(chosen)), "edge")
        values, is_unknown = rows.values[chosen][:, items].toarray(), rows.mask[chosen][:, items].toarray() != 0
        weight = np.where(values > 0, 1, self.assembly.program.zero_weight) * is_real * ~is_unknown
        weight *= ~(rows.is_thinned[chosen, None] & (values > 0))
        return Block(
            item=np.arange(len(self.items), dtype=np.int32)[None, columns],
            value=values.astype(np.float32),
            weight=weight.astype(np.float32),
            covariates={role: x[chosen, None] for role, x in rows.covariates.items()},
            cell_covariates={role: x[np.ix_(chosen, items)] for role, x in rows.cell_covariates.items()},
            context=self.context(chosen, values, is_unknown),
            fixed=self.fixed,
            unit=rows.unit_codes[chosen].astype(np.int32),
        )

    def blocks(
        self, rows: Rows, order: np.ndarray, depth: int, columns: Any = slice(None)
    ) -> Iterator[tuple[np.ndarray, Block]]:
        """The rows in that order, a block at a time. `depth` is how many numbers will be computed for each cell."""
        height = int(np.clip(power_of_two(_NUMBERS_IN_A_BLOCK // (self.items[columns].size * depth)), *_BLOCK_HEIGHTS))
        stops = np.arange(len(order) + 1)  # where a block may end
        if self.assembly.parts.has_occupancy:
            stops = np.flatnonzero(np.diff(rows.unit_codes[order], prepend=-1, append=-1))
            height = max(height, power_of_two(np.diff(stops).max()))
        start = 0
        while start < len(order):
            stop = stops[np.searchsorted(stops, start + height, "right") - 1]
            yield order[start:stop], self.block(rows, order[start:stop], height, columns)
            start = stop

    @cached_property
    def by_unit(self) -> np.ndarray:
        """The training rows, in the order of their units."""
        return np.argsort(self.rows.unit_codes, kind="stable")

    @property
    def is_quick(self) -> bool:
        return self.stored is not None or (len(self.items) <= WIDE and self.assembly.regression_work() <= QUICK_WORK)

    def for_items(self, chosen: np.ndarray, at_any_cost: bool = False) -> Self:
        """Itself, or if all the items would be slow: just these, with some from every range of frequency."""
        work, n_items = self.assembly.regression_work(), len(self.items)
        if self.is_quick or (work <= MOST_WORK and len(chosen) + _POOLED_ITEMS[1] >= n_items):
            return self
        affordable = max(int(MOST_WORK / work * n_items), 1)
        if len(chosen) > affordable and not at_any_cost:
            raise Unavailable(
                f"{len(chosen):,} items would take long; name up to {affordable:,} at a time in `items=`."
            )
        by_frequency = np.argsort(self.schema.counts.frequency, kind="stable")
        evenly = np.linspace(0, n_items - 1, np.clip(affordable, *_POOLED_ITEMS)).round().astype(int)
        return self.narrowed(np.union1d(chosen, by_frequency[evenly]))

    def narrowed(self, items: np.ndarray, sample: Any = None) -> Self:
        """For some of the items, and perhaps a sample of the training data.

        A part or a prior of the user's own may say something of each item by its position, as traits do, and then all
        are kept.
        """
        priors: list[Any] = [prior for prior in self.priors.values() if not isinstance(prior, Population)]
        are_alike = all(type(prior) in FAMILIES.values() and prior.shape() == () for prior in priors)
        are_alike &= self.schema.traits is None
        narrow = copy(self)
        for name in [name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)]:
            delattr(narrow, name)
        narrow.items = items if are_alike and set(self.assembly.parts.own) <= {"structure"} else self.items
        vars(narrow)["rows"] = self.rows if sample is None else self.evaluator.read(sample)
        narrow.is_narrowed = True
        return narrow

    # The posterior

    @cached_property
    def fitted(self) -> RegressionFit:
        return self.stored or self.solved

    @cached_property
    def solved(self) -> RegressionFit:
        """With its approximation, which a fit lacks once it has been given new items."""
        return self.stored if self.stored and self.stored.approximation else self.solve()

    def solve(self) -> RegressionFit:
        rows = self.rows
        if self.assembly.regression_work() > MOST_WORK and not self.is_narrowed:
            raise Unavailable(
                f"A regression for each of {rows.n_items:,} items on {len(rows):,} rows would take long. "
                "Use fewer covariates, or take fewer items or rows."
            )
        n_units = len(rows.first_rows)
        problem = laplace.Problem(self.program, self._prior_arguments, len(self.items), n_units, self._training_blocks)
        by_item = [site for site, axes in self.labels[0].items() if axes[:1] == ("item",)]
        by_item.sort(key=lambda site: site == "embedding")  # see `draws`
        with one_blas_thread():
            approximation = laplace.fit(problem, self._start(), by_item, self.shapes)
        if not approximation.has_converged:
            report(
                "The items' regressions have not settled, so their effects and predictions are rough. "
                "Use narrower priors, or fewer covariates."
            )
        at_mode = self._constrained(approximation, Vector(*(x[None] for x in approximation.mode)), approximation.held)
        is_known = rows.n_recorded[self.items] > 0
        mode = {site: values[0, ...] for site, values in at_mode.items()}
        logs = np.log2(rows.values.data)
        value_range = 2.0 ** math.floor(logs.min()), 2.0 ** math.ceil(logs.max())
        return RegressionFit(mode, approximation, is_known, n_units, self._effective_units(), value_range)

    def sample(self, method: NUTS, seed: int, executor: Executor | None) -> Posterior:
        """NUTS, with the scales of the default priors held at their estimates."""
        approximation, rows = self.solved.approximation, self.rows
        assert approximation is not None
        flags = [[site not in self._default_scales] * math.prod(shape) for site, shape in approximation.layout.held]
        is_sampled = np.array(sum(flags, []), bool)  # noqa: RUF017
        block = self.block(rows, self.by_unit, len(rows))
        model = partial(laplace.whitened_model, self.program, self.priors, approximation, block, is_sampled)
        rng, shapes = np.random.default_rng(seed), {"local": approximation.local.shape}
        starts = [
            Start({}, {x: rng.standard_normal(shapes[x], np.float32) for x in shapes}) for _ in range(method.chains)
        ]
        noise = nuts.sample(model, method, starts, seed, executor)

        def drawn(name: str, shape: tuple[int, ...]) -> np.ndarray:
            return noise.draws.get(name, np.zeros(0)).reshape(noise.n_draws, *shape)

        whitened = Vector(drawn("local", approximation.local.shape), drawn("shared", approximation.shared.shape))
        held = np.tile(approximation.held, (noise.n_draws, 1))
        held[:, is_sampled] += drawn("held", (is_sampled.sum(),))
        draws = self._constrained(
            approximation, approximation.mode.plus(approximation.curvature.colour(whitened)), held
        )
        return replace(Posterior.of_draws(draws, noise.shape), stats=noise.stats)

    def draws(self, n_draws: int | None, is_widened: bool) -> Posterior:
        """From NUTS, or else from the curvature. They are widened by the affine map from that to the sandwich.

        The map is triangular, and the embedding comes last in it. So NUTS's embeddings, which turn from draw to draw,
        move no other site.
        """
        approximation, chains = self.solved.approximation, self.chains
        assert approximation is not None
        if chains is None:
            n_draws = n_draws or int(np.clip(_DRAWN_NUMBERS // max(approximation.local.size, 1), *_TABLE_DRAWS))
            spread = approximation.sandwich if is_widened else approximation.curvature
            free = approximation.mode.plus(spread.colour(approximation.noise(n_draws)))
            draws = Posterior.of_draws(self._constrained(approximation, free, approximation.held), (1, n_draws))
            return replace(draws, point=self.fixed | self.solved.mode)
        chains = chains.evenly(n_draws)
        if not is_widened:
            return replace(chains, point=self.fixed | chains.point)
        flat = {site: chains.stack(site).reshape(chains.n_draws, *x.shape) for site, x in self.solved.mode.items()}
        free, held = laplace.unconstrained(
            self.program, self._prior_arguments, approximation.layout, flat, len(self.items)
        )
        mean = Vector(*(x.mean(axis=0) for x in free))
        widened = mean.plus(approximation.sandwich.colour(approximation.curvature.whiten(free.plus(mean, -1))))
        moved = Posterior.of_draws(self._constrained(approximation, widened, held), chains.shape).draws
        moved.pop("embedding", None)
        return replace(chains, point=self.fixed | chains.point, draws=chains.draws | moved)

    @property
    def held(self) -> list[str]:
        """The sites that are the same in every draw."""
        assert self.solved.approximation is not None
        if self.chains is not None:
            return self._default_scales
        vectors = [site for site, values in self.fixed.items() if values.size]
        return [*(site for site, _ in self.solved.approximation.layout.held), *vectors]

    @property
    def _default_scales(self) -> list[str]:
        defaults = {site: prior for site, prior in self.priors.items() if isinstance(prior, Population)}
        return [f"{site}_scale" for site in defaults] + [f"{x}_mean_scale" for x in defaults if defaults[x].mean_scales]

    @cached_property
    def widened(self) -> Posterior:
        """The draws that every table summarises."""
        return self.draws(None, is_widened=True)

    def _training_blocks(self) -> Iterator[Block]:
        return (block for _, block in self.blocks(self.rows, self.by_unit, self.assembly.parameters_of_an_item()))

    @cached_property
    def _prior_arguments(self) -> dict[str, Any]:
        defaults = {site: Partial(prior) for site, prior in self.priors.items() if isinstance(prior, Population)}
        return (
            as_arguments({site: x for site, x in self.priors.items() if site not in defaults}, self.shapes) | defaults
        )

    def _constrained(self, approximation: laplace.Approximation, draws: Vector, held: np.ndarray) -> Sites:
        return laplace.constrained(self.program, self._prior_arguments, approximation.layout, draws, held)

    def first_values(self) -> Start:
        """For all the items. No seed moves them."""
        start = cold_start(self.assembly, 0)
        if "intercept" in start.values and isinstance(self.priors["intercept"], Population):
            is_large = self.additive_means > _LINEAR_ABOVE
            start.values["intercept"] = np.where(is_large, self.additive_means, start.values["intercept"])
        return start

    def _start(self) -> Start:
        start, dims = self.first_values(), self.assembly.dims
        values, noise = (
            {site: x[self.items] if dims.get(site, ())[:1] == ("item",) else x for site, x in sites.items()}
            for sites in start
        )
        for site, prior in self.priors.items():
            if isinstance(prior, Population) and site in values:
                of_items = np.log(values[site]) if prior.is_positive else values[site]
                values[f"{site}_mean"] = of_items.mean(axis=0)
                if prior.size > 1:
                    values[f"{site}_scale"] = np.maximum(of_items.std(axis=0), 1)
        return Start(values, noise)

    def _effective_units(self) -> dict[str, np.ndarray]:
        """By role, in how many units each covariate varies: Satterthwaite's count, from shares of its variance."""
        rows, found = self.rows, {}
        for role, part in self.schema.covariates.items():
            squares = list(np.square(rows.covariates[role] - part.typical).T)
            for k, position in enumerate(part.cell_positions):
                squares.insert(position, np.square(rows.cell_covariates[role][..., k]).sum(axis=1))
            by_unit = np.array([np.bincount(rows.unit_codes, x) for x in squares], ndmin=2)[: len(squares)]
            found[role] = by_unit.sum(axis=1) ** 2 / np.maximum(np.sum(by_unit**2, axis=1), 1e-30)
        return found


class GivenOthers(Regressions):
    """Each item's regression on the rest of its row too, with the context vectors that a fit has learnt.

    The draws of NUTS are the fit's own, so then every prior is the fit's too.
    """

    def __init__(
        self,
        assembly: Assembly,
        trained_on: Any,
        estimate: Estimate,
        prior_scales: dict[str, float],
        is_sampled: bool,
    ) -> None:
        self._estimate, self._scales, self._is_sampled = estimate, prior_scales, is_sampled
        super().__init__(assembly, trained_on, estimate.given_others)

    @cached_property
    def fixed(self) -> Sites:
        """The structure's sites. A built-in one adds its site "embedding" to the embeddings, so that is fitted."""
        free = [] if "structure" in self.assembly.parts.own else ["embedding"]
        held = [name for name, site in self.assembly.sites.items() if site.role == "structure" and name not in free]
        return self.assembly.program.empty_sites | {site: self._estimate.posterior.point[site] for site in held}

    @property
    def chains(self) -> Posterior | None:
        return self._estimate.posterior if self._is_sampled else None

    def context(self, chosen: np.ndarray, values: np.ndarray, is_unknown: np.ndarray) -> Context:
        weight, presence = self.assembly.program.pooling.weigh(values), values > 0
        if is_unknown.any():
            weight, presence = np.where(
                is_unknown, self.rows.expected.table(chosen)[..., self.items], (weight, presence)
            )
        pooled, size, _, _, groups = self._contexts
        at_group = None if groups is None else groups[chosen, None]
        tables = (single_cells.vectors_of(table, self.items[None], at_group) for table in self._vectors)
        return Context(pooled[chosen], weight, np.maximum(size[chosen, None] - presence, 0), *tables)

    def default_prior(self, site: str) -> Prior | None:
        return None if self._is_sampled or site == "embedding" else super().default_prior(site)

    def own_prior(self, site: str) -> Prior:
        return dist.Normal(0.0, self._scales[site]) if site in self._scales else super().own_prior(site)

    def first_values(self) -> Start:
        point = self._estimate.posterior.point
        return Start(
            {site: values for site, values in point.items() if site in self.shapes or site not in self.assembly.sites},
            {},
        )

    @cached_property
    def _vectors(self) -> tuple[np.ndarray, np.ndarray]:
        tables = self._estimate.vector_tables
        fitted_again = self._estimate.posterior.point["embedding"] if "embedding" in self.shapes else 0
        return tables["context"], tables["embedding"] - fitted_again

    @cached_property
    def _contexts(self) -> single_cells.Contexts:
        return single_cells.contexts_of(self.assembly.program.pooling, self.rows, self._vectors[0], {})
