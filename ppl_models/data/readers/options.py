"""The readers' arguments: each is used, or else refused."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ppl_inference.arguments import check_choice, check_count, check_flag, check_type
from ppl_models.core.errors import DataError
from ppl_models.core.labels import one_or_many
from ppl_models.core.paths import PathLike

_SPELT_OUT = {r"\t": "\t", "tab": "\t", r"\s+": " "}


@dataclass(frozen=True)
class Format:
    """What a user has said about how the files are written. What is None is found from each file."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    dayfirst: bool | None = None
    sheet: str | None = None
    names: Sequence[str] | None = None
    skip_lines: frozenset[int] = frozenset()
    quoted: bool = True
    unknown: frozenset[str] = frozenset()  # what an unrecorded count is written as

    def __post_init__(self) -> None:
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError):
            raise DataError(f"There is no encoding {self.encoding!r}. Common ones are 'utf-8' and 'cp1252'.") from None


def checked_format(
    sep: str | None,
    decimal: str | None,
    encoding: str | None,
    dayfirst: bool | None,
    sheet: str | None,
    names: Sequence[str] | None,
    skip_lines: Iterable[int] | None,
) -> Format:
    if sep is not None and (not isinstance(sep, str) or not sep or set(sep) & set('"\r\n')):
        raise ValueError(f"`sep` must be the text between two cells, such as ';' or '::', not {sep!r}.")
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if dayfirst is not None:
        check_flag("dayfirst", dayfirst)
    check_type("sheet", sheet, str | None, "the name of a sheet")
    check_type("names", names, list | tuple | None, "a list with a name for each column")
    if names is not None and not any(names):
        raise ValueError("`names` must name at least one column.")
    lines: list[Any] = [] if skip_lines is None else list(one_or_many(skip_lines))
    for line in lines:
        check_count("skip_lines", line)
    return Format(sep and _SPELT_OUT.get(sep, sep), decimal, encoding, dayfirst, sheet, names, frozenset(lines))


def refuse_unused(path: PathLike, layout: str, **arguments: object) -> None:
    """For the arguments that a layout has no use for. One that was not given is None."""
    if given := [f"`{name}=`" for name, value in arguments.items() if value is not None]:
        raise ValueError(f"{path} is {layout}, which has no use for {' or '.join(given)}. Leave that out.")


def is_binary(path: PathLike) -> bool:
    """Whether a table's name says that it has neither an encoding nor a separator."""
    return str(path).lower().endswith((".xlsx", ".xls", ".parquet"))
