"""The fits of the four models, and a blend of them."""
