"""One regression for each item, coupled by their `priors`. `by_item` fits them, a few rows at a time in `blocks`.

- `margins` are the model without the rest of the row. `quadrature` and the `copula` turn them into whole rows.
- `given_context` holds a fit's context vectors fixed, and takes the pooled context as more covariates.
- `occupancy` shares an exposure indicator among the rows of a unit.
"""
