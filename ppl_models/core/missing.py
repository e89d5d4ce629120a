"""What stands in a loaded fit for the user's own code, which a file does not hold."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Missing:
    """A part, prior, optimiser or guide that the user made, and has not handed back to `load`."""

    name: str


class MissingPart(ValueError):
    """A loaded fit was asked for something that needs a part that was not handed back."""


def require_whole(method: object) -> None:
    names = [name for name, value in vars(method).items() if isinstance(value, Missing)]
    if names:
        raise MissingPart(f"The method's {' and '.join(names)} was not saved. Pass `method=` to `load`.")
