"""Format version 3: every kind of record that a file can hold, with its fields.

These names belong to the format, and not to the code: `records.saved_as` ties a class to them, so classes and their
attributes can be renamed freely.

To let a record grow, add a field whose default is what the files without it meant. The version stays. Renaming or
removing a field, or changing its meaning, takes a new version and a migration.
"""

from typing import Any, NamedTuple

from ppl_models.storage import version3_counts, version3_data, version3_topics
from ppl_models.storage.version3_fields import REQUIRED, Field  # noqa: F401

VERSION = 3


class Record(NamedTuple):
    """A saved object, before it is given its class."""

    kind: str
    fields: dict[str, Any]


RECORDS: dict[str, dict[str, Field]] = version3_data.RECORDS | version3_counts.RECORDS | version3_topics.RECORDS
