"""What every model and every fit has, whichever family it belongs to."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import MISSING, fields
from functools import wraps
from inspect import isfunction
from typing import Any, Self, TypeVar

from ppl_inference.arguments import check_flag, check_type
from ppl_inference.runtime.progress import showing
from ppl_models.core.errors import DataError, MissingData
from ppl_models.core.views import Viewable, brief
from ppl_models.fitting.summaries import Summary, single_words
from ppl_models.storage import files

M = TypeVar("M", bound="Model")
_may_be_saved = ContextVar("may_be_saved", default=True)


class Model(Viewable):
    """A frozen dataclass that describes a model. Its `repr` leaves out the defaults."""

    def __post_init__(self) -> None:
        """Check the settings."""

    def decided_on(self, data: Any) -> Self:
        """Internal: with the defaults that decide which values it allows, so that it can score any part of the data."""
        return self

    def disclosures(self, data: Any) -> list[str]:
        """Internal: the `Fit.disclosures` that a fit to this data would have."""
        return single_words(data)

    def _facts(self) -> dict[str, object]:
        return {name: "the default" if value is None else brief(value) for name, value in vars(self).items()}

    def __repr__(self) -> str:
        shown = []
        for field in fields(self):  # type: ignore[arg-type]
            default = field.default if field.default_factory is MISSING else field.default_factory()
            text = brief(getattr(self, field.name))
            if text != brief(default):
                shown.append(f"{field.name}={text}")
        return f"{type(self).__name__}({', '.join(shown)})"


def with_settings(model: M, **changes: Any) -> M:
    """A checked copy of a model. Unlike `dataclasses.replace`, it suits a subclass with an `__init__` of its own."""
    changed = copy(model)
    vars(changed).update(changes)
    changed.__post_init__()
    return changed


class Fit(Viewable):
    """A fitted model: a dataclass that `load` can give back. Its public methods show progress as its `method` asks."""

    trained_on: Any  # the training data, or its `Summary`

    def __init_subclass__(cls) -> None:
        for name, member in list(vars(cls).items()):
            if isfunction(member) and not name.startswith("_"):
                setattr(cls, name, _showing_progress(member))

    @property
    def progress(self) -> bool | None:
        """Internal: whether long calls show a bar."""
        return self.method.progress if hasattr(self, "method") else None

    @property
    def has_data(self) -> bool:
        """Whether it holds its training data. It does unless it was saved with `data=False`."""
        return not isinstance(self.trained_on, Summary)

    def save(self, path: str | os.PathLike[str], *, data: bool = True, keep_identifying: bool = False) -> None:
        """Write one file that `ppl.load` opens. By default it holds the training data, a corpus's text included.

        Args:
            path: the file's exact name. An earlier file there stays whole until the new one is.
            data: false leaves out the training data, for a file that is to be shared: it then holds no text, token
                sequence, row or id. The fit still predicts, scores, and gives its topics and vectors, and a call that
                needs the data says so. Labels of words, items and categories remain, and so do totals such as word
                counts. docs/storage.md lists them, and says what they can reveal.
            keep_identifying: with `data=False`, write the file even if some of those single out a row, a unit or a
                document: a level or an item that only one has, or a word that is used once. By default that is refused.

        Example:
            >>> ppl.SkipGramTopicModel().fit(ppl.simulate_corpus().corpus).save("shareable.npz", data=False)
            >>> ppl.load("shareable.npz").has_data
            False
        """
        check_type("path", path, str | os.PathLike, "the name of a file")
        check_flag("data", data)
        if data and not self.has_data:
            raise MissingData.saying("To save it as it is, pass `data=False`.")
        check_flag("keep_identifying", keep_identifying)
        if data and keep_identifying:
            raise ValueError("`keep_identifying` is for a file without the data. Pass `data=False`, or leave it out.")
        if not data and not keep_identifying:
            refuse_disclosures(self.disclosures())
        files.write(self._with_data() if data else self.without_data(), path)

    def disclosures(self) -> list[str]:
        """Internal: what a file without the data would still tell of a single row, unit or document.

        Returns:
            For each such thing, the cause and its cure.
        """
        if isinstance(self.trained_on, Summary):
            return list(self.trained_on.disclosures)
        return self.model.disclosures(self.trained_on)  # type: ignore[attr-defined]

    def without_data(self) -> Self:
        """Internal: what `save(path, data=False)` writes.

        Returns:
            A copy that holds only totals of the training data, or the fit itself if that is all it has.
        """
        raise NotImplementedError

    def _with_data(self) -> Self:
        """What `save` writes by default."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out what the fit has cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def _facts(self) -> dict[str, object]:
        names = [name for name in ("model", "method", "seed", "stop_reason", "trained_on") if hasattr(self, name)]
        return {name.replace("_", " "): getattr(self, name) for name in names}


def _showing_progress(call: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(call)
    def with_progress(self: Fit, /, *args: Any, **kwargs: Any) -> Any:
        with showing(self.progress):
            return call(self, *args, **kwargs)

    return with_progress


def refuse_disclosures(disclosures: list[str], to_keep: str = "`keep_identifying=True`") -> None:
    if disclosures:
        raise DataError(
            f"A file without the data would still give some of it away. {' '.join(disclosures)} "
            f"If none of that is private, pass {to_keep}."
        )


def require_storable(data: object) -> None:
    """Refuse data that could not be saved before the work of a fit is spent on it."""
    if _may_be_saved.get():
        files.check_storable(data)


@contextmanager
def never_saved() -> Iterator[None]:
    """Around the library's own fits, such as refits and folds, which no user gets to hold."""
    token = _may_be_saved.set(False)
    try:
        yield
    finally:
        _may_be_saved.reset(token)
