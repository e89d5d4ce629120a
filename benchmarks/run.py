"""Run every benchmark and print its tables. `--quick` runs them small, on simulated data, to show that they work."""

import argparse
import io
import os
import runpy
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from multiprocessing import get_context
from pathlib import Path

import stand_ins

WITH_FOLDER = (
    "whole_calls",
    "speed",
    "draws",
    "movielens",
    "birds",
    "surveys",
    "occupancy",
    "hmsc",
    "groceries",
    "brown",
    "context_words",
    "similarity",
    "topics",
    "senses",
    "change",
    "annealing",
)
WITHOUT_FOLDER = ("baskets", "speech_year", "calibration", "associations", "meaning_intervals")


def command(name: str, folder: Path) -> list[str]:
    script = str(Path(__file__).with_name(f"{name}.py"))
    return [script, str(folder)] if name in WITH_FOLDER else [script]


def run_all(folder: Path) -> None:
    """One at a time, so that none disturbs another's timings."""
    for name in WITH_FOLDER + WITHOUT_FOLDER:
        subprocess.run([sys.executable, *command(name, folder)], check=True)


def run_quickly(folder: Path) -> None:
    """In two processes that share the scripts, since the timings of small runs mean nothing."""
    os.environ["PPL_MODELS_SMALL"] = "1"
    stand_ins.write(folder)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for tables in pool.map(output_of, [command(name, folder) for name in WITH_FOLDER + WITHOUT_FOLDER]):
            print(tables, end="", flush=True)


def output_of(argv: list[str]) -> str:
    from ppl_inference import chains

    chains._CHECKS = (24,)  # the figures of a quick run mean nothing, so its chains hardly start
    sys.argv = argv
    with redirect_stdout(io.StringIO()) as output:
        runpy.run_path(argv[0], run_name="__main__")
    return output.getvalue()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("folder", nargs="?", type=Path, help="see docs/benchmarks.md for what it must hold")
    source.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    if args.quick:
        with tempfile.TemporaryDirectory() as temporary:
            run_quickly(Path(temporary))
    else:
        run_all(args.folder)
