"""Try the user's own parts on made-up cells: to check them against their contracts, and to know them again."""

from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.experimental import checkify
from numpyro.primitives import Messenger

from ppl_inference.runtime import compilation
from ppl_inference.runtime.executors import thread_safe
from ppl_models.zie.parts.contracts import CovariateRequest, Params, likelihood_at
from ppl_models.zie.parts.structures import BoundStructure

_ROWS = 128  # of made-up cells
_MOST_SAMPLED = 100_000  # rows that their covariates are taken from
_COUNTS = (0, 1, 3)  # at which a likelihood is evaluated


def covariate_grid(covariates: np.ndarray, has_row_size: bool) -> np.ndarray:
    """Made-up rows that span the real ones: each column's quantiles, in an order of its own."""
    sample = covariates[:: 1 + len(covariates) // _MOST_SAMPLED]
    columns = np.sort(sample, axis=0)[np.linspace(0, len(sample) - 1, _ROWS).astype(int)]
    if has_row_size:
        columns = np.column_stack([columns, np.linspace(-1, 1, _ROWS)])
    return np.random.default_rng(0).permuted(columns, axis=0).astype(np.float32)


@dataclass(frozen=True)
class Probe:
    """One part, on made-up cells.

    Attributes:
        covariates: a `covariate_grid`, or None where the part takes none.
        n_groups: None where the structure has no `by`.
        features: the items', where the structure takes them.
    """

    role: str
    part: Any
    covariates: np.ndarray | None
    n_items: int
    dim: int
    n_groups: int | None
    features: np.ndarray | None

    def check(self, p: Params) -> None:
        """Raise an error if the part breaks its contract."""
        try:
            jax.eval_shape(self._summary, p)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise TypeError(
                f"{self._name} uses NumPy or Python's `if` on its arguments, which are JAX's. Use `jax.numpy`: "
                "`jnp.asarray(table)[item]` for a table of your own, and `jnp.where` for a choice."
            ) from error
        if self.role != "structure":
            self._check_cell_by_cell(p)

    def check_tables(self, p: Params) -> None:
        """Raise an error if the part indexes a table of its own beyond its end, which JAX would let pass."""
        error, _ = jax.jit(checkify.checkify(self._summary, checkify.index_checks))(p)
        if error.get():
            raise ValueError(
                f"{self._name} has a table of its own without the new items. Fit again with them in the data."
            )

    def signature(self, p: Params) -> dict[str, Any]:
        """What the part asks for and what it computes. A part that is handed back must match it."""
        request = (
            *CovariateRequest.of(self.part),
            getattr(self.part, "by", None) if self.role == "structure" else None,
        )
        output = np.asarray(compilation.run(self._summary, p))
        return {"asks for": request, "covariates": self.covariates, "output": output}

    def fingerprint(self, p: Params) -> Hashable:
        """Equal for parts that would be compiled to the same code."""
        structures = []

        def outputs(p: Params) -> Any:
            if self.role != "likelihood":
                return self._summary(p)
            likelihood = self._likelihood(np.zeros((1, 1), int), np.arange(self.n_items)[None], p)
            structures.append((type(likelihood), str(jax.tree.structure(likelihood))))  # they decide its draws
            return self._summary(p), [
                x for x in jax.tree.leaves(likelihood) if isinstance(x, Array | np.ndarray | Real)
            ]

        return type(self.part), compilation.trace(outputs, p).fingerprint, *structures

    def matches(self, signature: dict[str, Any], p: Params) -> bool:
        """Outputs may differ by the rounding of another machine."""
        own = self.signature(p)
        if own["asks for"] != signature["asks for"] or own["output"].shape != signature["output"].shape:
            return False
        return np.allclose(own["output"], signature["output"], rtol=1e-3, atol=1e-4, equal_nan=True)

    @property
    def _name(self) -> str:
        return type(self.part).__name__

    def _summary(self, p: Params) -> Array:
        """A flat array that changes with any row's or any item's output."""
        if self.role == "structure":
            return self._vectors(p)
        outputs = self._outputs(np.arange(_ROWS)[:, None], np.arange(self.n_items)[None], p)
        outputs = jnp.where(jnp.isfinite(outputs), outputs, 0)  # a count can lie outside a likelihood's support
        return jnp.concatenate([outputs.mean(axis=1).ravel(), outputs.mean(axis=2).ravel()])

    @thread_safe
    def _vectors(self, p: Params) -> Array:
        with _NoSites(self._name):
            tables = BoundStructure(self.part, self.features).vectors(p)
        allowed: list[tuple[int, ...]] = [(self.n_items, self.dim)]
        if self.n_groups is not None:
            allowed.append((self.n_groups, self.n_items, self.dim))
        is_pair = isinstance(tables, tuple | list) and len(tables) == 2
        if not is_pair or any(jnp.shape(table) not in allowed for table in tables):
            raise TypeError(
                f"{self._name}.vectors must return the embeddings and the context vectors, each of shape "
                f"{' or '.join(map(str, allowed))}, and returned {jax.tree.map(jnp.shape, tables)}. "
                "Vectors that differ by group need the attribute `by`."
            )
        direction = jnp.cos(jnp.arange(self.dim))
        return jnp.concatenate([jnp.ravel(table @ direction) for table in tables])

    @thread_safe
    def _outputs(self, row: np.ndarray, item: np.ndarray, p: Params) -> Array:
        """(outputs, ...) for the cells to which `row` and `item` broadcast."""
        shape = np.broadcast_shapes(row.shape, item.shape)
        covariates = None if self.covariates is None else jnp.asarray(self.covariates[row])
        with _NoSites(self._name), numpyro.validation_enabled(False):
            if self.role == "likelihood":
                return self._log_probs(self._likelihood(row, item, p), shape)
            method = self.part.logits if self.role == "exposure" else self.part.eta
            values = method(jnp.asarray(item), covariates, p)
        if values is None and self.role == "exposure":
            return jnp.zeros((1, *shape))
        try:
            return jnp.broadcast_to(values, shape)[None]
        except (TypeError, ValueError):
            found = "None" if values is None else f"the shape {jnp.shape(values)}"
            raise TypeError(f"{self._name}.{method.__name__} gave {found} for cells of shape {shape}.") from None

    @thread_safe
    def _likelihood(self, row: np.ndarray, item: np.ndarray, p: Params) -> Any:
        eta = jnp.broadcast_to(np.linspace(-4, 4, _ROWS)[row], np.broadcast_shapes(row.shape, item.shape))
        covariates = None if self.covariates is None else jnp.asarray(self.covariates[row])
        with numpyro.validation_enabled(False):
            return likelihood_at(self.part, eta, jnp.asarray(item), covariates, p)

    def _log_probs(self, likelihood: Any, shape: tuple[int, ...]) -> Array:
        if not isinstance(likelihood, dist.Distribution) or likelihood.shape() != shape:
            raise TypeError(
                f"{self._name}.distribution must return a NumPyro distribution shaped like `eta`, not {likelihood!r}."
            )
        return jnp.stack([likelihood.log_prob(jnp.full(shape, count)) for count in _COUNTS])

    def _check_cell_by_cell(self, p: Params) -> None:
        """Cells come as a list or in blocks, and a cell's output must be the same in both."""
        item = np.arange(min(self.n_items, 3))
        rows = np.arange(_ROWS).reshape(2, -1, 1)  # as in a batch that samples its zeros

        def last_row_both_ways(p: Params) -> tuple[Array, Array]:
            in_blocks = self._outputs(rows, item[None], p)
            in_a_list = self._outputs(np.full_like(item, _ROWS - 1), item, p)
            return in_blocks.reshape(len(in_blocks), _ROWS, -1)[:, -1], in_a_list

        advice = (
            f"{self._name} must work cell by cell, whatever the cells' shape. Index with `covariates[..., 0]`, "
            "and take no sum or mean over the cells."
        )
        try:
            in_blocks, in_a_list = compilation.run(last_row_both_ways, p)
        except (TypeError, ValueError) as error:
            raise TypeError(advice) from error
        if not np.allclose(in_blocks, in_a_list, rtol=1e-4, atol=1e-5, equal_nan=True):
            raise TypeError(advice)


class _NoSites(Messenger):
    """A part's method runs several times for each batch, and again for predictions. Its sites would be lost."""

    def __init__(self, part_name: str) -> None:
        super().__init__()
        self.part_name = part_name

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] in ("sample", "param", "deterministic", "mutable"):
            raise ValueError(
                f"{self.part_name} makes the NumPyro site {msg['name']!r} inside its method, where the fit would lose "
                f"it. Declare it as `params = {{{msg['name']!r}: ppl.Param(prior)}}`, and read it from `p`. "
                "A penalty belongs in a prior function."
            )
