"""The collapsed Gibbs sampler of the mixed membership topic model."""
