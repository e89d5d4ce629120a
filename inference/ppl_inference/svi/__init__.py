"""Minibatch optimisation: the compiled step, the loop over epochs, and the schedule that steers it."""
