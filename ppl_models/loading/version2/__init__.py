"""Format version 2. It wrote values as version 3 does, and differs in its records.

Each module here has two tables, by kind of record. `OMITTED` says what the files that lack a field meant by that.
`MIGRATIONS` has a function from a record's fields to today's record, for the kinds that changed.
"""

from typing import Any

from ppl_models.loading.version2 import counts, data, topics
from ppl_models.storage.version3 import Record

_OMITTED = data.OMITTED | counts.OMITTED | topics.OMITTED
_MIGRATIONS = data.MIGRATIONS | counts.MIGRATIONS | topics.MIGRATIONS


def migrate(value: Any) -> Any:
    """Bring every record within `value` up to date, from the inside out."""
    if isinstance(value, Record):
        fields = migrate(_OMITTED.get(value.kind, {}) | value.fields)
        return _MIGRATIONS[value.kind](fields) if value.kind in _MIGRATIONS else Record(value.kind, fields)
    if isinstance(value, list | tuple):
        return type(value)(map(migrate, value))
    if isinstance(value, dict):
        return {key: migrate(item) for key, item in value.items()}
    return value
