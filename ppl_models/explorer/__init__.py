"""The page that `fit.explore()` makes. docs/explorer.md describes it for its users.

From a fit's results to the file:

- `source`: the values and functions that a fit hands over.
- `columns`: the metadata that the page compares, and their periods.
- `topics`, `words`, `senses`: each section's records. `quotations` cites the passages, and `plain` writes JSON values.
- `content`: gathers the records, cuts them to size, and says what is left out.
- `page`: one HTML file, from those records, Plotly and the files in `static/`.
"""
