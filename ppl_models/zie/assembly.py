"""A model and a schema put together: the program, its sites and priors, and the checks on both."""

from copy import copy
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd

from ppl_models.data.interactions import refuse_cells
from ppl_models.params import Param, check_parameters
from ppl_models.storage import Missing, MissingPart
from ppl_models.zie.batches import Rows
from ppl_models.zie.contexts import POOLING, Context
from ppl_models.zie.exposure import Always, Covariates, PerItem
from ppl_models.zie.likelihoods import Bernoulli, Binomial, Multinomial, NegativeBinomial, Poisson
from ppl_models.zie.programs import Program
from ppl_models.zie.schema import Schema

if TYPE_CHECKING:
    from ppl_models.zie.model import ZIE

VECTORS = ("embedding", "context")
_BUILT_IN = (Poisson, NegativeBinomial, Binomial, Bernoulli, Multinomial, Always, PerItem, Covariates)
_NEGATIVES = 5  # in text, all of a position's zeros together weigh as much as this many words


def check_part(role: str, part: Any, method: str, example: str) -> None:
    if isinstance(part, Missing):
        raise MissingPart(
            f"This fit used your own {role}, {part.name}, which a file does not hold. "
            f"Hand it back: `ppl.load(path, {role}={part.name}(...))`."
        )
    if isinstance(part, type):
        raise TypeError(f"`{role}` takes an instance: write `{part.__name__}()`.")
    complete = callable(getattr(part, method, None)) or isinstance(part, Always if role == "exposure" else Multinomial)
    params = getattr(part, "params", None)
    if not complete or not hasattr(params, "values") or not all(isinstance(p, Param) for p in params.values()):  # type: ignore[union-attr]
        raise TypeError(
            f"`{role}` must be a part like `ppl.{example}`, or your own object with a `{method}` method and "
            f"`params`, a dict of `ppl.Param`. Got {part!r}."
        )


def sites(model: "ZIE") -> dict[str, Param]:
    """Every site, with its default prior."""
    found = dict.fromkeys(VECTORS, Param(dist.Normal(0.0, 1.0), ("item", "dim")))
    if model.intercept:
        found["intercept"] = Param(dist.Normal(0.0, 3.0), ("item",))
    for role, part in (("likelihood", model.likelihood or Poisson()), ("exposure", model.exposure)):
        check_part(role, part, *(("distribution", "Poisson()") if role == "likelihood" else ("logits", "PerItem()")))
        for name, param in part.params.items():
            if name in found or name == "intercept":
                raise ValueError(f"The {role}'s parameter {name!r} has the name of another site. Rename it.")
            found[name] = param
    return found


def assemble(model: "ZIE", schema: Schema) -> Program:
    sizes = {"item": len(schema.items), "dim": model.dim, "covariate": len(schema.covariates)}
    shapes = tuple((name, tuple(sizes[d] for d in param.dims)) for name, param in sites(model).items())
    check_parameters(dict(shapes), "Lower `dim`, drop rare items, or use fewer covariates.")
    is_text, centre = schema.window is not None, schema.size_centre
    context = Context(POOLING[model.pooling], model.log_counts, is_text, centre is not None, centre or 0.0)
    zero_weight = model.zero_weight or (min(_NEGATIVES / sizes["item"], 1.0) if is_text else 1.0)
    parts = copy(model.likelihood), copy(model.exposure)
    # A user's part may have changed since it was last compiled, so it never equals an earlier one.
    key = parts if all(type(part) in _BUILT_IN for part in parts) else object()
    return Program(*parts, key, context, shapes, float(zero_weight))


def check_rows(program: Program, rows: Rows, row_labels: pd.Index, items: pd.Index) -> None:
    """Check the parts against their contract and the values against the likelihood, before JAX sees them."""
    if isinstance(program.likelihood, Multinomial):
        return
    name, shape = type(program.likelihood).__name__, (2, len(items))
    p = {site: jax.device_put(np.ones(site_shape)) for site, site_shape in program.shapes}
    base = program.likelihood.distribution(*jax.device_put((np.ones(shape), np.arange(len(items)))), p)
    if not isinstance(base, dist.Distribution) or base.shape() != shape:
        raise TypeError(f"{name}.distribution must return a NumPyro distribution shaped like `eta`, not {base!r}.")
    if not base.support.is_discrete:
        raise ValueError(
            f"{name} is continuous, and cannot be zero-inflated: it has a density and no mass at 0, so every "
            "zero would count as unexposed. Use a discrete distribution, and round or bin the values."
        )
    if not np.all(base.support(0)):
        raise ValueError(f"{name} gives no probability to 0. Use a distribution whose support starts at 0.")
    if not isinstance(program.exposure, Always):
        n_covariates = rows.covariates.shape[1] + program.context.row_size
        logits = jax.eval_shape(program.exposure.logits, np.arange(len(items))[None], np.ones((2, 1, n_covariates)), p)
        if logits.shape not in [(), (1,), (1, 1), (2, 1), shape, shape[1:], (1, len(items))]:
            raise TypeError(f"The exposure logits have shape {logits.shape} for cells of shape {shape}.")

    cells = rows.values.tocoo()
    highest = np.broadcast_to(getattr(base.support, "upper_bound", 1 if _is_boolean(base) else np.inf), shape)[0]
    limit = "" if np.isinf(highest).all() else f" up to {highest.max():g}"
    refuse_cells(
        cells,
        (cells.data % 1 != 0) | (cells.data > highest[cells.col]),
        row_labels,
        items,
        f"{name} takes whole numbers{limit}. Recode the values, or choose another likelihood",
    )
    refuse_cells(cells, cells.data > 2**24, row_labels, items, "float32 cannot count that far. Cap the counts")


def _is_boolean(base: dist.Distribution) -> bool:
    return bool(base.support == dist.constraints.boolean)
