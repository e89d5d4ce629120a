"""The items' log-likelihoods and their gradients, written out by hand for the commonest built-in parts.

The sampler takes them thousands of times. Here they are several times as quick as in JAX, need no compiling, and skip
the items whose trajectories have ended. `density.py` remains the definition, and tests hold the two together.
"""
