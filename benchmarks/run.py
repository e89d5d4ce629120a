"""Run every benchmark and print its tables. `--quick` runs them small, on simulated data, to show that they work."""

import argparse
import os
import subprocess
import sys
import tempfile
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

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("folder", nargs="?", type=Path, help="see docs/benchmarks.md for what it must hold")
    source.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if args.quick:
            os.environ["PPL_MODELS_SMALL"] = "1"
            stand_ins.write(Path(temporary))
        for name in WITH_FOLDER + WITHOUT_FOLDER:
            folder = [args.folder or temporary] if name in WITH_FOLDER else []
            subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *folder], check=True)
