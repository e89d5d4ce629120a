"""Where the vectors come from."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_models.core.priors import Param
from ppl_models.storage.records import saved_as
from ppl_models.zie.parts.exposure import as_columns


@dataclass(frozen=True)
class FreeVectors:
    """The default structure: each item has an embedding and a context vector of its own, the same in every row."""

    params = MappingProxyType({"embedding": Param(dims=("item", "dim")), "context": Param(dims=("item", "dim"))})

    def vectors(self, p: Mapping[str, Array]) -> tuple[Array, Array]:
        return p["embedding"], p["context"]


@saved_as("vectors from features")
@dataclass(frozen=True)
class ItemFeatures:
    """An item's vectors are those of its traits and categories, plus a part of its own.

    So a rare item borrows from items like it, and `fit.with_items` can place a new one.

    Args:
        columns: which of the data's `item_features` to use. The default is all.
    """

    columns: Sequence[Hashable] | None = None
    params = MappingProxyType(
        {
            **FreeVectors.params,
            "feature_embedding": Param(dims=("feature", "dim")),
            "feature_context": Param(dims=("feature", "dim")),
        }
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", as_columns(self.columns))

    def vectors(self, p: Mapping[str, Array], features: Array) -> tuple[Array, Array]:
        """The items' vectors.

        Args:
            p: the parameters' values, by name.
            features: the items by their encoded features.

        Returns:
            The embeddings and the context vectors, each items by `dim`.
        """
        embedding = p["embedding"] + features @ p["feature_embedding"]
        context = p["context"] + features @ p["feature_context"]
        return embedding, context


def takes_features(structure: Any) -> bool:
    return "features" in inspect.signature(structure.vectors).parameters


class BoundStructure:
    """A structure together with the items' features, where it asks for them. Only `p` is left to give it."""

    def __init__(self, structure: Any, features: np.ndarray | None) -> None:
        self.params = structure.params
        self.is_free = isinstance(structure, FreeVectors)
        self._structure = structure
        self._features = features

    def vectors(self, p: Mapping[str, Any]) -> tuple[Array, Array]:
        if self._features is None:
            return self._structure.vectors(p)
        return self._structure.vectors(p, features=jnp.asarray(self._features))
