"""Where a chain begins."""

import numpy as np

from ppl_inference.windows import Windows, group_by


def topics_by_word(text: Windows, n_topics: int, rng: np.random.Generator) -> np.ndarray:
    """Line the tokens up word by word, with the words in a random order, and cut the line into equal topics.

    Such topics differ from the first sweep on. Those of random tokens are all alike, and take many sweeps to part.
    """
    n_tokens = len(text.tokens)
    places = rng.permutation(text.n_words).astype(np.int32)
    line, _ = group_by(places[text.tokens], text.n_words)
    topics = np.empty(n_tokens, np.uint32)
    topics[line] = rng.permutation(n_topics)[np.arange(n_tokens) * n_topics // n_tokens]
    return topics
