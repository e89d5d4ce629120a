"""Small fits for the explorer's tests, and a way to read a page without a browser."""

import gzip
import json
import re
from base64 import b64decode
from functools import cache

import numpy as np
import pandas as pd

import ppl_models as ppl

IMAGE = "<img/src=x/onerror=document.title=1>"
MARKUP = ["</script>", "<b>x</b>", "$x$", "__proto__", "constructor", "&amp;", "%{x}", "<!--", '"q"', IMAGE]
MARKUP_COLUMN = "<i>$c$</i>"


def content_of(page):
    packed = re.search('<script id="content"[^>]*>([^<]*)', page.html)[1]
    return json.loads(gzip.decompress(b64decode(packed)))


def _documents():
    return list(ppl.simulate_corpus(80, 100, topics=4, words_per_topic=12, shift=0.6, seed=1).corpus)


def _fit(corpus):
    return ppl.MMSGTopicModel(topics=6, window=3).fit(corpus, ppl.Gibbs(15, 6, 2))


@cache
def speeches_fit():
    """80 speeches, one a year. "bank" has two senses."""
    n = np.arange(80)
    metadata = {
        "party": np.resize(["left", "right"], 80),
        "year": 1905 + n,
        "speaker": [f"s{i}" for i in n // 4],
        "file": [f"{i}.txt" for i in n],
        "country": "Ruritania",
    }
    return _fit(ppl.Corpus(_documents(), metadata))


@cache
def markup_fit():
    """Its words, ids, groups and column name all mean something in HTML, JavaScript or Plotly."""
    renamed = {f"t{i % 4}w{i // 4}": word for i, word in enumerate(MARKUP)} | {"bank": "<u>bank</u>"}
    texts = {f"<s>{i}</s>": " ".join(renamed.get(word, word) for word in words) for i, words in enumerate(_documents())}
    metadata = pd.DataFrame({MARKUP_COLUMN: np.resize(MARKUP, 80)}, list(texts))
    return _fit(ppl.Corpus.from_texts(texts, metadata, min_count=1, tokenizer=str.split))
