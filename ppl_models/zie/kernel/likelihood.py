"""Which programs the kernel can stand in for, and their batches in the form that it takes."""

import math
from functools import cache, partial

import jax
import numpy as np

from ppl_inference.posterior import Sites
from ppl_inference.svi.native import Piece
from ppl_models.zie.kernel import rows
from ppl_models.zie.kernel.cells import BINOMIAL, NEGATIVE_BINOMIAL, POISSON, Family
from ppl_models.zie.layouts.batches import Batch, Batcher
from ppl_models.zie.layouts.rows import Rows
from ppl_models.zie.parts.exposure import Always, Covariates, PerItem
from ppl_models.zie.parts.likelihoods import Bernoulli, Binomial, NegativeBinomial, Poisson
from ppl_models.zie.parts.structures import FreeVectors
from ppl_models.zie.program import Program

_KINDS = {Bernoulli: BINOMIAL, Binomial: BINOMIAL, Poisson: POISSON, NegativeBinomial: NEGATIVE_BINOMIAL}
_PARTS: dict[str, list[type]] = {
    "structure": [FreeVectors],
    "likelihood": list(_KINDS),
    "exposure": [Always, PerItem, Covariates],
}
_LINKS = {"softplus", "log", None}
_BATCH_FIELDS = {"nonzero", "zeros", "context", "covariates", "weight"}
_WORTH_SHARING = 2**25  # zeros in a batch times `dim`, beyond which two threads each take half of its rows


def has_kernel(program: Program, data: Rows) -> bool:
    """Whether each part, each site and all that a batch holds is listed here. Anything else takes the program."""
    batcher = Batcher.exact(data, program.zero_sampler, height=1, most_nonzeros=int(data.sizes[0]))
    batch = batcher.build(np.arange(1), np.random.default_rng(0))
    held = {name for name, value in batch._asdict().items() if jax.tree.leaves(value)}
    shapes = dict(program.shapes)
    return (
        all(type(part) in _PARTS.get(role, ()) for role, part in program.parts.by_role.items())
        and getattr(program.parts.likelihood, "link", None) in _LINKS
        and set(shapes) <= set(rows.Parameters._fields)
        and held <= _BATCH_FIELDS
        and shapes["embedding"][1] > 0
    )


class Kernel:
    """A `svi.native.Likelihood`."""

    def __init__(self, program: Program) -> None:
        self._program = program
        likelihood, centres = program.parts.likelihood, dict(program.pooling.size_centres)
        family = Family(
            kind=_KINDS[type(likelihood)],
            trials=float(getattr(likelihood, "trials", 1)),
            has_log_link=getattr(likelihood, "link", None) == "log",
            has_exposure=not isinstance(program.parts.exposure, Always),
        )
        self._model = rows.Model(family, program.pooling.power, centres.get("exposure", 0.0), bool(centres))
        self.shapes = {site: shape for site, shape in program.shapes if 0 not in shape}
        self.settings = repr((self._model, program.pooling, program.zero_weight))

    def pieces(self, batch: Batch) -> list[Piece]:
        """How many there are depends on the batch's shape alone, so a result does not depend on the cores."""
        arrays = self._as_arrays(batch)
        model = self._model._replace(context_has_the_cell=batch.context.includes_the_cell())
        slabs = _slabs(len(arrays.zero_items), batch.height // len(arrays.zero_items))
        is_large = arrays.is_zero.size * self.shapes["embedding"][1] > _WORTH_SHARING
        return [partial(self._piece, model, arrays, own) for own in np.array_split(slabs, 2 if is_large else 1)]

    def _piece(
        self, model: rows.Model, batch: rows.Arrays, slabs: np.ndarray, p: Sites, gradient: Sites | None
    ) -> float:
        model = model._replace(wants_gradient=gradient is not None)
        return rows.log_likelihood(model, self._with_every_site(p), batch, slabs, self._with_every_site(gradient or p))

    def _with_every_site(self, sites: Sites) -> rows.Parameters:
        n_items = self.shapes["embedding"][0]
        shapes = dict.fromkeys(rows.Parameters._fields, (n_items,)) | {"exposure_weights": (n_items, 0)}
        return rows.Parameters(*(sites[x] if x in sites else np.zeros(shapes[x], np.float32) for x in shapes))

    def _as_arrays(self, batch: Batch) -> rows.Arrays:
        row, item, value = batch.nonzero
        starts = np.searchsorted(row[: np.count_nonzero(value)], np.arange(batch.height + 1))
        if batch.context.includes_the_cell():
            context = rows.ByRow(starts, item, self._program.pooling.weigh(value))
        else:
            words = np.ascontiguousarray(batch.context.words.T)
            context = rows.ByRow(
                np.arange(batch.height + 1) * words.shape[1], words.ravel(), np.ones(words.size, np.float32)
            )

        n_chunks = len(np.atleast_2d(batch.zeros[-1].items))
        items = [np.broadcast_to(block.items, (n_chunks, block.items.shape[-1])) for block in batch.zeros]
        weights = [np.full(block.items.shape[-1], block.weight * self._program.zero_weight) for block in batch.zeros]
        return rows.Arrays(
            context,
            nonzero=rows.ByRow(starts, item, value),
            nonzero_weight=float(batch.weight),
            zero_items=np.ascontiguousarray(np.hstack(items)),
            zero_weight=np.hstack(weights, dtype=np.float32),
            is_zero=np.hstack([block.is_zero.reshape(batch.height, -1) for block in batch.zeros]),
            covariates=np.ascontiguousarray(batch.covariates["exposure"]),
        )


@cache
def _slabs(n_chunks: int, chunk_height: int) -> np.ndarray:
    """(chunk, first row, last row + 1) for runs of rows that share their zeros' items."""
    edges = np.linspace(0, chunk_height, math.ceil(chunk_height / rows.SLAB) + 1).astype(np.int64)
    chunk = np.arange(n_chunks).repeat(len(edges) - 1)
    first, stop = (chunk * chunk_height + np.tile(ends, n_chunks) for ends in (edges[:-1], edges[1:]))
    return np.column_stack([chunk, first, stop])
