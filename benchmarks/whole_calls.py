"""The time that a user waits for a default call, beside a peer. Each fit is the first in a new process."""

import compileall
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpyro
import pandas as pd
from implicit.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

import ppl_inference
import ppl_models as ppl
from common import QUICK, swiss_birds, timed
from context_words import load
from timing import Row, fresh, peak, run_parts
from wide import hit_rate, wide_matrix
from word2vec import Word2Vec

SHRINK = 50 if QUICK else 1
SMALL_FIT = "import ppl_models as ppl; a, b = ppl.simulate_interactions().data.split(); ppl.ZIE(8).fit(a).score(b)"
SURVEY = f"""import sys, pathlib; sys.path.insert(0, {str(Path(__file__).parent)!r})
import ppl_models as ppl, common
birds = common.swiss_birds(pathlib.Path({{folder!r}}))
fit = ppl.ZIE(8, terms=[ppl.Effects()]).fit(birds)
fit.effects(), fit.predict(covariates=birds.covariates)"""


def _text(folder: Path) -> tuple[float, str]:
    fit, seconds = timed(ppl.ZIE(128 // SHRINK, window=5).fit, load(folder, "sotu")[0])
    men = fit.vectors.correlate(pd.read_csv(folder / "wordsim" / "men.tsv", sep="\t"))
    return seconds, f"{peak():.1f} GB; MEN {men.spearman:.3f}"


def text(folder: Path) -> Iterator[Row]:
    seconds, remark = fresh(_text, folder)
    _, peer = timed(Word2Vec, load(folder, "sotu")[0], False, 128, 5, 20, sample=0)
    yield "ZIE(128, window=5) on sotu", seconds, "20 passes of gensim's CBOW", peer, remark


def _presence(n_rows: int) -> tuple[float, str]:
    data = ppl.Interactions(wide_matrix(n_rows)).binarize()
    fit, seconds = timed(ppl.ZIE(32, ppl.Bernoulli(), ppl.PerItem()).fit, data)
    return seconds, f"{peak():.1f} GB; hit@10 {hit_rate(fit.predict, n_rows // 25):.3f}"


def presence(folder: Path) -> Iterator[Row]:
    n_rows = 500 if QUICK else 100_000
    seconds, remark = fresh(_presence, n_rows)
    matrix = sparse.csr_matrix(wide_matrix(n_rows) > 0, dtype="float32")
    with threadpool_limits(1, "blas"):
        _, peer = timed(AlternatingLeastSquares(32, iterations=15).fit, matrix, show_progress=False)
    yield f"Bernoulli ZIE on {n_rows:,} wide rows", seconds, "15 rounds of implicit's ALS", peer, remark


def _counts(n_rows: int) -> tuple[float, str]:
    fit, seconds = timed(ppl.ZIE(32, ppl.Poisson()).fit, ppl.Interactions(wide_matrix(n_rows)))
    return seconds, f"{peak():.1f} GB; {fit.history['step'].iloc[-1]:,} steps"


def rows(folder: Path) -> Iterator[Row]:
    smallest, *others = (20, 50) if QUICK else (20_000, 200_000, 2_000_000)
    base, _ = fresh(_counts, smallest)
    for n_rows in others:
        seconds, remark = fresh(_counts, n_rows)
        yield f"Poisson ZIE on {n_rows:,} wide rows", seconds, f"{smallest:,} rows", base, remark


def _mmsg(folder: Path, name: str, topics: int) -> tuple[float, str]:
    train, test = load(folder, name)
    fit, seconds = timed(ppl.MMSG(topics // SHRINK).fit, train)
    return seconds, f"{peak():.1f} GB; mean reciprocal rank {fit.score(test).mrr:.3f}"


def mmsg(folder: Path, name: str = "sotu", topics: int = 500) -> Iterator[Row]:
    seconds, remark = fresh(_mmsg, folder, name, topics)
    _, peer = timed(Word2Vec, load(folder, name)[0], True)
    yield f"MMSG({topics}) on {name}", seconds, "gensim's skip-gram", peer, remark


def nips(folder: Path) -> Iterator[Row]:
    return mmsg(folder, "nips", 2000)


def _process(code: str) -> float:
    runs = (timed(subprocess.run, [sys.executable, "-c", code], check=True)[1] for _ in range(1 if QUICK else 3))
    return statistics.median(runs)


def _swap() -> list[float]:
    train, test = ppl.simulate_interactions().data.split()
    runs = [(ppl.ZIE(8), 0), (ppl.ZIE(8), 1), (ppl.ZIE(8, ppl.NegativeBinomial()), 0)]
    return [timed(lambda model, seed: model.fit(train, seed=seed).score(test), *run)[1] for run in runs]


def small(folder: Path) -> Iterator[Row]:
    for package in (ppl, ppl_inference):  # as pip does, unless the install is editable
        compileall.compile_dir(package.__path__[0], quiet=1)
    imports = _process("import numpyro, pandas")
    yield "a new process, to a small fit's score", _process(SMALL_FIT), "importing NumPyro and pandas", imports, ""
    _, another_seed, another_likelihood = fresh(_swap)
    yield "that fit with another likelihood", another_likelihood, "with another seed", another_seed, ""


def _grid(folder: Path) -> float:
    birds = swiss_birds(folder)
    fit = ppl.ZIE(8, terms=[ppl.Effects()]).fit(birds)
    grid = birds.covariates.sample(50_000 // SHRINK, replace=True, ignore_index=True, random_state=0)
    return timed(fit.predict, covariates=grid)[1] + timed(fit.richness, grid)[1]


def survey(folder: Path) -> Iterator[Row]:
    if not QUICK:
        imports, whole = _process("import numpyro, jax, pandas"), _process(SURVEY.format(folder=str(folder.resolve())))
        yield (
            "a new process, to the Swiss birds' effects and map",
            whole,
            "importing NumPyro, JAX and pandas",
            imports,
            "",
        )
    seconds = fresh(_grid, folder)
    yield "`predict` and `richness` for 50,000 cells", seconds, "a second", 1.0, ""


def _nuts(is_ours: bool, model: ppl.ZIE) -> float:
    data, method = ppl.simulate_interactions(300, 12, groups=3).data, ppl.NUTS(300 // SHRINK, 300 // SHRINK)
    if is_ours:
        return timed(model.fit, data, method)[1]

    def plain() -> None:
        program, args = model.program(data)
        kernel = numpyro.infer.NUTS(program, max_tree_depth=method.max_tree_depth)
        lengths = {"num_warmup": method.warmup, "num_samples": method.draws, "num_chains": method.chains}
        mcmc = numpyro.infer.MCMC(kernel, **lengths, chain_method="sequential", progress_bar=False)
        mcmc.run(jax.random.key(0), *args)
        jax.block_until_ready(mcmc.get_samples())

    return timed(plain)[1]


def nuts(folder: Path) -> Iterator[Row]:
    """Without an exposure model the program has nothing to enumerate, which is the hardest comparison."""
    effects: dict[str, Any] = {"likelihood": ppl.Poisson("log"), "exposure": ppl.Always(), "terms": [ppl.Effects()]}
    models = {"dim 0, Effects": ppl.ZIE(0, **effects), "dim 2, Effects": ppl.ZIE(2, **effects)}
    models |= {"dim 2": ppl.ZIE(2, exposure=ppl.Always()), "dim 2, exposure": ppl.ZIE(2)}
    for name, model in list(models.items())[: 1 if QUICK else None]:
        yield f"NUTS: {name}", fresh(_nuts, True, model), "NumPyro's on `program`", fresh(_nuts, False, model), ""


if __name__ == "__main__":
    run_parts(__doc__, "Whole calls", [text, presence, rows, mmsg, nips, small, survey, nuts])
