"""CPU seconds of the skip-gram models' calls at a usual size, and with each size in turn ten times as large."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import ppl_models as ppl
from common import QUICK, show

SUBJECTS = 20
GIBBS, STEPS = ppl.Gibbs(2, 2, 2), ppl.MAP(max_steps=20, validation=0)
WORD = "w5"


class Size(NamedTuple):
    tokens: int
    words: int
    documents: int
    groups: int


USUAL = Size(10_000, 200, 100, 4) if QUICK else Size(100_000, 5_000, 1_000, 50)


def zipf_corpus(size: Size) -> ppl.Corpus:
    """Each document has a subject, which favours a share of the rarer words. Every word occurs."""
    rng = np.random.default_rng(0)
    chances = 1 / np.arange(1, size.words + 1)
    ranks = rng.choice(size.words, (size.documents, size.tokens // size.documents), p=chances / chances.sum())
    subjects = rng.integers(SUBJECTS, size=(size.documents, 1))
    is_on_subject = (ranks >= SUBJECTS) & (rng.random(ranks.shape) < 0.5)
    ranks = np.where(is_on_subject, ranks - ranks % SUBJECTS + subjects, ranks)
    ranks.flat[rng.choice(ranks.size, size.words, replace=False)] = np.arange(size.words)
    documents = ([f"w{rank}" for rank in document] for document in ranks)
    return ppl.Corpus(documents, {"group": np.arange(size.documents) % size.groups})


def calls(corpus: ppl.Corpus, made: dict[str, Any], folder: Path) -> dict[str, Callable[[], Any]]:
    """By name, in order. `made` holds the results of the earlier ones."""
    words = corpus.vocabulary[:1000]
    return {
        "MMSGTopicModel": lambda: ppl.MMSGTopicModel().fit(corpus, GIBBS),
        "MMSG": lambda: ppl.MMSG(dim=32).fit(corpus, STEPS, topic_fit=made["MMSGTopicModel"]),
        "SkipGram": lambda: ppl.SkipGram(dim=32).fit(corpus, STEPS),
        "SkipGramTopicModel": lambda: ppl.SkipGramTopicModel().fit(corpus),
        "Blend": lambda: ppl.Blend([made["MMSG"], made["SkipGramTopicModel"]], [0.5, 0.2], "product"),
        "MMSGTopicModel score": lambda: made["MMSGTopicModel"].score(corpus),
        "MMSG score": lambda: made["MMSG"].score(corpus),
        "SkipGram score": lambda: made["SkipGram"].score(corpus),
        "SkipGramTopicModel score": lambda: made["SkipGramTopicModel"].score(corpus),
        "Blend score": lambda: made["Blend"].score(corpus),
        "predict": lambda: made["MMSGTopicModel"].predict(words).shape,
        "topics_of": lambda: made["MMSG"].topics_of(WORD),
        "token_topics": lambda: made["MMSG"].token_topics(corpus).shape,
        "document_vectors": lambda: made["MMSG"].document_vectors(corpus),
        "coherence": lambda: made["MMSG"].coherence(),
        "most_similar": lambda: made["MMSGTopicModel"].vectors.most_similar(WORD, uncertainty=True),
        "SVD vectors": lambda: made["SkipGramTopicModel"].vectors,
        "save_word2vec": lambda: made["MMSG"].vectors.save_word2vec(folder / "vectors.txt"),
        "save": lambda: made["MMSG"].save(folder / "fit.npz"),
        "to_arviz": lambda: made["MMSGTopicModel"].to_arviz(predictive=True),
        "senses": lambda: made["MMSG"].senses(WORD),
        "uses": lambda: made["MMSG"].uses(WORD),
        "senses by group": lambda: made["MMSG"].senses(WORD, by="group"),
        "neighbours": lambda: made["MMSG"].neighbours(WORD, by="group"),
        "axis": lambda: made["MMSG"].axis(["w20"], ["w21"]),
        "changes": lambda: made["MMSG"].changes(by="group", min_count=5),
        "diagnose": lambda: made["MMSG"].diagnose(),
    }


def cpu_seconds(size: Size) -> dict[str, float]:
    made: dict[str, Any] = {}
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, call in calls(zipf_corpus(size), made, Path(folder)).items():
            start = time.process_time()
            made[name] = call()
            seconds[name] = round(time.process_time() - start, 2)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=Size._fields, default=Size._fields)
    larger = {f"10 x {name}": USUAL._replace(**{name: 10 * getattr(USUAL, name)}) for name in parser.parse_args().only}
    cpu_seconds(Size(10_000, 200, 100, 4))  # compiles and imports
    sizes = {"usual": USUAL} | larger
    show(f"CPU seconds, from {USUAL}", pd.DataFrame({name: cpu_seconds(size) for name, size in sizes.items()}))
