"""One regression for each item, coupled by their `priors`. `by_item` finds their mode, a few rows at a time in
`blocks`. `sampled` draws from their posterior, whose likelihood is that of `density` or of the quicker `kernel`.

- `margins` are the model without the rest of the row. `quadrature` and the `copula` turn them into whole rows.
- `given_context` holds a fit's context vectors fixed, and takes the pooled context as more covariates.
- `occupancy` shares an exposure indicator among the rows of a unit.
"""
