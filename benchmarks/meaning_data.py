"""Corpora whose senses or changes are known, for the benchmarks of meaning."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
from gensim.parsing.preprocessing import STOPWORDS

import ppl_models as ppl

MERGED_PAIRS = [
    *[("navy", "taxes"), ("schools", "treaties"), ("gold", "health"), ("farmers", "weapons"), ("courts", "energy")],
    *[("indians", "budget"), ("banks", "soldiers"), ("mexico", "education"), ("oil", "election"), ("mail", "nuclear")],
    *[("railroad", "children"), ("tariff", "crime"), ("canal", "jobs"), ("vessels", "housing"), ("debt", "cuba")],
    ("lands", "soviet"),
]
AMBIGUOUS = [
    "bank",
    "benefit",
    "rate",
    "state",
    "house",
    "party",
    "charge",
    "cut",
    "class",
    "capital",
    "credit",
    "order",
]


def labelled_uses(path: Path) -> tuple[ppl.Corpus, pd.DataFrame]:
    """Each passage as a document, with its target spelt as its `word`; and each passage's word and sense."""
    table = pd.read_csv(path, sep="\t", quoting=csv.QUOTE_NONE, na_filter=False)
    table = table.sample(frac=1, random_state=0).reset_index(drop=True)  # the file is sorted by sense
    documents = []
    for word, position, text in table[["word", "position", "tokens"]].itertuples(index=False):
        tokens = text.split(" ")
        tokens[position] = word
        documents.append([token for token in tokens if any(map(str.isalnum, token))])
    return ppl.Corpus(documents, min_count=3, stop_words=STOPWORDS), table[["word", "sense"]]


def merged_words(corpus: ppl.Corpus, pairs: list[tuple[str, str]]) -> tuple[ppl.Corpus, dict[str, list[str]]]:
    """The corpus with each pair spelt as one word, and for each such word, what its tokens were."""
    spelling = {word: "+".join(pair) for pair in pairs for word in pair}
    truth: dict[str, list[str]] = {}
    for words in corpus:
        for word in words:
            if word in spelling:
                truth.setdefault(spelling[word], []).append(word)
    return ppl.Corpus([[spelling.get(word, word) for word in words] for words in corpus]), truth


def irish_debates(folder: Path) -> ppl.Corpus:
    return ppl.read_corpus(folder / "irish-budgets.csv.gz", id="id", stop_words=STOPWORDS)


def plant_changes(
    corpus: ppl.Corpus, in_second: np.ndarray, seed: int, n_pairs: int = 30, n_untouched: int = 200
) -> tuple[ppl.Corpus, list[str], list[str]]:
    """Change the meaning of some words, and no word's frequency: the corpus, those words, and untouched ones.

    Words with 60 to 400 uses in each group are paired by frequency. In the second group, each pair trades half of the
    rarer word's uses. The metadata has the `group`.
    """
    rng = np.random.default_rng(seed)
    documents = list(corpus)
    lengths = [len(words) for words in documents]
    tokens = np.concatenate(documents).astype(object)
    is_second = np.repeat(in_second, lengths)
    counts = pd.crosstab(tokens, is_second)
    eligible = counts.index[counts.ge(60).all(axis=1) & counts.le(400).all(axis=1)]
    chosen = rng.permutation(eligible)
    planted = counts.loc[chosen[: 2 * n_pairs]].sum(axis=1).sort_values().index

    for first, second in zip(planted[::2], planted[1::2], strict=True):
        places = [rng.permutation(np.flatnonzero(is_second & (tokens == word))) for word in (first, second)]
        n_traded = min(map(len, places)) // 2
        tokens[places[0][:n_traded]] = second
        tokens[places[1][:n_traded]] = first
    changed = ppl.Corpus(np.split(tokens, np.cumsum(lengths)[:-1]), {"group": in_second})
    return changed, list(planted), list(chosen[2 * n_pairs :][:n_untouched])
