"""A program as one item sees it, so that the work for that item does not grow with the number of the others."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import numpyro.distributions as dist

from ppl_models.core.priors import Prior
from ppl_models.zie.assembly import Assembly, parts_of
from ppl_models.zie.parts.contracts import Params


class WholeProgram:
    """Every item's parameters. A part or a prior of the user's own may read any of them."""

    def __init__(self, assembly: Assembly, point: Params) -> None:
        self.program = assembly.program
        self._point = point

    def at(self, item: int) -> tuple[Params, int]:
        """The parameters for `program`, and the item's position in them."""
        return self._point, item


class OneItemProgram:
    """Only the item's own, with its features summed into one. The built-in parts read no others."""

    def __init__(self, assembly: Assembly, point: Params) -> None:
        self._point = point
        self._features = assembly.schema.feature_values
        self._first_axes = {site: dims[0] for site, dims in assembly.dims.items() if dims}
        one_feature = None if self._features is None else np.ones((1, 1), np.float32)
        parameters, _ = self.at(0)
        shapes = tuple((site, parameters[site].shape) for site in assembly.shapes)
        self.program = replace(assembly.program, parts=parts_of(assembly.settings, one_feature), shapes=shapes)

    def at(self, item: int) -> tuple[Params, int]:
        """As for `WholeProgram`."""
        parameters = dict(self._point)
        for site, axis in self._first_axes.items():
            if axis == "item":
                parameters[site] = self._point[site][[item]]
            elif axis == "feature" and self._features is not None:
                parameters[site] = self._features[[item]] @ self._point[site]
        return parameters, 0


def narrowest_program(assembly: Assembly, point: Params, priors: Iterable[Prior]) -> WholeProgram | OneItemProgram:
    """`priors` are those of the items' own parameters."""
    are_alike = all(isinstance(prior, dist.Distribution) and prior.shape() == () for prior in priors)
    kind = OneItemProgram if are_alike and not assembly.parts.own else WholeProgram
    return kind(assembly, point)
