"""Run every benchmark and print its tables. `--quick` runs them small, on simulated data, to show that they work."""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import stand_ins

WITH_FOLDER = (
    "whole_calls",
    "speed",
    "movielens",
    "birds",
    "surveys",
    "groceries",
    "brown",
    "context_words",
    "topics",
    "senses",
    "change",
    "annealing",
)
WITHOUT_FOLDER = ("baskets", "speech_year", "intervals", "meaning_intervals")


def command(name: str, folder: Path) -> list[str | Path]:
    script = Path(__file__).with_name(f"{name}.py")
    return [sys.executable, script, folder] if name in WITH_FOLDER else [sys.executable, script]


def run_all(folder: Path) -> None:
    """One at a time, so that none disturbs another's timings."""
    for name in WITH_FOLDER + WITHOUT_FOLDER:
        subprocess.run(command(name, folder), check=True)


def run_quickly(folder: Path) -> None:
    """Two at a time, since the timings of small runs mean nothing."""

    def output(name: str) -> str:
        small = os.environ | {"PPL_MODELS_SMALL": "1"}
        return subprocess.check_output(command(name, folder), env=small, text=True)

    stand_ins.write(folder)
    with ThreadPoolExecutor(2) as pool:
        for tables in pool.map(output, WITH_FOLDER + WITHOUT_FOLDER):
            print(tables, end="", flush=True)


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
