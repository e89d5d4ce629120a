"""Which regressions the kernel can stand in for, and their data and parameters in the form that it takes."""

from collections.abc import Mapping, Sequence

import numpy as np
import numpyro.distributions as dist
from scipy import sparse

from ppl_inference.frame import Conditional
from ppl_inference.item_hmc import ItemRoot, Trajectories
from ppl_inference.posterior import Sites
from ppl_models.core.priors import Prior
from ppl_models.zie.parts.exposure import Always, Covariates, Occupancy, PerItem
from ppl_models.zie.parts.likelihoods import Poisson
from ppl_models.zie.parts.terms import Effects, Offset, item_slopes
from ppl_models.zie.regressions.blocks import RowBlock
from ppl_models.zie.regressions.kernel import trajectories
from ppl_models.zie.regressions.kernel.items import Columns, Table, log_likelihoods
from ppl_models.zie.regressions.priors import Population
from ppl_models.zie.training.batched import BatchedProgram
from ppl_models.zie.training.kernel.likelihood import KINDS, family_of

_LARGEST_POISSON = 1024  # a larger count would multiply float32's rounding into the log-probability
_LARGEST_COUNT = 2**16  # likewise for the other likelihoods, whose terms are smaller
_SPARSE = 0.1  # the share of a column's rows that are not 0


def has_kernel(program: BatchedProgram, largest_value: float, has_groups: bool) -> bool:
    parts = program.parts
    return (
        type(parts.likelihood) in KINDS
        and type(parts.exposure) in (Always, PerItem, Covariates, Occupancy)
        and all(type(term) in (Effects, Offset) for term in parts.terms.values())
        and largest_value <= (_LARGEST_POISSON if type(parts.likelihood) is Poisson else _LARGEST_COUNT)
        and not has_groups
    )


def has_normal_priors(priors: Mapping[str, Prior], sites: Sequence[str]) -> bool:
    """Whether each is normal on the scale of the kernel's coefficients. It can then move the items by itself."""

    def is_normal(site: str, prior: Prior | None) -> bool:
        is_positive = site == "concentration"
        if isinstance(prior, Population):
            return prior.is_positive == is_positive
        return type(prior) is (dist.LogNormal if is_positive else dist.Normal)

    return all(is_normal(site, priors.get(site)) for site in sites)


