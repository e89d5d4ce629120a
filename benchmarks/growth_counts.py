"""CPU seconds of each public call of `ZIE` at a usual size, and with ten times the rows or the items.

A job grows at most tenfold from the first column to either of the others. Compilation is included.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import ppl_models as ppl
from common import QUICK, show

ROWS, ITEMS = (100, 30) if QUICK else (2000, 500)
_ROW_SIZE = 15
_FEW = 20  # rows or items, for the calls that are asked about some


def purchases(n_rows: int, n_items: int) -> ppl.Interactions:
    """Sparse counts with a long tail of items, which have features."""
    rng = np.random.default_rng(0)
    popularity = 1 / np.arange(10, 10 + n_items)
    row = np.repeat(np.arange(n_rows), _ROW_SIZE)
    item = rng.choice(n_items, len(row), p=popularity / popularity.sum())
    matrix = sparse.csr_array((np.ones(len(row)), (row, item)), (n_rows, n_items))
    covariates = {"hour": rng.normal(size=n_rows), "rain": rng.normal(size=n_rows)}
    return ppl.Interactions(matrix, covariates=covariates, item_features={"weight": rng.normal(size=n_items)})


def calls(data: ppl.Interactions, path: Path) -> dict[str, Callable[[], Any]]:
    model = ppl.ZIE(16, ppl.Poisson("log"), terms=[ppl.Effects()], structure=ppl.ItemFeatures())
    method = ppl.MAP(max_steps=40)
    fit = model.fit(data, method)
    n_items = len(data.items)
    new_items = pd.DataFrame({"weight": np.linspace(-1, 1, n_items)}, n_items + np.arange(n_items))
    return {
        "fit, 40 steps": lambda: model.fit(data, method),
        "score": lambda: fit.score(data),
        "compare": lambda: ppl.compare({"ZIE": fit}, data),
        "predict": lambda: fit.predict(data),
        "expected": lambda: fit.expected(data),
        "log_prob": lambda: fit.log_prob(data),
        "exposure": lambda: fit.exposure(data),
        "exposure_by_item": fit.exposure_by_item,
        "why_zero": lambda: fit.why_zero(data, 0),
        "recommend, every row": lambda: fit.recommend(data),
        "score_ranking": lambda: fit.score_ranking(data),
        "row_vectors": fit.row_vectors,
        "simulate, 20 rows": lambda: fit.simulate(data.covariates.head(_FEW)),
        "effects, 20 items": lambda: fit.effects(items=range(_FEW)),
        "exposure_effects, 20 others": lambda: fit.exposure_effects(items=data.items[-_FEW:]),
        "response": lambda: fit.response(0, {"hour": np.linspace(-1, 1)}),
        "associations, 20 items": lambda: fit.associations(items=range(_FEW)),
        "with_items, as many again": lambda: fit.with_items(new_items),
        "most_similar": lambda: fit.vectors.most_similar(0),
        "predictive_check": lambda: fit.predictive_check(replicates=10),
        "diagnose, no restarts": lambda: fit.diagnose(restarts=0),
        "to_arviz": lambda: fit.to_arviz(log_likelihood=True),
        "save": lambda: fit.save(path),
        "load": lambda: ppl.load(path),
    }


def cpu_seconds(call: Callable[[], Any]) -> float:
    start = time.process_time()
    call()
    return round(time.process_time() - start, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=ROWS)
    parser.add_argument("--items", type=int, default=ITEMS)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "These vectors carry no signal")  # the items are independent
    table = {}
    with tempfile.TemporaryDirectory() as folder:
        for n_rows, n_items in [(args.rows, args.items), (10 * args.rows, args.items), (args.rows, 10 * args.items)]:
            by_name = calls(purchases(n_rows, n_items), Path(folder) / "fit.npz")
            table[f"{n_rows:,} x {n_items:,}"] = {name: cpu_seconds(call) for name, call in by_name.items()}
    show("CPU seconds, by rows x items", pd.DataFrame(table))


if __name__ == "__main__":
    main()
