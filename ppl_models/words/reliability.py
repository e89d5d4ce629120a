"""How to read the `stability` of a topic or a sense, which runs from 0 to 1."""

STABLE = 0.75  # from here, other documents usually give it too
UNSTABLE = 0.5  # below this, they seldom do
