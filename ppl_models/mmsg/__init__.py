"""The mixed membership skip-gram and its relatives: Foulds, "Mixed Membership Word Embeddings"."""
