"""Saved fits. docs/storage.md describes the format.

Nothing is pickled, and nothing that a file names is imported. From the file inwards:

- `container`: a NumPy archive, with a JSON header and the arrays that it points to.
- `values`, `tables`: how values are written into that header. Arrow carries labels and tables.
- `version3`: each kind of record, with its named fields. Only `loading` knows the older versions.
- `records`: which class is saved as which kind of record.
- `files`: `write` and `read`, which join the above.
"""
