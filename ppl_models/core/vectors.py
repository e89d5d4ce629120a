"""Labelled vectors: neighbours, analogies and export."""

import gzip
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_count, check_flag, check_probability, check_type
from ppl_inference.runtime.executors import check_executor
from ppl_inference.runtime.progress import showing, tracked
from ppl_models.core.errors import DataError, check_dense, preview, report
from ppl_models.core.labels import largest, locate
from ppl_models.core.paths import as_path
from ppl_models.core.scores import interval_from_halves, interval_of_chosen

# From the source asked for, a number of refits and an executor, to the source used and its sets of vectors.

_MOST_PAIRED = 10_000  # labels, each pair of which has a name
_GZIP_LEVEL = 4  # the default takes several times as long, for a file that is hardly smaller


class VectorReplicates(NamedTuple):
    """The vectors of each draw or refit, and where they are from."""

    source: str
    values: Iterable[np.ndarray]
    are_of_halves: bool = False


Replicates = Callable[[str, int | None, Executor | None], VectorReplicates]  # from a source, and a number of refits


class Correlation(NamedTuple):
    """Spearman's rank correlation, over the pairs whose labels both have vectors."""

    spearman: float
    n_pairs: int
    n_unknown: int


class Vectors:
    """One vector for each label, which `vectors[label]` gives. Similarity is the cosine.

    Attributes:
        labels: the items or words.
        values: a read-only array with a row for each.
        frequency: internal. How often each label occurs, where that is known.
    """

    def __init__(
        self,
        labels: pd.Index,
        values: np.ndarray,
        replicates: Replicates | None = None,
        frequency: np.ndarray | None = None,
        caveat: Callable[[], str | None] | None = None,
        progress: bool | None = None,
    ) -> None:
        self._progress = progress
        self.frequency = frequency
        self._caveat = caveat  # gives the reason not to read the neighbours, if there is one
        self.labels = labels
        self.values = np.asarray(values).view()
        self.values.flags.writeable = False
        self._replicates = replicates

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.labels)

    def __contains__(self, label: Hashable) -> bool:
        if not pd.api.types.is_hashable(label):
            raise TypeError(f"Expected one label, not {label!r:.60}. For several, use `labels.isin`.")
        return label in self.labels

    def __getitem__(self, label: Hashable) -> np.ndarray:
        return self.values[locate(self.labels, [label], "label")[0]]

    def __repr__(self) -> str:
        return f"Vectors({len(self):,} labels, dim {self.values.shape[1]})"

    def to_frame(self) -> pd.DataFrame:
        """Copy the vectors into a table.

        Returns:
            A row for each label, and a column for each dimension.
        """
        return pd.DataFrame(self.values, self.labels, copy=True)

    def similarity(self, a: Hashable, b: Hashable) -> float:
        """How alike two labels are.

        Args:
            a, b: the labels.

        Returns:
            The cosine of their vectors, from -1 to 1.
        """
        first, second = self._directions[locate(self.labels, [a, b], "label")]
        return float(first @ second)

    def most_similar(
        self,
        label: Hashable,
        n: int = 10,
        *,
        uncertainty: bool | str = False,
        prob: float = 0.9,
        refits: int | None = None,
        executor: Executor | None = None,
    ) -> pd.Series | pd.DataFrame:
        """The nearest other labels. It warns where the vectors carry no signal.

        Args:
            label: the item or word whose neighbours are wanted.
            n: how many.
            uncertainty: where to measure it from. "posterior" is the fit's draws. "bootstrap" is fits to resampled
                rows, which for the skip-gram family are its refits to halves of the text. "restarts" is fits from
                other seeds, which show only the optimiser's part of the doubt. True takes the bootstrap, but for a
                `ZIE` that has a posterior.
            prob: the probability of the interval. With the bootstrap, it is for the cosine that a new sample of the
                same size would give, which for a top neighbour is usually lower than this fit's.
            refits: how many fits "bootstrap" and "restarts" make. The default is 20, or 8 halves. They are remembered.
            executor: runs those fits.

        Returns:
            The cosines, nearest first. With `uncertainty`, a table that adds their interval (`lower`, `upper`), the
            probability `p_top` of being among the `n` nearest, and the `source` of both.

        Example:
            >>> vectors = ppl.simulate_interactions(items=8, groups=4).vectors
            >>> list(vectors.most_similar("item0", n=1).index)
            ['item4']
        """
        if not isinstance(uncertainty, str | None):
            check_flag("uncertainty", uncertainty)
        check_probability("prob", prob)
        if refits is not None:
            check_count("refits", refits, least=2 if uncertainty else 0)
        check_executor(executor)
        nearest = self._nearest([label], [1], n)
        with showing(self._progress):
            if self._caveat is not None and (caveat := self._caveat()):
                report(caveat)
        if not uncertainty:
            return nearest
        if self._replicates is None:
            raise ValueError("These vectors have no fit to measure their uncertainty. Use `fit.vectors`.")
        source, replicates, are_of_halves = self._replicates(
            uncertainty if isinstance(uncertainty, str) else "auto", refits, executor
        )
        (query,) = locate(self.labels, [label], "label")
        listed = self.labels.get_indexer(nearest.index)
        draws = []
        is_top = []
        for directions in map(unit_length, replicates):
            cosines = directions @ directions[query]
            cosines[query] = -np.inf
            draws.append(cosines[listed])
            is_top.append(np.isin(listed, largest(cosines, n)))
        interval = interval_from_halves if are_of_halves else partial(interval_of_chosen, n=len(draws))
        lower, upper = interval(nearest.to_numpy(), np.array(draws), prob)
        return nearest.to_frame().assign(lower=lower, upper=upper, p_top=np.mean(is_top, axis=0), source=source)

    def analogy(self, a: Hashable, b: Hashable, c: Hashable, n: int = 10) -> pd.Series:
        """`a` is to `b` as `c` is to what?

        Args:
            a, b, c: labels.
            n: how many answers to give.

        Returns:
            The cosines of the labels nearest to b - a + c, other than those three.
        """
        return self._nearest([a, b, c], [-1, 1, 1], n)

    def correlate(self, pairs: pd.DataFrame | Iterable[tuple[Any, Any, float]]) -> Correlation:
        """Compare cosines with ratings of similarity, such as MEN's or SimLex-999's.

        Args:
            pairs: a table or a list of (label, label, rating), or a dict or Series of ratings by pair.

        Returns:
            Spearman's correlation, the number of pairs that it is over, and the number with an unknown label.
        """
        table = _rated_pairs(pairs)
        a, b = (self.labels.get_indexer(table.iloc[:, side]) for side in (0, 1))
        known = (a >= 0) & (b >= 0)
        if known.sum() < 2:
            examples = preview(self.labels, 3)
            report(f"The correlation is NaN: {known.sum()} of the `pairs` have two known labels, such as {examples}.")
        cosines = pd.Series((self._directions[a[known]] * self._directions[b[known]]).sum(axis=1))
        ratings = pd.Series(table.iloc[:, 2].to_numpy(float)[known])
        spearman = cosines.corr(ratings, method="spearman")
        return Correlation(float(spearman), int(known.sum()), int((~known).sum()))

    def save_word2vec(self, path: str | os.PathLike[str]) -> None:
        """Write the text format that gensim's `KeyedVectors.load_word2vec_format` reads.

        The format cannot hold white space in a label, so it becomes "_".

        Args:
            path: the file to write. A name that ends in ".gz" is compressed.
        """
        check_type("path", path, str | bytes | os.PathLike, "a file's name")
        path = as_path(os.fsdecode(path))
        if path.is_dir():
            raise IsADirectoryError(f"`path` must name a file, and {path} is a folder.")
        if not path.parent.is_dir():
            raise FileNotFoundError(f"Cannot save to {path}: create the folder {path.parent} first.")
        names = pd.Index(["_".join(str(label).split()) or "_" for label in self.labels])
        if not names.is_unique:
            clashing = self.labels[names.duplicated(keep=False)]
            raise DataError(f"The labels {preview(clashing)} would be spelt alike in this format. Rename them.")
        changed = self.labels[names != self.labels.map(str)]
        if len(changed):
            report(f"White space became '_' in the exported labels {preview(changed)}.")
        opener: Any = partial(gzip.open, compresslevel=_GZIP_LEVEL) if path.suffix.lower() == ".gz" else open
        with opener(path, "wt", encoding="utf-8", newline="\n") as file, showing(self._progress):
            print(*self.values.shape, file=file)
            for name, vector in zip(tracked(names, "Writing", "vectors"), self.values, strict=True):
                print(name, " ".join(map(str, vector)), file=file)

    @cached_property
    def _directions(self) -> np.ndarray:
        return unit_length(self.values)

    def _nearest(self, labels: list[Hashable], signs: list[int], n: int) -> pd.Series:
        check_count("n", n)
        given = locate(self.labels, labels, "label")
        cosines = self._directions @ unit_length(signs @ self._directions[given])
        cosines[given] = -np.inf
        best = largest(cosines, n)
        return pd.Series(cosines[best], self.labels[best], name="cosine")


