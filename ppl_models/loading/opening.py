"""Open a saved fit, hand the user's own code back to it, and make sure that it is the code it was fitted with."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ppl_inference.arguments import check_flag, check_type
from ppl_inference.methods import Method
from ppl_models.core.errors import DataError, Missing
from ppl_models.core.priors import check_prior, is_same_prior, priors_by_site
from ppl_models.fitting.base import Fit
from ppl_models.loading import normal_draws, version1, version2
from ppl_models.mmsg.fits.topic_fit import MMSGTopicModelFit
from ppl_models.storage import files, values
from ppl_models.storage.records import is_built_in
from ppl_models.zie.answers.learnt import Learnt
from ppl_models.zie.fit import ZIEFit
from ppl_models.zie.parts.contracts import check_part, kind_of, takes_covariates
from ppl_models.zie.parts.exposure import Occupancy
from ppl_models.zie.training.bound_model import probe_for
from ppl_models.zie.training.settings import ModelSettings

_OLDER: dict[int, files.Decoder] = {
    1: lambda value, arrays: version2.migrate(version1.decode(value, arrays)),
    2: lambda value, arrays: version2.migrate(values.decode(value, arrays)),
}


def load(
    path: str | os.PathLike[str],
    *,
    likelihood: Any = None,
    exposure: Any = None,
    terms: Sequence[Any] | None = None,
    structure: Any = None,
    priors: Mapping[str, Any] | None = None,
    method: Any = None,
    new_units: bool = False,
) -> Any:
    """Open a file written by a fit's `save`, in this release or an earlier one. No code in it is run.

    A file holds none of your own code, so hand that back here. Without it, the fit still gives its vectors and
    parameters.

    Args:
        path: the file.
        likelihood, exposure, terms, structure: your own parts, which scores and predictions need. One that does not
            compute what the saved one did is refused.
        priors: by site, your own priors, which refits need, and draws that the file lacks. A topic model's go by
            their arguments' names.
        method: the method, if it had an optimiser or a guide of your own. Refits use it.
        new_units: for a fit with `Occupancy` that was saved with `data=False`: none of the units that you will give it
            was in its training data. It cannot tell, and so otherwise refuses rows that name their unit.

    Returns:
        The fit.

    Example:
        >>> ppl.SkipGramTopicModel().fit(ppl.simulate_corpus(10).corpus).save("fit.npz")
        >>> ppl.load("fit.npz").window
        5
    """
    check_type("path", path, str | bytes | os.PathLike, "the name of a file that `save` wrote")
    check_type("method", method, Method | None, "a method, such as `MAP(optimizer=...)`")
    check_flag("new_units", new_units)
    priors = priors_by_site(priors)
    fit = files.read(path, _OLDER)
    if not isinstance(fit, Fit):
        raise DataError(f"{path} does not hold a fit. Save one with `fit.save(path)`.")

    # Nobody else has these objects yet, so they are completed in place.
    parts = {"likelihood": likelihood, "exposure": exposure, "terms": terms, "structure": structure}
    parts = {argument: part for argument, part in parts.items() if part is not None}
    if isinstance(fit, ZIEFit):
        vars(fit.model).update(checked_parts(fit.model, fit.learnt, parts, path))
    elif parts:
        raise ValueError(f"The fit in {path} has no such parts. Leave `{next(iter(parts))}=` out.")
    if priors and isinstance(fit, MMSGTopicModelFit):
        if not priors.keys() <= {"membership_prior", "word_prior"}:
            raise ValueError("A topic model's `priors=` go by the names 'membership_prior' and 'word_prior'.")
        own = {name: getattr(fit.model, name) for name in priors}
        _hand_back_priors(own, priors, path)
        vars(fit.model).update(own)
        vars(fit).update(own)
    elif priors:
        _hand_back_priors(getattr(getattr(fit, "model", None), "priors", {}), priors, path)
    if method is not None:
        saved_method = getattr(fit, "method", None)
        if saved_method is None or not isinstance(method, type(saved_method)):
            raise ValueError(f"The fit in {path} was not made by {type(method).__name__}. Leave `method=` out.")
        vars(fit)["method"] = method
    if new_units:
        if not isinstance(fit, ZIEFit) or fit.has_data or not isinstance(fit.model.exposure, Occupancy):
            raise ValueError(f"The fit in {path} has no units that it has forgotten. Leave `new_units=` out.")
        vars(fit.trained_on)["units_are_new"] = True
    return normal_draws.with_draws(fit) if isinstance(fit, ZIEFit) else fit


def _hand_back_priors(saved: dict[str, Any], given: Mapping[str, Any], path: object) -> None:
    for site, prior in given.items():
        if site not in saved:
            raise ValueError(f"The fit in {path} was given no prior for {site!r}. Leave it out of `priors=`.")
        check_prior(repr(site), prior)
        if isinstance(saved[site], Missing):
            saved[site] = prior
        elif not is_same_prior(prior, saved[site]):
            raise ValueError(f"The fit in {path} holds another prior for {site!r}. Leave it out of `priors=`.")


def checked_parts(
    settings: ModelSettings, learnt: Learnt, given: dict[str, Any], path: str | os.PathLike[str]
) -> dict[str, Any]:
    """The parts that were `given` to `load`, by its argument's name, as the model is to hold them."""
    for argument, part in given.items():
        saved = getattr(settings, argument)
        if argument != "terms":
            _check_same(argument, part, saved, settings.dim, learnt, path)
            continue
        if not isinstance(part, Sequence) or len(part) != len(saved):
            names = ", ".join(f"{getattr(term, 'name', type(term).__name__)}(...)" for term in saved)
            raise ValueError(f"The fit in {path} has {len(saved)} terms. Pass `terms=[{names}]`, in that order.")
        if saved and not any(isinstance(term, Missing) for term in saved):
            raise ValueError(f"The fit in {path} needs no term handed back. Leave `terms=` out.")
        for i, (term, saved_term) in enumerate(zip(part, saved, strict=True)):
            if isinstance(saved_term, Missing):
                _check_same(f"term {i}", term, saved_term, settings.dim, learnt, path)
            elif term != saved_term:
                raise ValueError(f"The fit in {path} has {saved_term!r} as term {i}. Pass that in its place.")
    return {argument: tuple(part) if argument == "terms" else part for argument, part in given.items()}


def _check_same(role: str, part: Any, saved: Any, dim: int, learnt: Learnt, path: object) -> None:
    kind = kind_of(role)
    if not isinstance(saved, Missing):
        raise ValueError(f"The fit in {path} needs no {kind} handed back. Leave `{kind}=` out.")
    check_part(role, part)

    def refuse(reason: str) -> ValueError:
        return ValueError(
            f"The fit in {path} used your own {kind}, {saved.name}, and this {type(part).__name__} {reason}. "
            "Pass the ones it used."
        )

    if not all(site in learnt.posterior.point for site in part.params):
        raise refuse("has other parameters")
    if role not in learnt.signatures:  # format 1 kept only the name
        if is_built_in(part) or type(part).__name__ != saved.name:
            raise refuse("has another name, which is all that this older file can tell it by")
        return
    signature = learnt.signatures[role]
    if takes_covariates(role, part) != (signature["covariates"] is not None):
        raise refuse("takes other covariates")
    probe = probe_for(role, part, signature["covariates"], learnt.encoder, dim)
    try:
        matches = probe.matches(signature, learnt.posterior.point)
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise refuse(f"cannot use the fit's parameters ({error})") from error
    if not matches:
        raise refuse("takes other covariates or gives other values")