class ItemKernel:
    """An `item_hmc.LikelihoodOfChains`, which can move the items too.

    Args:
        block: all the rows, in the order of their surveys.
        local: the sites that belong to one item each, in the order in which the sampler has them.
    """

    def __init__(self, program: BatchedProgram, block: RowBlock, local: Sequence[str]) -> None:
        parts = program.parts
        self._traits = parts.traits if parts.trait_columns else None
        self._local = local
        n_rows, n_items = block.value.shape
        context = block.context if block.context is not None and block.context.pooled.size else None
        factor = own_weight = pooled = np.zeros((n_rows, 0))
        self._embedding = vectors = np.zeros((n_items, 0))
        if context is not None:
            size = np.maximum(context.size, 1) if program.pooling.fixed_size is None else program.pooling.fixed_size
            factor = np.broadcast_to(size**-program.pooling.power, block.value.shape)
            own_weight = context.weight
            pooled = context.pooled
            vectors = context.vectors[0]
            self._embedding = context.embedding[0]

        intercept = np.ones((n_rows, 1))
        columns = [intercept, *_covariates(program, block, "exposure")]
        if parts.has_occupancy:
            first_rows = np.unique(block.survey, return_index=True)[1]
            columns = [column[first_rows] for column in columns]
        of_eta, in_eta = _columns([intercept, *_covariates(program, block, parts.effects_role)], n_items, first=1)
        of_exposure, in_exposure = _columns(columns, n_items, first=1 + len(in_eta))
        self._width = 1 + len(in_eta) + len(in_exposure) + pooled.shape[1]
        of_context, in_context = _columns(list(pooled.T[..., None]), n_items, self._width - pooled.shape[1], share=0)
        self._slots = {
            "concentration": 0,
            "intercept": in_eta[0],
            "effect_deviations": in_eta[1:],
            "exposure_intercept": in_exposure[0],
            "exposure_weights": in_exposure[1:],
            "embedding": in_context,
        }
        offsets = sum((_covariates(program, block, role)[0] for role in parts.offsets), np.zeros((n_rows, 1)))
        self._table = Table(
            family_of(parts),
            _by_item(block.value),
            _by_item(block.weight),
            _by_item(offsets),
            of_eta,
            of_context,
            _by_item(factor),
            _by_item(own_weight),
            _by_item(vectors.T),
            of_exposure,
            block.survey[: n_rows if parts.has_occupancy else 0].astype(np.uint32),
            *_counts_by_item(block),
        )

    def __call__(self, p: Sites, is_wanted: np.ndarray, wants_values: bool) -> tuple[np.ndarray, Sites]:
        coefficients = self._coefficients(p, len(is_wanted))
        totals = np.zeros(is_wanted.shape)
        gradients = np.zeros_like(coefficients)
        log_likelihoods(self._table, coefficients, is_wanted, bool(wants_values), totals, gradients)
        return totals, self._by_site(gradients, p)

    def move(
        self, p: Sites, root: ItemRoot, given: Conditional, plan: Trajectories, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        slots = np.hstack([self._slots[site] for site in self._local])
        base = self._coefficients({site: x for site, x in p.items() if site not in self._local}, len(scores))
        scores = scores.copy()
        chances = np.zeros(plan.step.shape)
        trajectories.move(self._table, slots, base, root, given, plan, scores, chances)
        return scores, chances

    def _coefficients(self, p: Sites, n_chains: int) -> np.ndarray:
        coefficients = np.zeros((n_chains, len(self._embedding), self._width), np.float32)
        coefficients[..., self._slots["embedding"]] = self._embedding
        for site in p.keys() & self._slots:
            coefficients[..., self._slots[site]] += np.log(p[site]) if site == "concentration" else p[site]
        if "shared_effects" in p:
            common = item_slopes((p | {"effect_deviations": 0}).__getitem__, self._traits)
            coefficients[..., self._slots["effect_deviations"]] += common
        return coefficients

    def _by_site(self, gradients: np.ndarray, p: Sites) -> Sites:
        """The chain rule for `_coefficients`."""
        found = {site: gradients[..., self._slots[site]] for site in p.keys() & self._slots}
        if "concentration" in p:
            found["concentration"] = found["concentration"] / p["concentration"]
        if "shared_effects" in p:
            found["shared_effects"] = found["effect_deviations"].sum(axis=-2)
        if self._traits is not None:
            found["trait_effects"] = self._traits.T @ found["effect_deviations"][..., : p["trait_effects"].shape[-1]]
        return found


def _covariates(program: BatchedProgram, block: RowBlock, role: str | None) -> list[np.ndarray]:
    """A part's, as `Pooling.covariates` has them. Each is (rows, 1), or (rows, items) if it belongs to cells."""
    if role is None:
        return []
    pooling = program.pooling
    columns = list(np.moveaxis(block.covariates[role], -1, 0))
    for k, position in enumerate(dict(pooling.cell_positions).get(role, ())):
        columns.insert(position, block.cell_covariates[role][..., k])
    if (centre := dict(pooling.size_centres).get(role)) is not None:
        if (context := block.context) is None:
            columns.append(np.zeros((len(block.value), 1)))
        else:
            usual = centre if context.expected_size is None else np.log1p(context.expected_size)
            columns.append(np.log1p(context.size) - usual)
    return columns


def _columns(columns: list[np.ndarray], n_items: int, first: int, share: float = _SPARSE) -> tuple[Columns, np.ndarray]:
    """With the position of each one's coefficient. A column is compressed if under `share` of it is not 0."""
    n_rows = len(columns[0]) if columns else 0
    of_cells = [k for k, column in enumerate(columns) if column.shape[1] > 1]
    mostly_zero = [k for k, x in enumerate(columns) if x.shape[1] == 1 and np.count_nonzero(x) < share * n_rows]
    dense = np.setdiff1d(range(len(columns)), of_cells + mostly_zero).tolist()

    def side_by_side(chosen: list[int]) -> np.ndarray:
        return np.hstack([np.zeros((n_rows, 0)), *(columns[k] for k in chosen)], dtype=np.float32)

    compressed = sparse.csc_array(side_by_side(mostly_zero))
    starts, rows = (x.astype(np.uint32) for x in (compressed.indptr, compressed.indices))
    by_item = np.zeros((n_items, len(of_cells), n_rows), np.float32)
    for position, k in enumerate(of_cells):
        by_item[:, position] = columns[k].T
    slots = first + np.argsort(dense + mostly_zero + of_cells)
    return Columns(first, _by_item(side_by_side(dense)), starts, rows, compressed.data, by_item), slots


def _by_item(table: np.ndarray) -> np.ndarray:
    return np.array(table.T, np.float32, order="C")


def _counts_by_item(block: RowBlock) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    row, item = np.nonzero(block.weight * block.value)
    (items, counts), n_cells = np.unique([item, block.value[row, item]], axis=1, return_counts=True)
    return np.searchsorted(items, np.arange(block.value.shape[1] + 1)), np.array(counts, float), n_cells.astype(float)
