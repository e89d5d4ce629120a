"""The parts of a zero-inflated embedding, each of which a user can replace."""
