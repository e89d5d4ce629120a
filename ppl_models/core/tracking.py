"""Progress for a loop that is usually quick, and slow on large data."""

from collections.abc import Collection, Iterator
from typing import TypeVar

from ppl_inference.runtime.progress import progress_bar

T = TypeVar("T")
DELAY = 2.0  # seconds before a bar appears


def tracked(items: Collection[T], description: str, unit: str, show: bool | None) -> Iterator[T]:
    """The items, with a bar once they have taken a while. `show` is the method's `progress`."""
    with progress_bar(description, unit, len(items), show, DELAY) as bar:
        for item in items:
            yield item
            bar.update()
