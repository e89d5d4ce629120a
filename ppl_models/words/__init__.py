"""What words mean in a corpus. These modules take text, vectors and topics, and never a fit."""
