"""The program's log-likelihood and its gradient, written out by hand for the commonest built-in parts.

It needs no compilation for a new shape or likelihood, and a step takes a fraction of the time. The NumPyro program
remains the definition: tests hold the two to one value, one gradient and one path of Adam.
"""
