"""One way to call every optax optimiser."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import optax

from ppl_inference.posterior import Sites


@dataclass(frozen=True)
class Optimizer:
    """An optax optimiser whose state is plain arrays, as checkpoints and devices need.

    Some optimisers keep a PRNG key in their state. Between steps it is held as its raw numbers.
    """

    transformation: Any

    def init(self, params: Sites) -> Any:
        state = self.transformation.init(params)
        is_lookahead = lambda node: isinstance(node, optax.LookaheadState)  # noqa: E731
        if any(map(is_lookahead, jax.tree.leaves(state, is_lookahead))):
            raise ValueError(
                "`optax.lookahead` keeps two sets of parameters, and a fit has one. Pass its inner optimiser: "
                "a fit averages its parameters over each epoch, which smooths them in much the same way."
            )
        return jax.tree.map(_unwrap_key, state)

    def update(
        self, gradient: Sites, state: Any, params: Sites, loss: jax.Array, loss_at: Callable[[Sites], jax.Array]
    ) -> tuple[Sites, Any]:
        """The change to the parameters, and the new state. A line search also uses `loss` and `loss_at`."""
        template = jax.eval_shape(self.transformation.init, params)
        state = jax.tree.map(_wrap_key, state, template)
        transformation = self.transformation
        if isinstance(transformation, optax.MultiSteps):
            transformation = optax.GradientTransformationExtraArgs(transformation.init, transformation.update)
        update = optax.with_extra_args_support(transformation).update
        try:
            changes, state = update(gradient, state, params, value=loss, grad=gradient, value_fn=loss_at)
        except (TypeError, AssertionError) as error:
            raise ValueError(
                f"This `optimizer` cannot take a step from the gradient, the parameters and the loss ({error}). "
                "Use one that needs no more, such as `optax.adam(0.03)`."
            ) from error
        return changes, jax.tree.map(_unwrap_key, state)


def _is_key(array: Any) -> bool:
    return hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _unwrap_key(array: Any) -> Any:
    return jax.random.key_data(array) if _is_key(array) else array


def _wrap_key(array: Any, template: Any) -> Any:
    return jax.random.wrap_key_data(array) if _is_key(template) else array
