"""The beetles' correlations and shares of variance, beside Hmsc's. That part needs `Rscript` with Hmsc."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import ppl_models as ppl
from common import QUICK, arguments, show, timed

HABITAT = ["pH", "Moist", "Elevation", "Management"]
HMSC = """
suppressMessages(library(Hmsc))
setwd(commandArgs(TRUE)[1])
set.seed(0)
y <- as.matrix(read.csv("presence.csv", row.names = 1))
x <- data.frame(scale(read.csv("sites.csv", row.names = 1)))
site <- factor(rownames(y))
model <- Hmsc(y, XData = x, XFormula = reformulate(names(x)), distr = "probit",
              studyDesign = data.frame(site), ranLevels = list(site = HmscRandomLevel(units = site)))
model <- sampleMcmc(model, samples = 250, thin = 10, transient = 2500, nChains = 2, verbose = 0)
with_noise <- function(draw) cov2cor(crossprod(draw$Lambda[[1]]) + diag(ncol(y)))
draws <- poolMcmcChains(model$postList)
write.csv(Reduce(`+`, lapply(draws, with_noise)) / length(draws), "correlations.csv")
shares <- computeVariancePartitioning(model, group = c(1, seq_along(x)), groupnames = names(x))$vals[names(x), ]
write.csv(prop.table(t(shares), 1), "shares.csv")
"""


class Answers(NamedTuple):
    correlations: np.ndarray  # of each pair
    shares: np.ndarray


def beetles(folder: Path) -> ppl.Interactions:
    """The presence of the species that were caught at 10 sites, and missed at 10."""
    counts, sites = (pd.read_csv(folder / "beetles" / f"{name}.csv", index_col=0) for name in ("counts", "sites"))
    presence = counts > 0
    return ppl.Interactions(presence.loc[:, presence.sum().between(10, len(sites) - 10)], covariates=sites[HABITAT])


def _answers(correlations: pd.DataFrame, shares: pd.DataFrame) -> Answers:
    return Answers(correlations.to_numpy()[np.triu_indices(len(shares), 1)], shares[HABITAT].to_numpy().ravel())


def ours(data: ppl.Interactions) -> Answers:
    fit = ppl.ZIE(0, ppl.Bernoulli(), ppl.Always(), terms=[ppl.Effects()]).fit(data)
    return _answers(fit.correlations(), fit.variance_partition())


def hmsc(data: ppl.Interactions) -> Answers:
    """Its correlations take in the probit's own noise, and its shares leave out the factors', as ours do."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        data.to_frame().to_csv(folder / "presence.csv")
        data.covariates.to_csv(folder / "sites.csv")
        (folder / "fit.R").write_text(HMSC)
        subprocess.run(["Rscript", folder / "fit.R", folder], check=True, stdout=subprocess.DEVNULL)
        return _answers(*(pd.read_csv(folder / f"{name}.csv", index_col=0) for name in Answers._fields))


def agreement(first: Answers, second: Answers) -> dict[str, float]:
    return {name: pd.Series(a).corr(pd.Series(b)) for name, a, b in zip(Answers._fields, first, second, strict=True)}


def shuffled(data: ppl.Interactions) -> ppl.Interactions:
    """Each species apart, so that none goes with another."""
    values = np.random.default_rng(0).permuted(data.to_frame().to_numpy(), axis=0)
    return ppl.Interactions(values, data.rows, data.items, data.covariates)


if __name__ == "__main__":
    data = beetles(arguments(__doc__).folder)
    methods = {"ZIE": ours} | ({"Hmsc": hmsc} if shutil.which("Rscript") and not QUICK else {})
    whole = {}
    lines = {}
    for name, method in methods.items():
        whole[name], seconds = timed(method, data)
        lines[name] = {"seconds": seconds, "root mean square correlation": np.sqrt(np.mean(whole[name][0] ** 2))}
        if not QUICK:
            lines[name]["the same, shuffled"] = np.sqrt(np.mean(method(shuffled(data)).correlations ** 2))
            halves = agreement(*map(method, data.split(0.5)))
            lines[name] |= {f"{kind}, between halves": value for kind, value in halves.items()}
    show(f"{len(data.items)} beetles at {len(data)} sites", pd.DataFrame(lines).T)
    if "Hmsc" in whole:
        differences = [np.abs(a - b).mean() for a, b in zip(*whole.values(), strict=True)]
        table = pd.Series(agreement(*whole.values())).to_frame("correlation").assign(difference=differences)
        show("Between the two, with the mean absolute difference", table)
