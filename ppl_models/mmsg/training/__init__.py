"""From a corpus to topics, and from topics to vectors."""
