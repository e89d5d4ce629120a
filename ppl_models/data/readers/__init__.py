"""Count tables and corpora from files."""
