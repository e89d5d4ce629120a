"""Parts of the work beside their peers. Whole fits are timed in new processes, so that JAX's compilation counts."""

import gzip
import math
import statistics
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import tomotopy

import bare_loop
import ppl_models as ppl
from common import QUICK, timed
from context_words import load
from ppl_inference.gibbs.chain import Chain, Target
from ppl_models.data.corpus import windows
from timing import Row, fresh, peak, run_parts

SHRINK = 50 if QUICK else 1
SCALE = 0.25  # of the fixed priors on MovieLens


def sweeps(folder: Path) -> Iterator[Row]:
    """The default schedule from a random start, taking turns with tomotopy. Medians over each phase."""
    corpus, method, rng = load(folder, "sotu")[0], ppl.Gibbs(3, 4, annealing=ppl.Annealing(2)), np.random.default_rng(0)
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
    run_parts(__doc__, "Parts of the work", [sweeps, ratings, reading, tagged, twenty])
