"""Give a loaded fit back the user's own parts, and make sure that they are the ones it was fitted with."""

import os
from collections.abc import Sequence
from typing import Any

from ppl_models.core.missing import Missing
from ppl_models.storage.records import is_built_in
from ppl_models.zie.assembly import Settings, probe_for
from ppl_models.zie.parts.contracts import check_part, kind_of, takes_covariates
from ppl_models.zie.posterior import Estimate


def checked_parts(
    settings: Settings, estimate: Estimate, given: dict[str, Any], path: str | os.PathLike[str]
) -> dict[str, Any]:
    """The parts that were `given` to `load`, by its argument's name, as the model is to hold them."""
    for argument, part in given.items():
        saved = getattr(settings, argument)
        if argument != "terms":
            _check_same(argument, part, saved, settings.dim, estimate, path)
            continue
        if not isinstance(part, Sequence) or len(part) != len(saved):
            names = ", ".join(f"{getattr(term, 'name', type(term).__name__)}(...)" for term in saved)
            raise ValueError(f"The fit in {path} has {len(saved)} terms. Pass `terms=[{names}]`, in that order.")
        if saved and not any(isinstance(term, Missing) for term in saved):
            raise ValueError(f"The fit in {path} needs no term handed back. Leave `terms=` out.")
        for i, (term, saved_term) in enumerate(zip(part, saved, strict=True)):
            if isinstance(saved_term, Missing):
                _check_same(f"term {i}", term, saved_term, settings.dim, estimate, path)
            elif term != saved_term:
                raise ValueError(f"The fit in {path} has {saved_term!r} as term {i}. Pass that in its place.")
    return {argument: tuple(part) if argument == "terms" else part for argument, part in given.items()}


def _check_same(role: str, part: Any, saved: Any, dim: int, estimate: Estimate, path: object) -> None:
    kind = kind_of(role)
    if not isinstance(saved, Missing):
        raise ValueError(f"The fit in {path} needs no {kind} handed back. Leave `{kind}=` out.")
    check_part(role, part)

    def refuse(reason: str) -> ValueError:
        return ValueError(
            f"The fit in {path} used your own {kind}, {saved.name}, and this {type(part).__name__} {reason}. "
            "Pass the ones it used."
        )

    if not all(site in estimate.posterior.point for site in part.params):
        raise refuse("has other parameters")
    if role not in estimate.signatures:  # format 1 kept only the name
        if is_built_in(part) or type(part).__name__ != saved.name:
            raise refuse("has another name, which is all that this older file can tell it by")
        return
    signature = estimate.signatures[role]
    if takes_covariates(role, part) != (signature["covariates"] is not None):
        raise refuse("takes other covariates")
    probe = probe_for(role, part, signature["covariates"], estimate.schema, dim)
    try:
        matches = probe.matches(signature, estimate.posterior.point)
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise refuse(f"cannot use the fit's parameters ({error})") from error
    if not matches:
        raise refuse("takes other covariates or gives other values")
