"""What a loaded fit can lack: the user's own code, which no file holds, and data that was left out of the file."""

from dataclasses import dataclass
from typing import Self

from ppl_models.core.errors import DataError


@dataclass(frozen=True)
class Missing:
    """A part, prior, optimiser or guide that the user made, and has not handed back to `load`."""

    name: str


class MissingPart(ValueError):
    """A loaded fit was asked for something that needs a part that was not handed back."""


class MissingData(DataError):
    """A fit that was saved with `data=False` was asked for something that needs its training data."""

    @classmethod
    def saying(cls, alternative: str = "") -> Self:
        """The cause and the fix. `alternative` is a sentence on what the call can do without the data."""
        message = (
            "This needs the training data, and the fit was saved with `data=False`. "
            "Load a file that was saved with its data, or fit the model again."
        )
        return cls(f"{message} {alternative}".strip())


def require_whole(method: object) -> None:
    names = [name for name, value in vars(method).items() if isinstance(value, Missing)]
    if names:
        raise MissingPart(f"The method's {' and '.join(names)} was not saved. Pass `method=` to `load`.")
