"""Open a saved fit, and hand the user's own parts back to it."""

import os
from collections.abc import Mapping
from typing import Any

from ppl_models import storage
from ppl_models.errors import DataError
from ppl_models.fits import Scorer
from ppl_models.zie.fit import ZIEFit


def load(
    path: str | os.PathLike[str],
    *,
    likelihood: Any = None,
    exposure: Any = None,
    priors: Mapping[str, Any] | None = None,
    method: Any = None,
) -> Any:
    """Open a file written by a fit's `save`. No code in it is run.

    Parts that the user made are recorded only by name, and are handed back here. Without them the fit still
    gives its vectors, and scoring needs only `likelihood` and `exposure`.
    """
    fit = storage.read(path)
    if not isinstance(fit, Scorer):
        raise DataError(f"{path} does not hold a fit. Save one with `fit.save(path)`.")
    model = getattr(fit, "model", None)
    # These objects are still private to this call, so they are completed in place.
    for role, part in (("likelihood", likelihood), ("exposure", exposure)):
        if part is not None:
            _require_missing(getattr(model, role, None), f"{role}=", path)
            vars(model)[role] = part
    for site, prior in (priors or {}).items():
        saved = getattr(model, "priors", {})
        if site not in saved:
            raise ValueError(f"The fit in {path} was given no prior for {site!r}. Leave it out of `priors=`.")
        if isinstance(saved[site], storage.Missing):
            saved[site] = prior
    if method is not None:
        if type(method) is not type(getattr(fit, "method", None)):
            raise ValueError(f"The fit in {path} was not made by {type(method).__name__}. Leave `method=` out.")
        vars(fit)["method"] = method
    if isinstance(fit, ZIEFit) and not any(isinstance(part, storage.Missing) for part in vars(model).values()):
        fit._check_parts()
    return fit


def _require_missing(saved: Any, argument: str, path: object) -> None:
    if not isinstance(saved, storage.Missing):
        raise ValueError(f"The fit in {path} needs no part handed back there. Leave `{argument}` out.")
