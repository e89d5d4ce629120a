"""Try the user's own parts on made-up cells: to check them against their contracts, and to know them again."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.primitives import Messenger

from ppl_inference.runtime.executors import thread_safe
from ppl_models.zie.parts.contracts import CovariateRequest, Params, kind_of, likelihood_at

_ROWS = 4  # of made-up cells


class Probe:
    """Made-up cells of a model of this size.

    Args:
        n_groups: None where the structure has no `by`.
        n_covariates: by role, for the parts that take covariates.
    """

    def __init__(self, n_items: int, dim: int, n_groups: int | None, n_covariates: Mapping[str, int]) -> None:
        self.n_items = n_items
        self.dim = dim
        self.n_groups = n_groups
        self.n_covariates = n_covariates

    def check(self, role: str, part: Any, p: Params) -> None:
        """Raise an error if the part breaks its contract."""
        jax.eval_shape(lambda p: self._output(role, part, p), p)
        if kind_of(role) == "term":
            self._check_cell_by_cell(role, part, p)

    def signature(self, role: str, part: Any, p: Params) -> dict[str, Any]:
        """What the part asks for and what it computes. A part that is handed back must match it."""
        output = jax.jit(lambda p: self._output(role, part, p))(p)
        return {"asks for": (*CovariateRequest.of(part), getattr(part, "by", None)), "output": np.asarray(output)}

    def _covariates(self, role: str) -> np.ndarray | None:
        """(rows, 1, covariates). Positive whole numbers suit a part that takes them unstandardised too."""
        if role not in self.n_covariates:
            return None
        counter = np.arange(_ROWS * self.n_covariates[role], dtype=np.float32)
        return (1 + counter**2 % 7 % 3).reshape(_ROWS, 1, -1)

    @thread_safe
    def _output(self, role: str, part: Any, p: Params) -> Array:
        with _NoSites(part), numpyro.validation_enabled(False):
            if role == "structure":
                return self._vectors(part, p)
            if role == "likelihood":
                return self._log_probs(part, p)
            return self._logits_or_eta(role, part, p)

    def _vectors(self, part: Any, p: Params) -> Array:
        tables = part.vectors(p)
        allowed: list[tuple[int, ...]] = [(self.n_items, self.dim)]
        if self.n_groups is not None:
            allowed.append((self.n_groups, self.n_items, self.dim))
        is_pair = isinstance(tables, tuple | list) and len(tables) == 2
        if not is_pair or any(jnp.shape(table) not in allowed for table in tables):
            raise TypeError(
                f"{type(part).__name__}.vectors must return the embeddings and the context vectors, each of shape "
                f"{' or '.join(map(str, allowed))}, and returned {jax.tree.map(jnp.shape, tables)}. "
                "Vectors that differ by group need the attribute `by`."
            )
        direction = jnp.cos(jnp.arange(self.dim))
        return jnp.concatenate([jnp.ravel(table @ direction) for table in tables])

    def _log_probs(self, part: Any, p: Params) -> Array:
        eta = jnp.broadcast_to(jnp.linspace(-2, 2, _ROWS)[:, None], (_ROWS, self.n_items))
        likelihood = likelihood_at(part, eta, jnp.arange(self.n_items), self._covariates("likelihood"), p)
        if not isinstance(likelihood, dist.Distribution) or likelihood.shape() != eta.shape:
            raise TypeError(
                f"{type(part).__name__}.distribution must return a NumPyro distribution shaped like `eta`, "
                f"not {likelihood!r}."
            )
        return jnp.stack([likelihood.log_prob(jnp.full(eta.shape, count)) for count in (0.0, 1.0, 3.0)])

    def _logits_or_eta(self, role: str, part: Any, p: Params) -> Array:
        shape = _ROWS, self.n_items
        method = part.logits if role == "exposure" else part.eta
        values = method(jnp.arange(self.n_items)[None], jnp.asarray(self._covariates(role)), p)
        if values is None and role == "exposure":
            return jnp.full(shape, jnp.inf)
        try:
            return jnp.broadcast_to(values, shape)
        except (TypeError, ValueError):
            found = "None" if values is None else f"the shape {jnp.shape(values)}"
            raise TypeError(
                f"{type(part).__name__}.{method.__name__} gave {found} for cells of shape {shape}."
            ) from None

    def _check_cell_by_cell(self, role: str, term: Any, p: Params) -> None:
        """Cells come as a list or in blocks, and a cell's term must be the same in both."""
        item = np.arange(min(self.n_items, 3))
        covariates = np.asarray(self._covariates(role))
        shape = 2, _ROWS // 2, len(item)

        @jax.jit
        def both_ways(p: Params) -> tuple[Array, Array]:
            in_blocks = term.eta(jnp.tile(item, (2, 1, 1)), jnp.asarray(covariates.reshape(*shape[:2], 1, -1)), p)
            last_row = term.eta(jnp.asarray(item), jnp.tile(covariates[-1], (len(item), 1)), p)
            return jnp.broadcast_to(in_blocks, shape)[-1, -1], last_row

        advice = (
            f"{type(term).__name__}.eta must work cell by cell, whatever the cells' shape. Index with "
            "`covariates[..., 0]`, and take no sum or mean over the cells."
        )
        try:
            in_blocks, in_a_list = both_ways(p)
            is_same = np.allclose(in_blocks, in_a_list, rtol=1e-4, atol=1e-5, equal_nan=True)
        except (TypeError, ValueError) as error:
            raise TypeError(advice) from error
        if not is_same:
            raise TypeError(advice)


def same_signature(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Outputs may differ by the rounding of another machine."""
    if first["asks for"] != second["asks for"] or first["output"].shape != second["output"].shape:
        return False
    return np.allclose(first["output"], second["output"], rtol=1e-3, atol=1e-4, equal_nan=True)


class _NoSites(Messenger):
    """A part's method runs several times for each batch, and again for predictions. Its sites would be lost."""

    def __init__(self, part: Any) -> None:
        super().__init__()
        self.part = part

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] in ("sample", "param", "deterministic", "mutable"):
            raise ValueError(
                f"{type(self.part).__name__} makes the NumPyro site {msg['name']!r} inside its method, where the fit "
                f"would lose it. Declare it as `params = {{{msg['name']!r}: ppl.Param(prior)}}`, and read it from `p`. "
                "A penalty belongs in a prior function."
            )
