"""Which class is saved as which kind of record, and the way between the two."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ppl_inference.arrowhead import Gaussian
from ppl_inference.laplace import Approximation
from ppl_inference.levels import Border, LevelSpan
from ppl_inference.methods import EM, MAP, NUTS, SVI, Annealing, Gibbs, GivenDraws
from ppl_inference.posterior import Posterior
from ppl_inference.sites import SiteLayout
from ppl_models.core.errors import preview, report
from ppl_models.storage.version3 import RECORDS, REQUIRED, Record

T = TypeVar("T", bound=type)


class NewerRecord(Exception):
    """A file has a kind of record or a field that this release does not know."""


class Binding(NamedTuple):
    cls: type
    kind: str
    attributes: dict[str, str]  # for each field of the record, the attribute that holds it


BINDINGS: dict[str, Binding] = {}
_BY_CLASS: dict[type, Binding] = {}


def saved_as(kind: str, **attributes: str) -> Callable[[T], T]:
    """Save a class as this kind of record. Name the attribute of any field where it is not the field's own name."""

    def bind(cls: T) -> T:
        names = {field: attributes.get(field, field) for field in RECORDS[kind]}
        BINDINGS[kind] = _BY_CLASS[cls] = Binding(cls, kind, names)
        return cls

    return bind


# The engines know nothing of files, so their classes are bound here.
saved_as("map")(MAP)
saved_as("em")(EM)
saved_as("svi")(SVI)
saved_as("nuts")(NUTS)
saved_as("gibbs")(Gibbs)
saved_as("given draws")(GivenDraws)
saved_as("annealing")(Annealing)
saved_as("posterior")(Posterior)
saved_as("site layout")(SiteLayout)
saved_as("arrowhead normal")(Gaussian)
saved_as("level span")(LevelSpan)
saved_as("level border")(Border)
saved_as("laplace")(Approximation)


def is_built_in(value: object) -> bool:
    """Whether a file can hold the value's very class. A user's subclass is not built in."""
    return type(value) in _BY_CLASS


def to_record(value: object) -> Record | None:
    """The value's record, if it has one. An instance of a user's subclass is saved as one of its base."""
    binding = next((_BY_CLASS[cls] for cls in type(value).__mro__ if cls in _BY_CLASS), None)
    if binding is None:
        return None
    if not is_built_in(value):
        own = [name for name in vars(value) if name not in binding.attributes.values()]
        report(
            f"A file holds no code, so your {type(value).__name__} is saved as a plain {binding.cls.__name__}, "
            f"without its own methods{f' and its attributes {preview(own)}' if own else ''}."
        )
    return Record(binding.kind, {field: getattr(value, name) for field, name in binding.attributes.items()})


def instantiate(value: Any) -> Any:
    """Give every record within `value` its class."""
    if isinstance(value, Record):
        return _from_record(value)
    if isinstance(value, list | tuple):
        return type(value)(map(instantiate, value))
    if isinstance(value, dict):
        return {key: instantiate(item) for key, item in value.items()}
    return value


def _from_record(record: Record) -> Any:
    if record.kind not in BINDINGS:
        raise NewerRecord(f"a record of the kind {record.kind!r}")
    binding = BINDINGS[record.kind]
    known = RECORDS[record.kind]
    if unknown := [name for name in record.fields if name not in known]:
        raise NewerRecord(f"the field {preview(unknown)} of a {record.kind!r}")

    instance: Any = object.__new__(binding.cls)  # its checks ran when it was made, and would refuse a `Missing`
    for name, field in known.items():
        if name in record.fields:
            value = instantiate(record.fields[name])
        elif field.default is REQUIRED:
            raise ValueError(f"its {record.kind!r} lacks the field {name!r}")
        else:
            value = instantiate(field.default)
        object.__setattr__(instance, binding.attributes[name], value)
    return instance
