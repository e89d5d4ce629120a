"""Occupancy and a spatial smooth on the Swiss birds, beside unmarked. That part needs `Rscript` with unmarked."""

import io
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import ppl_models as ppl
from common import QUICK, arguments, show, timed
from surveys import log_likelihood
from timing import fresh

HABITAT, VISIT = "poly(elev, 2) + forest", "poly(date, 2) + log(dur)"
UNMARKED = """
suppressMessages(library(unmarked))
visits <- read.csv(commandArgs(TRUE)[1], check.names = FALSE)
by_site <- function(x) tapply(x, visits[c("site", "visit")], identity)
sites <- data.frame(lapply(visits[c("elev", "forest")], function(x) c(scale(tapply(x, visits$site, mean)))))
effort <- list(date = by_site(c(scale(visits$date))), log_dur = by_site(c(scale(log(visits$dur)))))
start <- Sys.time()
occupancy <- sapply(visits[grep("^species", names(visits))], function(y) {
  frame <- unmarkedFrameOccu(by_site(y), sites, effort)
  fit <- suppressWarnings(occu(~ date + I(date^2) + log_dur ~ elev + I(elev^2) + forest, frame))
  mean(suppressWarnings(predict(fit, "state"))$Predicted)
})
cat(difftime(Sys.time(), start, units = "secs"), occupancy, sep = "\\n")
"""


def swiss_visits(folder: Path) -> ppl.Interactions:
    """Species seen on 20 visits."""
    counts, visits = (pd.read_csv(folder / "swiss-birds" / f"{x}.csv", index_col="id") for x in ("counts", "visits"))
    visits = visits.rename(columns={"coordx": "east", "coordy": "north"})
    return ppl.Interactions(counts, covariates=visits, unit="site").drop_rare(20)


def _ours(folder: Path) -> tuple[np.ndarray, float]:
    data = swiss_visits(folder).binarize()
    model = ppl.ZIE(0, ppl.Bernoulli(), ppl.Occupancy(f"~ {HABITAT}"), terms=[ppl.Effects(f"~ {VISIT}")])
    return timed(lambda: model.fit(data).occupancy()["occupancy"].to_numpy())


def beside_unmarked(folder: Path) -> pd.DataFrame:
    """Each time leaves out the imports, and ours includes compiling."""
    ours, seconds = fresh(_ours, folder)
    data = swiss_visits(folder).binarize()
    species = data.to_frame().set_axis([f"species {j}" for j in range(len(data.items))], axis=1)
    with tempfile.TemporaryDirectory() as temporary:
        data.covariates.join(species).to_csv(path := Path(temporary) / "visits.csv")
        (script := Path(temporary) / "occu.R").write_text(UNMARKED)
        output = subprocess.run(["Rscript", script, path], check=True, stdout=subprocess.PIPE, text=True).stdout
    its_seconds, *theirs = np.loadtxt(io.StringIO(output))
    figures = {"median difference": np.median(np.abs(ours - theirs)), "seconds": seconds, "unmarked's": its_seconds}
    return pd.DataFrame([figures | {"ratio": seconds / its_seconds}])


def held_out(data: ppl.Interactions, seed: int) -> pd.DataFrame:
    """The log-loss of presence at a quarter of the sites."""
    detection = ppl.Effects(f"~ {VISIT} + {HABITAT}")
    exposures = {"by cell": ppl.Covariates(f"~ {HABITAT}", row_size=False), "by site": ppl.Occupancy(f"~ {HABITAT}")}
    exposures["by site, with a smooth"] = ppl.Occupancy(f"~ {HABITAT} + s(east, north)")
    kinds = {"presence": (data.binarize(), ppl.Bernoulli()), "counts": (data, ppl.NegativeBinomial("log"))}
    rows = {}
    for kind, (values, likelihood) in list(kinds.items())[: 1 if QUICK else None]:
        train, test = values.split(0.25, seed)
        is_seen, is_last = test.matrix.toarray() > 0, ~test.covariates["site"].duplicated(keep="last").to_numpy()
        for name, exposure in list(exposures.items())[-1 if QUICK else 0 :]:
            fit = ppl.ZIE(0, likelihood, exposure, terms=[detection]).fit(train)  # type: ignore[arg-type]
            rows[kind, name] = {
                "unsurveyed": -log_likelihood(fit.predict(covariates=test.covariates).to_numpy(), is_seen).mean(),
                "last visit": -log_likelihood(fit.predict(test).to_numpy(), is_seen)[is_last].mean(),
            }
    return pd.DataFrame(rows).T.rename_axis(["values", "exposure"])


if __name__ == "__main__":
    args = arguments(__doc__, ("unmarked", "held-out"))
    if "unmarked" in args.parts and shutil.which("Rscript") and not QUICK:
        show("Mean occupancy, beside unmarked", beside_unmarked(args.folder))
    elif "unmarked" in args.parts:
        print("\nunmarked is left out of a quick run, and where `Rscript` is not found.")
    if "held-out" in args.parts:
        birds = swiss_visits(args.folder)
        splits = pd.concat({seed: held_out(birds, seed) for seed in range(1 if QUICK else 5)}, names=["split"])
        show("Log-loss at held-out sites", splits)
        show("The mean over the splits", splits.groupby(["values", "exposure"], sort=False).mean())
