"""Tables and plots that are made from fits."""
