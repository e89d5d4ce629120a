"""Which programs the kernel can stand in for, and their batches in the form that it takes."""

import math
from collections.abc import Callable
from functools import cache, partial

import jax
import numpy as np
from scipy.special import expit

from ppl_inference.posterior import Sites
from ppl_inference.svi.native import Piece
from ppl_models.zie.parts.contracts import Parts
from ppl_models.zie.parts.exposure import Always, Covariates, PerItem
from ppl_models.zie.parts.likelihoods import Bernoulli, Binomial, NegativeBinomial, Poisson
from ppl_models.zie.parts.structures import FreeVectors
from ppl_models.zie.parts.terms import Effects
from ppl_models.zie.training.batched import BatchedProgram
from ppl_models.zie.training.kernel import rows
from ppl_models.zie.training.kernel.cells import BINOMIAL, NEGATIVE_BINOMIAL, POISSON, Family
from ppl_models.zie.training.layouts.batches import Batch, Batcher
from ppl_models.zie.training.layouts.rows import Rows

KINDS = {Bernoulli: BINOMIAL, Binomial: BINOMIAL, Poisson: POISSON, NegativeBinomial: NEGATIVE_BINOMIAL}
_PARTS: dict[str, list[type]] = {
    "structure": [FreeVectors],
    "likelihood": list(KINDS),
    "exposure": [Always, PerItem, Covariates],
}
_LINKS = {"softplus", "log", None}
_BATCH_FIELDS = {"nonzero", "zeros", "context", "covariates", "weight"}
_NO_TABLE = np.zeros((0, 0), np.float32)
_WORTH_SHARING = 2**22  # zeros in a batch times `dim`, beyond which two threads each take half of its rows


def has_kernel(program: BatchedProgram, data: Rows) -> bool:
    """Whether each part, each site and all that a batch holds is listed here. Anything else takes the program."""
    batcher = Batcher.exact(data, program.zero_sampler, height=1, most_nonzeros=int(data.sizes[0]))
    batch = batcher.build(np.arange(1), np.random.default_rng(0))
    in_batch = {name for name, value in batch._asdict().items() if jax.tree.leaves(value)}
    shapes = dict(program.shapes)
    parts = dict(_PARTS)
    sites = set(rows.Parameters._fields)
    if "centring_logit" in shapes:  # then the centres are a table, and so the matrix is narrow
        parts["term 0"] = [Effects]
        sites |= {"centring_logit", "shared_effects", "effect_deviations"}
        in_batch -= {"centres", "expected_size"}
    return (
        all(type(part) in parts.get(role, ()) for role, part in program.parts.by_role.items())
        and getattr(program.parts.likelihood, "link", None) in _LINKS
        and set(shapes) <= sites
        and in_batch <= _BATCH_FIELDS
        and shapes["embedding"][1] > 0
    )


def family_of(parts: Parts) -> Family:
    """What a kernel needs to know of the likelihood, which is one of `KINDS`, and of the exposure model."""
    return Family(
        kind=KINDS[type(parts.likelihood)],
        trials=float(getattr(parts.likelihood, "trials", 1)),
        has_log_link=getattr(parts.likelihood, "link", None) == "log",
        has_exposure=not isinstance(parts.exposure, Always),
    )


