"""Open a saved fit, and hand the user's own code back to it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ppl_inference.arguments import check_type
from ppl_inference.methods import Method
from ppl_models.core.errors import DataError
from ppl_models.core.missing import Missing
from ppl_models.core.priors import check_prior, is_same_prior, priors_by_site
from ppl_models.fitting.base import Saveable
from ppl_models.storage import files
from ppl_models.zie.fit import ZIEFit
from ppl_models.zie.own_parts import checked_parts


def load(
    path: str | os.PathLike[str],
    *,
    likelihood: Any = None,
    exposure: Any = None,
    terms: Sequence[Any] | None = None,
    structure: Any = None,
    priors: Mapping[str, Any] | None = None,
    method: Any = None,
) -> Any:
    """Open a file written by a fit's `save`, in this release or an earlier one. No code in it is run.

    A file holds none of your own code, so hand that back here. Without it, the fit still gives its vectors and
    parameters.

    Args:
        path: the file.
        likelihood, exposure, terms, structure: your own parts, which scores and predictions need. One that does not
            compute what the saved one did is refused.
        priors: by site, your own priors, which refits need.
        method: the method, if it had an optimiser or a guide of your own. Refits use it.

    Returns:
        The fit.

    Example:
        >>> ppl.SkipGramTopicModel().fit(ppl.simulate_corpus(10).corpus).save("fit.npz")
        >>> ppl.load("fit.npz").window
        5
    """
    check_type("path", path, str | bytes | os.PathLike, "the name of a file that `save` wrote")
    check_type("method", method, Method | None, "a method, such as `MAP(optimizer=...)`")
    priors = priors_by_site(priors)
    fit = files.read(path)
    if not isinstance(fit, Saveable):
        raise DataError(f"{path} does not hold a fit. Save one with `fit.save(path)`.")

    # Nobody else has these objects yet, so they are completed in place.
    parts = {"likelihood": likelihood, "exposure": exposure, "terms": terms, "structure": structure}
    parts = {argument: part for argument, part in parts.items() if part is not None}
    if isinstance(fit, ZIEFit):
        vars(fit.model).update(checked_parts(fit.model, fit.estimate, parts, path))
    elif parts:
        raise ValueError(f"The fit in {path} has no such parts. Leave `{next(iter(parts))}=` out.")
    if priors:
        _hand_back_priors(getattr(getattr(fit, "model", None), "priors", {}), priors, path)
    if method is not None:
        saved_method = getattr(fit, "method", None)
        if saved_method is None or not isinstance(method, type(saved_method)):
            raise ValueError(f"The fit in {path} was not made by {type(method).__name__}. Leave `method=` out.")
        vars(fit)["method"] = method
    return fit


def _hand_back_priors(saved: dict[str, Any], given: Mapping[str, Any], path: object) -> None:
    for site, prior in given.items():
        if site not in saved:
            raise ValueError(f"The fit in {path} was given no prior for {site!r}. Leave it out of `priors=`.")
        check_prior(repr(site), prior)
        if isinstance(saved[site], Missing):
            saved[site] = prior
        elif not is_same_prior(prior, saved[site]):
            raise ValueError(f"The fit in {path} holds another prior for {site!r}. Leave it out of `priors=`.")
