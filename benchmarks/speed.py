"""Each hot path beside its peer. Whole fits are timed in new processes, so that JAX's compilation counts."""

import gzip
import math
import multiprocessing
import resource
import statistics
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import tomotopy
from scipy import sparse

import bare_loop
import ppl_models as ppl
from common import QUICK, arguments, show, timed
from context_words import load
from ppl_inference.gibbs.chain import Chain, Target
from ppl_models.data.corpus import windows
from word2vec import Word2Vec

Row = tuple[str, float, str, float, str]  # the work, its seconds, the yardstick, its seconds, a remark
SHRINK = 50 if QUICK else 1
SCALE = 0.25  # of the fixed priors on MovieLens


def fresh(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def peak() -> float:
    """This process's peak memory in GB, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def _mmsg(folder: Path, name: str, topics: int) -> tuple[float, str]:
    train, test = load(folder, name)
    fit, seconds = timed(ppl.MMSG(topics // SHRINK).fit, train)
    return seconds, f"{peak():.1f} GB; mean reciprocal rank {fit.score(test).mrr:.3f}"


def mmsg(folder: Path, name: str = "sotu", topics: int = 500) -> Iterator[Row]:
    ppl.MMSGTopicModel(2).fit(ppl.simulate_corpus().corpus)  # fills Numba's cache
    (seconds, remark), (_, peer) = fresh(_mmsg, folder, name, topics), timed(Word2Vec, load(folder, name)[0], True)
    yield f"MMSG on {name}, {topics} topics", seconds, "gensim's skip-gram", peer, remark


def nips(folder: Path) -> Iterator[Row]:
    return mmsg(folder, "nips", 2000)


def sweeps(folder: Path) -> Iterator[Row]:
    """The default schedule from a random start, taking turns with tomotopy. Medians over each phase."""
    corpus, method, rng = load(folder, "sotu")[0], ppl.Gibbs(), np.random.default_rng(0)
    for topics in (500 // SHRINK, 2000 // SHRINK):
        target = Target(windows(corpus, 5), np.full(topics, 0.1), np.full(len(corpus.vocabulary), 0.1))
        exact, alias = (Chain(target, rng.integers(topics, size=corpus.n_tokens)) for _ in range(2))
        lda, times = tomotopy.LDAModel(k=topics, seed=0), []
        lda.optim_interval = 0
        for words in corpus:
            lda.add_doc(words)
        for temperature in [*method.annealing.temperatures(method.warmup), *[1] * 6]:
            building = 0.0
            if temperature > 1:  # the tables are frozen for the draws
                experts, building = timed(alias.experts)
            times.append(
                {
                    "phase": "annealed" if temperature > 1 else "at temperature 1",
                    "exact": timed(exact.sweep, temperature, rng)[1],
                    "alias": timed(alias.sweep, temperature, rng, experts)[1] + building,
                    "peer": timed(lda.train, 1, workers=1)[1],
                }
            )
        for sampler in ("exact", "alias"):
            for phase, row in pd.DataFrame(times).groupby("phase").median().iterrows():
                yield f"{sampler} sweep, {topics} topics, {phase}", row[sampler], "tomotopy's LDA", row["peer"], ""


def _ratings(folder: Path, seed: int, fixed: bool) -> tuple[float, float, float, int]:
    train, test = ppl.datasets.movielens(folder / "ml-100k").split(0.1, seed)

    def model(scale: float) -> ppl.ZIE:
        sites = ("embedding", "context", "exposure_weights") if fixed else ()
        return ppl.ZIE(16, ppl.Binomial(3), priors=dict.fromkeys(sites, dist.Normal(0, scale)))

    (fit, seconds), events = timed(model(SCALE).fit, train), []
    score = fit.score(test).all
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    return seconds, score, timed(model(0.2).fit, train, seed=1)[1], sum("backend_compile" in e for e in events)


def _bare(folder: Path, seed: int, score: float) -> float:
    """The loop stops the moment that it reaches the score on the test rows, or else at its best."""
    split, best = ppl.datasets.movielens(folder / "ml-100k").split(0.1, seed), (-math.inf, 0.0)
    for seconds, reached in islice(bare_loop.scores(*split, 16, SCALE), 150 // SHRINK):
        best = max(best, (reached, seconds))
        if reached >= score:
            break
    return best[1]


def ratings(folder: Path) -> Iterator[Row]:
    """Means over splits."""
    seeds = range(1 if QUICK else 3)
    fixed, chosen = (np.array([fresh(_ratings, folder, seed, flag) for seed in seeds]) for flag in (True, False))
    bare = statistics.mean(fresh(_bare, folder, seed, fixed[seed, 1]) for seed in seeds)
    for name, (seconds, score, _, _) in (("fixed", fixed.mean(axis=0)), ("chosen", chosen.mean(axis=0))):
        yield f"ZIE on MovieLens, {name} scales", seconds, "a bare JAX loop", bare, f"score {score:.3f}"
    first, _, second, compilations = fixed.mean(axis=0)
    yield "a second fit, with another seed and scale", second, "the first", first, f"{compilations:g} compilations"


def _text(folder: Path, dim: int, window: int, passes: int) -> float:
    corpus = load(folder, "sotu")[0]
    size = min(16_384, corpus.n_tokens // 8)  # the default at this vocabulary
    method = ppl.MAP(batch_size=size, max_steps=passes * math.ceil(corpus.n_tokens / size), validation=0, patience=99)
    return timed(ppl.ZIE(dim, window=window).fit, corpus, method)[1]


def text(folder: Path) -> Iterator[Row]:
    corpus, passes = load(folder, "sotu")[0], 20
    for dim, window in [(32, 2), (128, 5)][: 1 if QUICK else 2]:
        seconds = fresh(_text, folder, dim, window, passes)
        _, peer = timed(Word2Vec, corpus, False, dim, window, passes, sample=0)
        remark = f"{passes * corpus.n_tokens / seconds:,.0f} tokens a second"
        yield f"ZIE on sotu, {passes} passes, dim {dim}, window {window}", seconds, "gensim's CBOW", peer, remark


def _baskets(n_rows: int) -> tuple[float, str]:
    """A row draws 8 of 8,000 items from one of 100 overlapping Zipf distributions."""
    rng, weights = np.random.default_rng(0), 1 / np.arange(10, 8010)
    ranks, shifts = rng.choice(8000, (n_rows, 8), p=weights / weights.sum()), 80 * rng.integers(100, size=(n_rows, 1))
    cells = np.ones(8 * n_rows), (np.arange(8 * n_rows) // 8, ((ranks + shifts) % 8000).ravel())
    fit, seconds = timed(ppl.ZIE().fit, ppl.Interactions(sparse.csr_array(cells, (n_rows, 8000))))
    return seconds, f"{peak():.1f} GB; {fit.history['step'].iloc[-1]:,} steps"


def rows(folder: Path) -> Iterator[Row]:
    small, large = (20, 50) if QUICK else (20_000, 200_000)
    (base, _), (seconds, remark) = fresh(_baskets, small), fresh(_baskets, large)
    yield f"ZIE on {large:,} rows by 8,000 items", seconds, f"{small:,} rows", base, remark


def _read(path: Path) -> tuple[float, float, int]:
    before, (corpus, seconds) = peak(), timed(ppl.read_corpus, path)
    return seconds, (peak() - before) * 1e9 / corpus.n_tokens, corpus.n_tokens


def reading(folder: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as temporary:
        once, many = Path(temporary, "once.txt"), Path(temporary, "many.txt")
        once.write_bytes(gzip.decompress((folder / "nips.txt.gz").read_bytes()))
        with many.open("wb") as file:
            file.writelines(once.read_bytes() for _ in range(10))
        (base, _, _), (seconds, size, n_tokens) = fresh(_read, once), fresh(_read, many)
    remark = f"{n_tokens:,} tokens, {size:.0f} bytes each at the peak"
    yield "reading NIPS ten times over", seconds, "once", base, remark


def _tagged(folder: Path, copies: int) -> tuple[float, float, int]:
    brown = ppl.read_corpus(folder / "brown.conllu.gz", min_count=10)
    documents, tags = list(brown) * copies, [str(tag) for tag in range(11)]
    corpus = ppl.Corpus(documents, tags=((tags[len(word) % 11] for word in words) for words in documents))
    return timed(ppl.ZIE().fit, corpus, ppl.MAP(max_steps=20))[1], peak(), corpus.n_tokens


def tagged(folder: Path) -> Iterator[Row]:
    """What a token costs in memory, from the corpus to the first steps. The 11 tags are made up."""
    (base, low, few), (seconds, high, many) = (fresh(_tagged, folder, copies) for copies in (2, 12))
    remark = f"{(high - low) * 1e9 / (many - few):.0f} bytes for each further token"
    yield f"starting ZIE on {many:,} tagged tokens", seconds, f"{few:,} tokens", base, remark


def _twenty() -> tuple[float, float, str]:
    data, corpus, times, peaks = ppl.simulate_interactions().data, ppl.simulate_corpus(500).corpus, [], []
    for seed in range(3 if QUICK else 20):
        times.append(timed(ppl.ZIE(8).fit, data, seed=seed)[1] + timed(ppl.MMSG(20, 8).fit, corpus, seed=seed)[1])
        peaks.append(peak() * 1000)
    return times[-1], times[1], f"peak memory from {peaks[1]:.0f} to {peaks[-1]:.0f} MB"


def twenty(folder: Path) -> Iterator[Row]:
    last, second, remark = fresh(_twenty)
    yield "the twentieth small ZIE and MMSG in a process", last, "the second", second, remark


if __name__ == "__main__":
    parts: dict[str, Any] = {f.__name__: f for f in (mmsg, nips, sweeps, ratings, text, rows, reading, tagged, twenty)}
    args = arguments(__doc__, tuple(parts))
    results = [row for part in args.parts for row in parts[part](args.folder)]
    table = pd.DataFrame(results, columns=["work", "seconds", "against", "its seconds", "remark"]).set_index("work")
    table.insert(3, "ratio", table["seconds"] / table["its seconds"])
    show("Speed", table)
