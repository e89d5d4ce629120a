"""The conditional model, with its vectors, trained in minibatches.

- `reading` turns the data into arrays, with the `layouts`.
- `bound_model` gives the model's `settings` their `sites` on that data, and builds the `batched` program.
- `run` takes it from its `start` to a posterior, by the `kernel` where that can stand in for the program.
- `evaluate` and `single_cells` give its probabilities for new rows.
"""
