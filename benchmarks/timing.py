"""What the benchmarks of speed share."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

import ppl_models as ppl
from common import QUICK, arguments, show

Row = tuple[str, float, str, float, str]  # the work, its seconds, the yardstick, its seconds, a remark


def fresh(function: Callable[..., Any], *args: Any) -> Any:
    """The function's result, from a new process. A quick run times nothing that matters, and saves the imports."""
    if QUICK:
        return function(*args)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def peak() -> float:
    """This process's peak memory in GB, on Linux. `getrusage` would count the peak of the process that started it."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].removesuffix("kB")) * 1024 / 1e9


def run_parts(description: str | None, title: str, parts: Sequence[Callable[[Path], Iterator[Row]]]) -> None:
    """Those that the command line names, once small fits have filled Numba's cache."""
    by_name = {part.__name__: part for part in parts}
    args = arguments(description, tuple(by_name))
    ppl.MMSG(2, 2).fit(ppl.simulate_corpus(20).corpus)
    ppl.ZIE(2).fit(ppl.simulate_interactions(100).data)
    results = [row for name in args.parts for row in by_name[name](args.folder)]
    table = pd.DataFrame(results, columns=["work", "seconds", "against", "its seconds", "remark"]).set_index("work")
    table.insert(3, "ratio", table["seconds"] / table["its seconds"])
    show(title, table)
