"""How often a 90% interval for an exposure effect holds the simulated truth."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd

import ppl_models as ppl
from common import QUICK, show


def measure(model: ppl.ZIE, method: ppl.SVI | ppl.NUTS, rows: int, seed: int) -> dict[str, float]:
    simulated = ppl.simulate_interactions(rows, 12, groups=3, seed=seed)
    truth = (simulated.exposure_effects * simulated.data.covariates.std(ddof=0)).stack()
    effects = model.fit(simulated.data, method).exposure_effects().loc[truth.index.tolist()]
    lower, upper = effects["lower"].to_numpy(), effects["upper"].to_numpy()
    return {
        "coverage": np.mean((lower <= truth.to_numpy()) & (truth.to_numpy() <= upper)),
        "width": np.mean(upper - lower),
    }


if __name__ == "__main__":
    true_prior = ppl.ZIE(3, priors={"exposure_weights": dist.Normal(0, 1)})
    cases = [
        ("SVI", "chosen", 500, ppl.ZIE(3), ppl.SVI(), 10),
        ("SVI", "N(0, 1)", 500, true_prior, ppl.SVI(), 10),
        ("SVI", "chosen", 3000, ppl.ZIE(3), ppl.SVI(), 10),
        ("NUTS", "N(0, 1)", 500, true_prior, ppl.NUTS(150, 200, 1, max_tree_depth=6), 4),
    ]
    results = {}
    for name, prior, rows, model, method, n in [(*cases[0][:-1], 2)] if QUICK else cases:
        table = pd.DataFrame([measure(model, method, rows, seed) for seed in range(n)])  # type: ignore[arg-type]
        results[name, prior, rows] = {**table.mean(), "coverage se": table["coverage"].sem(), "simulations": n}
    show("Coverage", pd.DataFrame(results).T.rename_axis(["method", "prior on the effects", "rows"]))
