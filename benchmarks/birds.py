"""ZIE on NEON's breeding landbird point counts: scores, top-10 ranking, and stability under thinning."""

from functools import partial

import pandas as pd

import ppl_models as ppl
from common import arguments, four_models, show
from ranking import Puzzles
from stand_ins import BIRD_COVARIATES

COVARIATES = ppl.Covariates(BIRD_COVARIATES)

if __name__ == "__main__":
    args = arguments(__doc__, ("scores", "thinning"))
    counts, checklists = (args.folder / "birds" / name for name in ("counts.csv", "checklists.csv"))
    data = ppl.read_interactions(counts, "checklist_id", "species", "count", checklists)
    train, test = data.drop_rare(20).split(1 / 3)
    fits = {
        name: model.fit(train) for name, model in four_models(partial(ppl.ZIE, 32, ppl.Poisson()), COVARIATES).items()
    }
    if "scores" in args.parts:
        scored = fits | {"ZIE-cov, negative binomial": ppl.ZIE(32, ppl.NegativeBinomial(), COVARIATES).fit(train)}
        puzzles = Puzzles(test)
        hits = {name: puzzles.hit_rate(fit.predict(puzzles.data).to_numpy()) for name, fit in scored.items()}
        hit_rates = pd.Series(hits | puzzles.peers(train, 32), name="hit@10")
        show("Birds, defaults, dim 32", pd.concat([ppl.compare(scored, test), hit_rates], axis=1))
    if "thinning" in args.parts:
        tables = {name: fit.stability("Turdus migratorius") for name, fit in fits.items()}
        show("Thinning the American Robin", pd.concat(tables, names=["model"]))
