"""On simulated counts: which associations are found."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

import ppl_models as ppl
from common import QUICK, show
from communities import SURVEY_MODEL, community


def associations(**design: Any) -> dict[str, float]:
    """They do not depend on the fit's values, so one step is enough."""
    warnings.filterwarnings("ignore", "This fit is worse.*reached 1 steps")
    found, any_false, null_p_values = [], [], []
    for seed in range(1 if QUICK else 40):
        table = SURVEY_MODEL.fit(community(1000, seed, **design).data, ppl.MAP(max_steps=1)).associations()
        is_true = table.index.map(max) < design.get("sharing", 0)
        found.append((table["q_value"][is_true] < 0.05).mean())
        any_false.append((table["q_value"][~is_true] < 0.05).any())
        null_p_values.append(table["p_value"][~is_true])
    return {
        "true pairs found": np.mean(found),
        "data sets with a false pair": np.mean(any_false),
        "other pairs with p < 0.1": np.mean(pd.concat(null_p_values) < 0.1),
    }


if __name__ == "__main__":
    designs = {"independent": {}, "independent, four visits": {"visits": 4}, "three share a factor": {"sharing": 3}}
    show("Associations", pd.DataFrame({name: associations(**design) for name, design in designs.items()}).T)
