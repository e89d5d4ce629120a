"""What the benchmark scripts share. Each takes the folder of its data, and prints Markdown tables."""

import argparse
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ppl_models as ppl

QUICK = bool(os.environ.get("PPL_MODELS_SMALL"))  # just enough work to show that a script runs
warnings.filterwarnings(
    "ignore",
    ".*(unknown to|not seen|no word left|is NaN|as Poisson counts|other features|Too few refits)",
    ppl.DataWarning,
)


def arguments(description: str | None, parts: tuple[str, ...] = ()) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="see docs/benchmarks.md for what it must hold")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts, dest="parts")
    return parser.parse_args()


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def show(title: str, table: pd.DataFrame) -> None:
    cells = table.reset_index().map(lambda x: f"{x:.4g}" if isinstance(x, float) else str(x))
    header = ["" if name == "index" else str(name) for name in cells.columns]
    lines = [header, ["---"] * cells.shape[1], *cells.to_numpy()]
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def swiss_birds(folder: Path) -> ppl.Interactions:
    """Species seen on 20 visits. A gap in the date or the duration takes the median."""
    counts = pd.read_csv(folder / "swiss-birds" / "counts.csv", index_col="id")
    visits = pd.read_csv(folder / "swiss-birds" / "visits.csv", index_col="id")
    table = visits[["elev", "date", "forest"]].assign(log_duration=np.log(visits["dur"]))
    table = table.fillna(table.median())
    for name in ("elev", "date"):
        table[f"{name} squared"] = (table[name] - table[name].mean()) ** 2
    return ppl.Interactions(counts, covariates=table, unit=visits["site"]).drop_rare(20)


def four_models(make: Callable[..., ppl.ZIE], covariates: ppl.Covariates | None = None) -> dict[str, ppl.ZIE]:
    """The paper's models, from `make(exposure=..., zero_weight=...)`."""
    return {
        "EFE": make(exposure=ppl.Always()),
        "EFE-dz": make(exposure=ppl.Always(), zero_weight=0.1),
        "ZIE-0": make(exposure=ppl.PerItem()),
        "ZIE-cov": make(exposure=covariates or ppl.Covariates()),
    }
