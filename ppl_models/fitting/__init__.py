"""What surrounds a fit of either family: its base classes, refits, checkpoints and hosts."""
