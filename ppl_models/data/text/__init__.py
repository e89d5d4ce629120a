"""From raw text to words: paragraphs, tokens, phrases and stop words."""
