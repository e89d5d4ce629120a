"""Where the vectors come from."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

from jax import Array

from ppl_models.core.priors import Param


@dataclass(frozen=True)
class FreeVectors:
    """The default structure: each item has an embedding and a context vector of its own, the same in every row."""

    params = MappingProxyType({"embedding": Param(dims=("item", "dim")), "context": Param(dims=("item", "dim"))})

    def vectors(self, p: Mapping[str, Array]) -> tuple[Array, Array]:
        return p["embedding"], p["context"]
