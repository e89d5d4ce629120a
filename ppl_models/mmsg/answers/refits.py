"""The refits that say how sure any answer about a text is. Each fits a random half of the units, from its own start.

Chains that share a start agree by construction, so only other documents can show what the data leaves open. The refits
come in complementary pairs. They are made when first needed, and the same seed gives the same ones.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, Self, TypeVar

import numpy as np

from ppl_inference.arguments import check_count
from ppl_inference.runtime.executors import as_finished, check_executor, usable_cores
from ppl_inference.runtime.progress import progress_bar, showing
from ppl_inference.windows import Windows
from ppl_models.core.errors import quietly
from ppl_models.data.corpus import Corpus, independent_documents, windows
from ppl_models.mmsg.training.splits import halves, part_of

T = TypeVar("T")
N_REFITS = 8
FEWEST_REFITS = 4


@dataclass(frozen=True, eq=False)
class Halves:
    """The text and the seed of each refit, by its number. Numbers 2k and 2k + 1 are a pair."""

    text: Windows
    units: np.ndarray | None
    seed: int
    _of_pairs: dict[int, np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, corpus: Corpus, window: int, seed: int) -> Self:
        return cls(windows(corpus, window), None if corpus.unit is None else independent_documents(corpus), seed)

    def is_used(self, number: int) -> np.ndarray:
        pair, side = divmod(number, 2)
        if pair not in self._of_pairs:
            self._of_pairs[pair] = halves(self.text, self.units, np.random.default_rng([self.seed, 1, pair]))
        return self._of_pairs[pair] == side

    def text_of(self, number: int) -> Windows:
        return part_of(self.text, self.is_used(number))

    def seed_of(self, number: int) -> int:
        return int(np.random.default_rng([self.seed, 2, number]).integers(2**31))

    def can_be_fitted(self, n_refits: int) -> bool:
        """Whether each has a document of two words."""
        return all(np.diff(self.text_of(number).offsets).max(initial=0) > 1 for number in range(n_refits))


class Remembered(Generic[T]):
    """Results by number, each of which is made once.

    Args:
        job_for: gives a number's job, which can be sent to another process.
        on_threads: whether jobs run side by side where no executor is given.
    """

    def __init__(self, job_for: Callable[[int], Callable[[], T]], on_threads: bool, made: Iterable[T] = ()) -> None:
        self._job_for = job_for
        self._on_threads = on_threads
        self._made = dict(enumerate(made))

    @property
    def made(self) -> tuple[T, ...]:
        """Up to the first that is lacking."""
        first_lacking = min(set(range(len(self._made) + 1)) - set(self._made))
        return tuple(self._made[number] for number in range(first_lacking))

    def first(self, n: int, executor: Executor | None = None) -> list[T]:
        """Ctrl-C loses only the jobs that are running."""
        check_executor(executor)
        jobs = {number: partial(_silently, self._job_for(number)) for number in range(n) if number not in self._made}
        has_own_pool = executor is None and self._on_threads
        if jobs:
            with (
                ThreadPoolExecutor(usable_cores()) if has_own_pool else nullcontext(executor) as pool,
                progress_bar("Refits", "fits", len(jobs), at_once=True) as bar,
                closing(as_finished(jobs, pool)) as results,
            ):
                for number, result in results:
                    self._made[number] = result
                    bar.update()
        return [self._made[number] for number in range(n)]


def _silently(job: Callable[[], T]) -> T:
    with quietly(), showing(False):  # its reports would repeat those of the first fit
        return job()


def check_refits(refits: int) -> None:
    check_count("refits", refits, least=0)
    if refits % 2 or 0 < refits < FEWEST_REFITS:
        raise ValueError(f"`refits` come in pairs: pass 0, or an even number from {FEWEST_REFITS}, not {refits}.")
