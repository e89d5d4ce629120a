"""Zero-inflated embeddings: Liu and Blei, "Zero-Inflated Exponential Family Embeddings"."""
