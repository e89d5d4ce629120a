"""Inference engines for ppl-models. They know arrays and NumPyro programs, and nothing of labels.

This package is internal: what users need of it is re-exported by `ppl_models`.
"""
