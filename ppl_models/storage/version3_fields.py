from typing import Any, NamedTuple

REQUIRED = object()


class Field(NamedTuple):
    default: Any = REQUIRED
    holds_code: bool = False  # it may hold the user's own objects, of which only the name is saved


def fields(plain: str, code: str = "") -> dict[str, Field]:
    return dict.fromkeys(plain.split(), Field()) | dict.fromkeys(code.split(), Field(holds_code=True))
