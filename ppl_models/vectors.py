"""Labelled vectors: neighbours, analogies and export."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Executor
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_models.errors import DataError, report, some
from ppl_models.labels import largest, locate
from ppl_models.scores import central_interval

Replicas = Callable[[str, int, Executor | None], tuple[str, Iterator[np.ndarray]]]  # -> (source, sets of vectors)


class Correlation(NamedTuple):
    """Spearman's rank correlation, over the pairs whose labels both have vectors."""

    spearman: float
    n_pairs: int
    n_unknown: int


class Vectors:
    """One vector for each label. Similarity is the cosine."""

    def __init__(self, labels: pd.Index, values: np.ndarray, replicas: Replicas | None = None) -> None:
        self.labels, self.values, self._replicas = labels, np.asarray(values).view(), replicas
        self.values.flags.writeable = False

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.labels)

    def __contains__(self, label: Hashable) -> bool:
        return label in self.labels

    def __getitem__(self, label: Hashable) -> np.ndarray:
        return self.values[locate(self.labels, [label], "label")[0]]

    def __repr__(self) -> str:
        return f"Vectors({len(self):,} labels, dim {self.values.shape[1]})"

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.values, self.labels, copy=True)

    def similarity(self, a: Hashable, b: Hashable) -> float:
        first, second = self._unit[locate(self.labels, [a, b], "label")]
        return float(first @ second)

    def most_similar(
        self,
        label: Hashable,
        n: int = 10,
        *,
        uncertainty: bool | str = False,
        prob: float = 0.9,
        refits: int = 20,
        executor: Executor | None = None,
    ) -> pd.Series | pd.DataFrame:
        """The cosines of the `n` nearest other labels, nearest first.

        With `uncertainty`, a table that adds a central interval of probability `prob`, the probability `p_top`
        of being among the `n` nearest, and the `source` of both:

        - "posterior": the fit's draws.
        - "restarts": `refits` fits from other seeds. This shows only the optimiser's part of the doubt.
        - "bootstrap": `refits` fits to resampled rows or documents.

        True takes the posterior where there is one, and otherwise the bootstrap. Refits run on `executor`,
        if there is one, and are remembered.
        """
        nearest = self._nearest([label], [1], n)
        if not uncertainty:
            return nearest
        if self._replicas is None:
            raise ValueError("These vectors have no fit to measure their uncertainty. Use `fit.vectors`.")
        source, replicas = self._replicas("auto" if uncertainty is True else uncertainty, refits, executor)
        (query,), listed = locate(self.labels, [label], "label"), self.labels.get_indexer(nearest.index)
        draws, hits = [], []
        for values in map(unit, replicas):
            cosines = values @ values[query]
            cosines[query] = -np.inf
            draws.append(cosines[listed])
            hits.append(np.isin(listed, largest(cosines, n)))
        lower, upper = central_interval(np.array(draws), prob)
        return nearest.to_frame().assign(lower=lower, upper=upper, p_top=np.mean(hits, axis=0), source=source)

    def analogy(self, a: Hashable, b: Hashable, c: Hashable, n: int = 10) -> pd.Series:
        """`a` is to `b` as `c` is to what? The labels nearest to b - a + c, other than those three."""
        return self._nearest([a, b, c], [-1, 1, 1], n)

    def correlate(self, pairs: pd.DataFrame | Iterable[tuple[Any, Any, float]]) -> Correlation:
        """Compare cosines with ratings, such as MEN's or SimLex-999's, given as (label, label, rating)."""
        table = pd.DataFrame(pairs)
        if table.shape[1] != 3:
            raise DataError(f"`pairs` needs three columns (label, label, rating), and has {table.shape[1]}.")
        a, b = (self.labels.get_indexer(table.iloc[:, side]) for side in (0, 1))
        known = (a >= 0) & (b >= 0)
        cosines = pd.Series((self._unit[a[known]] * self._unit[b[known]]).sum(axis=1))
        spearman = cosines.corr(pd.Series(table.iloc[:, 2].to_numpy(float)[known]), method="spearman")
        return Correlation(float(spearman), int(known.sum()), int((~known).sum()))

    def save_word2vec(self, path: str | os.PathLike[str]) -> None:
        """Write the text format that gensim's `KeyedVectors.load_word2vec_format` reads.

        The format cannot hold white space in a label, so it becomes "_".
        """
        names = pd.Index(["_".join(str(label).split()) or "_" for label in self.labels])
        if not names.is_unique:
            clashing = self.labels[names.duplicated(keep=False)]
            raise DataError(f"The labels {some(clashing)} would be spelt alike in this format. Rename them.")
        if len(changed := self.labels[names != self.labels.map(str)]):
            report(f"White space became '_' in the exported labels {some(changed)}.")
        with open(path, "w", encoding="utf-8", newline="\n") as file:
            print(*self.values.shape, file=file)
            for name, vector in zip(names, self.values, strict=True):
                print(name, *vector, file=file)

    @cached_property
    def _unit(self) -> np.ndarray:
        return unit(self.values)

    def _nearest(self, labels: list[Hashable], signs: list[int], n: int) -> pd.Series:
        given = locate(self.labels, labels, "label")
        cosines = self._unit @ unit(signs @ self._unit[given])
        cosines[given] = -np.inf
        best = largest(cosines, n)
        return pd.Series(cosines[best], self.labels[best], name="cosine")


def chosen_positions(labels: pd.Index, frequency: np.ndarray, chosen: Iterable[Hashable] | None) -> np.ndarray:
    """The labels to export, which default to the five most frequent."""
    if isinstance(chosen, str):
        raise TypeError(f"Expected a list of labels: write `[{chosen!r}]`.")
    return largest(frequency, 5) if chosen is None else locate(labels, dict.fromkeys(chosen), "label")


def similarity_draws(draws: Iterable[np.ndarray], labels: pd.Index, chosen: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The name of each pair of the chosen positions, and its cosine in each draw: (draws, pairs)."""
    pairs = np.array(list(combinations(chosen, 2)), int).reshape(-1, 2)
    cosines = [unit(draw[pairs]).prod(axis=1).sum(axis=-1) for draw in draws]
    return [f"{labels[a]} ~ {labels[b]}" for a, b in pairs], np.array(cosines)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale the last axis to length 1. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)