class Kernel:
    """A `svi.native.NativeLikelihood`."""

    def __init__(self, program: BatchedProgram) -> None:
        self._program = program
        centres = dict(program.pooling.size_centres)
        self._model = rows.KernelSettings(
            family_of(program.parts), program.pooling.power, program.pooling.fixed_size or 0.0, bool(centres)
        )
        self._size_centre = centres.get("exposure", 0.0)
        self.shapes = {site: shape for site, shape in program.shapes if 0 not in shape}
        self.settings = repr((self._model, program.pooling, program.zero_weight))

    def pieces(self, batch: Batch) -> list[Piece]:
        """How many there are depends on the batch's shape alone, so a result does not depend on the cores."""
        arrays = self._as_arrays(batch)
        model = self._model._replace(context_has_the_cell=batch.context.includes_the_cell())
        slabs = _slabs(len(arrays.zero_items), batch.height // len(arrays.zero_items))
        if batch.centres is not None:
            return [partial(self._centred_piece, batch, partial(self._piece, model), arrays, slabs)]
        is_large = arrays.is_zero.size * self.shapes["embedding"][1] > _WORTH_SHARING
        return [partial(self._piece, model, arrays, own) for own in np.array_split(slabs, 2 if is_large else 1)]

    def _piece(
        self, model: rows.KernelSettings, batch: rows.Arrays, slabs: np.ndarray, p: Sites, gradient: Sites | None
    ) -> float:
        model = model._replace(wants_gradient=gradient is not None)
        return rows.log_likelihood(model, self._with_every_site(p), batch, slabs, self._with_every_site(gradient or p))

    def _centred_piece(
        self,
        batch: Batch,
        piece: Callable[..., float],
        arrays: rows.Arrays,
        slabs: np.ndarray,
        p: Sites,
        gradient: Sites | None,
    ) -> float:
        """The centres and `Effects` reach the kernel as offsets. Their chain rule is a few matrix products."""
        assert batch.centres is not None
        centres = batch.centres.shrunk(p).design
        factor = np.float32(self._program.pooling.divide(1.0, None))
        with_itself = factor * np.sum(p["embedding"] * p["context"], axis=1)
        eta = centres * with_itself
        by_pooled = -centres @ p["context"]
        by_eta = np.zeros_like(centres)
        if "shared_effects" in p:
            eta += batch.covariates["term 0"] @ (p["shared_effects"] + p["effect_deviations"]).T
        total = piece(arrays._replace(eta_offset=eta, by_offset=by_eta, pooled_offset=by_pooled), slabs, p, gradient)
        if gradient is None:
            return total

        by_itself = factor * np.sum(by_eta * centres, axis=0)[:, None]
        gradient["embedding"] += by_itself * p["context"]
        gradient["context"] += by_itself * p["embedding"] - centres.T @ by_pooled
        by_centres = by_eta * with_itself - by_pooled @ p["context"].T
        gradient["centring_logit"] += np.sum(by_centres * (centres - batch.centres.typical)) * expit(
            -p["centring_logit"]
        )
        if "shared_effects" in p:
            by_slopes = by_eta.T @ batch.covariates["term 0"]
            gradient["effect_deviations"] += by_slopes
            gradient["shared_effects"] += by_slopes.sum(axis=0)
        return total

    def _with_every_site(self, sites: Sites) -> rows.Parameters:
        n_items = self.shapes["embedding"][0]
        shapes = dict.fromkeys(rows.Parameters._fields, (n_items,)) | {"exposure_weights": (n_items, 0)}
        return rows.Parameters(*(sites[x] if x in sites else np.zeros(shapes[x], np.float32) for x in shapes))

    def _as_arrays(self, batch: Batch) -> rows.Arrays:
        row, item, value = batch.nonzero
        starts = np.cumsum(np.bincount(row[: np.count_nonzero(value)] + 1, minlength=batch.height + 1))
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
        nonzero_weight = np.full(len(item), batch.weight, np.float32)
        if batch.recording is not None:
            nonzero_weight[batch.recording.is_thinned[row]] = 0
        return rows.Arrays(
            context,
            nonzero=rows.ByRow(starts, item, value),
            nonzero_weight=nonzero_weight,
            zero_items=np.ascontiguousarray(np.hstack(items)),
            zero_weight=np.hstack(weights, dtype=np.float32),
            is_zero=np.hstack([block.is_zero.reshape(batch.height, -1) for block in batch.zeros]),
            covariates=np.ascontiguousarray(batch.covariates["exposure"]),
            size_centre=np.full(
                batch.height, self._size_centre if batch.centres is None else np.log1p(batch.expected_size), float
            ),
            eta_offset=_NO_TABLE,
            by_offset=_NO_TABLE,
            pooled_offset=_NO_TABLE,
        )


@cache
def _slabs(n_chunks: int, chunk_height: int) -> np.ndarray:
    """(chunk, first row, last row + 1) for runs of rows that share their zeros' items."""
    edges = np.linspace(0, chunk_height, math.ceil(chunk_height / rows.SLAB) + 1).astype(np.int64)
    chunk = np.arange(n_chunks).repeat(len(edges) - 1)
    first, stop = (chunk * chunk_height + np.tile(ends, n_chunks) for ends in (edges[:-1], edges[1:]))
    return np.column_stack([chunk, first, stop])