def _rated_pairs(pairs: Any) -> pd.DataFrame:
    """Three columns: two of labels, and one of ratings. Labels may be in the index, or in the keys."""
    wanted = "a table or a list of (label, label, rating)"
    if isinstance(pairs, str | bytes | os.PathLike):
        raise TypeError(f"`pairs` must be {wanted}, not {pairs!r:.60}. Read a file with `pd.read_csv`.")
    if isinstance(pairs, Mapping) and all(isinstance(key, tuple) for key in pairs):
        pairs = [(*key, rating) for key, rating in pairs.items()]
    try:
        table = pd.DataFrame(pairs.to_pandas() if hasattr(pairs, "to_pandas") else pairs)
    except (TypeError, ValueError):
        raise TypeError(f"`pairs` must be {wanted}, not {pairs!r:.60}.") from None
    if table.shape[1] + table.index.nlevels == 3 and not isinstance(table.index, pd.RangeIndex):
        table = table.reset_index(allow_duplicates=True)
    if table.shape[1] != 3:
        raise DataError(f"`pairs` needs three columns (label, label, rating), and has {table.shape[1]}.")
    ratings = table.iloc[:, 2]
    not_numbers = ratings[pd.to_numeric(ratings, errors="coerce").isna() & ratings.notna()]
    if len(not_numbers):
        raise DataError(f"`pairs` needs its ratings in the third column, which holds {preview(list(not_numbers), 3)}.")
    return table


def chosen_positions(labels: pd.Index, frequency: np.ndarray, chosen: Iterable[Hashable] | None) -> np.ndarray:
    """The labels to export, which default to the five most frequent."""
    if isinstance(chosen, str) or not isinstance(chosen, Iterable | None):
        raise TypeError(f"Expected a list of labels: write `[{chosen!r}]`.")
    return largest(frequency, 5) if chosen is None else pd.unique(locate(labels, chosen, "label"))


def similarity_draws(draws: Iterable[np.ndarray], labels: pd.Index, chosen: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The name of each pair of the chosen positions, and its cosine in each draw: (draws, pairs)."""
    check_dense((len(chosen), len(chosen)), "Ask for fewer labels.", cell_bytes=50, most=_MOST_PAIRED**2)
    first, second = np.triu_indices(len(chosen), 1)
    directions = (unit_length(draw[chosen]) for draw in draws)
    cosines = [(of_draw @ of_draw.T)[first, second] for of_draw in directions]
    names = list(labels[chosen])
    return [f"{names[a]} ~ {names[b]}" for a, b in zip(first, second, strict=True)], np.array(cosines)


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """Scale the last axis to length 1. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)
