"""ZIE with covariates on real surveys, beside a regression for each species."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ppl_models as ppl
import regressions
from common import QUICK, arguments, show, swiss_birds, timed
from stand_ins import BIRD_COVARIATES

SPLITS = 1 if QUICK else 3


def log_likelihood(probability: Any, present: np.ndarray) -> np.ndarray:
    """Of presence and absence: each row's mean."""
    return np.log(np.where(present, probability, 1 - probability).clip(1e-6)).mean(axis=1)


def swiss_split(data: ppl.Interactions, seed: int) -> pd.DataFrame:
    train, test = data.split(0.25, seed)
    seen, new = train.matrix.toarray(), test.matrix.toarray()

    def figures(given_others: float, presence: Any = None) -> dict[str, float]:
        if presence is None:
            return {"given the others": given_others}
        return {
            "given the others": given_others,
            "unsurveyed: log-loss": -log_likelihood(presence, new > 0).mean(),
            "richness / observed": np.sum(presence) / np.sum(new > 0),
        }

    def regression(j: int, components: int) -> Any:
        others = (np.log1p(np.delete(counts, j, axis=1)) for counts in (seen, new))
        scores = regressions.principal_components(next(others), next(others), components)
        x, new_x = regressions.standardised(
            np.hstack([train.covariates, scores[0]]), np.hstack([test.covariates, scores[1]])
        )
        return regressions.negative_binomial(x, seen[:, j], new_x)

    plain, with_others = ([regression(j, n) for j in range(new.shape[1])] for n in (0, 8))
    rows = {
        "regression": figures(
            np.mean([x.logpmf(y) for x, y in zip(plain, new.T, strict=True)]), np.transpose([x.sf(0) for x in plain])
        ),
        "regression with 8 components": figures(
            np.mean([x.logpmf(y) for x, y in zip(with_others, new.T, strict=True)])
        ),
    }
    models = {
        "ZIE(8, terms=[Effects()])": ppl.ZIE(8, terms=[ppl.Effects()]),
        "ZIE(0, terms=[Effects()])": ppl.ZIE(0, terms=[ppl.Effects()]),
        "ZIE()": ppl.ZIE(),
    }
    for name, model in list(models.items())[: 1 if QUICK else None]:
        fit, seconds = timed(model.fit, train)
        presence, predicting = timed(fit.predict, covariates=test.covariates)
        rows[name] = figures(fit.score(test).all, presence.to_numpy())
        rows[name] |= {"seconds: fit": seconds, "unsurveyed": predicting, "intervals": timed(fit.exposure_effects)[1]}
    return pd.DataFrame(rows).T


def from_covariates(fit: Any, test: ppl.Interactions) -> dict[str, float]:
    """Presence in rows that nobody surveyed, beside a logistic regression for each species."""
    train, is_new = fit.data, test.matrix.toarray() > 0
    x, new_x = regressions.standardised(train.covariates.to_numpy(float), test.covariates.to_numpy(float))
    peer = np.transpose([regressions.logistic(x, y, new_x) for y in (train.matrix.toarray() > 0).T])
    richness = fit.richness(test.covariates)
    return {
        "unsurveyed: log-loss": -log_likelihood(fit.predict(covariates=test.covariates).to_numpy(), is_new).mean(),
        "the regression's": -log_likelihood(peer, is_new).mean(),
        "training richness / observed": fit.richness(train.covariates)["richness"].sum() / train.matrix.nnz,
        "90% interval covers": np.mean((richness["lower"] <= is_new.sum(1)) & (is_new.sum(1) <= richness["upper"])),
        "given the others": fit.score(test).all,
    }


def norberg_split(table: pd.DataFrame) -> dict[str, float]:
    """For species seen five times."""
    covariates = table.filter(regex=r"^x\d")
    covariates = covariates.join((covariates - covariates.mean()).pow(2).add_suffix(" squared"))
    is_training = table["part"] == "train"
    species = table.filter(regex=r"^sp\d")
    data = ppl.Interactions(species.loc[:, species[is_training].sum() >= 5], covariates=covariates)
    train, test = data.select(table.index[is_training]), data.select(table.index[~is_training])
    seen, new = train.matrix.toarray() > 0, test.matrix.toarray() > 0
    x, new_x = regressions.standardised(train.covariates.to_numpy(), test.covariates.to_numpy())

    def given_others(j: int) -> np.ndarray:
        with_others = np.hstack([x, np.delete(seen, j, axis=1)]), np.hstack([new_x, np.delete(new, j, axis=1)])
        return regressions.logistic(with_others[0], seen[:, j], with_others[1])

    peer = log_likelihood(np.transpose([given_others(j) for j in range(seen.shape[1])]), new).mean()
    fit = ppl.ZIE(8, ppl.Bernoulli(), ppl.Always(), terms=[ppl.Effects()]).fit(train)
    return from_covariates(fit, test) | {"a regression's": peer}


def neon_birds(folder: Path) -> tuple[ppl.Interactions, ppl.Interactions]:
    counts, checklists = (folder / "birds" / name for name in ("counts.csv", "checklists.csv"))
    data = ppl.read_interactions(counts, "checklist_id", "species", "count", checklists)
    data.covariates = data.covariates[BIRD_COVARIATES]
    return data.drop_rare(20).split(1 / 3)


def neon_split(train: ppl.Interactions, test: ppl.Interactions) -> dict[str, float]:
    fit, seconds = timed(ppl.ZIE(8, terms=[ppl.Effects()]).fit, train)
    return from_covariates(fit, test) | {"seconds: fit": seconds}


if __name__ == "__main__":
    args = arguments(__doc__, ("swiss", "norberg", "neon"))
    if "swiss" in args.parts:
        birds = swiss_birds(args.folder)
        splits = pd.concat({seed: swiss_split(birds, seed) for seed in range(SPLITS)}, names=["split", "model"])
        show("Swiss birds, with a quarter of the sites held out", splits)
        show("The mean over the splits", splits.groupby("model", sort=False).mean())
    if "norberg" in args.parts:
        results = {
            (name, split): norberg_split(sites)
            for name in ("trees", "butterfly", "vegetation")[: 1 if QUICK else None]
            for split, sites in pd.read_csv(args.folder / "norberg" / f"{name}.csv.gz").groupby("split")
        }
        show("Norberg et al.", pd.DataFrame(results).T.rename_axis(["data", "split"]))
    if "neon" in args.parts:
        show("NEON's birds", pd.DataFrame([neon_split(*neon_birds(args.folder))]))
