"""`load`, with every migration. No older shape of a fit gets past it.

- `opening`: `load` itself, which hands the user's own code back to a fit.
- `version2`: from the records of that version to today's.
- `version1`: reads the first format, as records of version 2.
"""
