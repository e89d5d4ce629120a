"""`changes` on planted changes, on random labels, between two seeds, and against people's judgement."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gensim.parsing.preprocessing import STOPWORDS
from scipy.stats import mannwhitneyu

import meaning_data
import ppl_models as ppl
from common import QUICK, arguments, show, timed
from ppmi import Baseline

MODEL = ppl.MMSG(10, 8) if QUICK else ppl.MMSG()


def speeches() -> ppl.Corpus:
    if QUICK:
        return ppl.Corpus(ppl.simulate_corpus(200).corpus, {"year": np.arange(1800, 2000)})
    return ppl.datasets.state_of_the_union()


def random_halves(n: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(n) % 2 == 1


def planted(corpus: ppl.Corpus, in_second: np.ndarray, seed: int) -> dict[str, float]:
    corpus, changed, untouched = meaning_data.plant_changes(corpus, in_second, seed, n_pairs=3 if QUICK else 30)

    def auc(scores: pd.Series) -> float:
        return mannwhitneyu(scores[changed], scores[untouched]).statistic / (len(changed) * len(untouched))

    fit = MODEL.fit(corpus)
    table, seconds = timed(fit.changes, by="group")
    return {
        "AUC": auc(table["change"]),
        "AUC, topic model": auc(fit.topic_fit.changes(by="group", words=changed + untouched)["change"]),
        "AUC, PPMI": auc(Baseline(corpus).changes(changed + untouched)),
        "planted with q < 0.05": (table["q_value"][changed] < 0.05).mean(),
        "others with q < 0.05": (table["q_value"].drop(changed) < 0.05).mean(),
        "planted with p < 0.05": (table["p_value"][changed] < 0.05).mean(),
        "others with p < 0.05": (table["p_value"].drop(changed) < 0.05).mean(),
        "words": len(table),
        "seconds": seconds,
    }


def plantings(corpus: ppl.Corpus) -> pd.DataFrame:
    rows = {}
    for seed in range(1 if QUICK else 4):
        rows["across 1900", seed] = planted(corpus, corpus.metadata["year"].to_numpy() >= 1900, seed)
        rows["random halves", seed] = planted(corpus, random_halves(len(corpus), seed), seed)
    return pd.DataFrame(rows).T.groupby(level=0).mean().rename_axis("groups")


def random_labels(fit: Any, unit: str | None = None) -> dict[str, float]:
    """With a `unit`, all its documents get one label."""
    units = pd.factorize(fit.corpus.metadata[unit])[0] if unit else np.arange(len(fit.corpus))
    runs = [fit.changes(random_halves(units.max() + 1, s)[units], unit=unit) for s in range(2 if QUICK else 20)]
    table = pd.concat(runs)
    return {
        "runs": len(runs),
        "with any q < 0.05": sum(run["q_value"].min() < 0.05 for run in runs),
        "words with p < 0.05": (table["p_value"] < 0.05).mean(),
        "mean change": table["change"].mean(),
        "the same, rarest third": table["change"][table["tokens"] <= table["tokens"].quantile(1 / 3)].mean(),
        "intervals that hold 0": ((table["lower"] <= 0) & (table["upper"] >= 0)).mean(),
    }


def between_seeds(fits: list[Any]) -> pd.DataFrame:
    year = fits[0].corpus.metadata["year"]
    rows = {}
    for name, grouping in {"across 1900": {"by": year >= 1900}, "by 30 years": {"by": "year", "period": 30}}.items():
        first, second = (fit.changes(**grouping).index[:20] for fit in fits)
        rows[name] = {"shared": len(first.intersection(second)), "the first ten": " ".join(first[:10])}
    return pd.DataFrame(rows).T.rename_axis("groups")


def semeval(folder: Path) -> pd.DataFrame:
    truth = pd.read_csv(folder / "change" / "truth.tsv", sep="\t", index_col="word")["graded"]
    paths = [folder / "change" / f"period{i}.txt.gz" for i in (1, 2)]
    periods = [[line.split() for line in gzip.decompress(path.read_bytes()).decode().splitlines()] for path in paths]
    groups = np.repeat([0, 1], [len(period) for period in periods])
    corpus = ppl.Corpus(periods[0] + periods[1], {"group": groups}, min_count=3, stop_words=STOPWORDS)
    fit = MODEL.fit(corpus)
    scores = {
        "MMSG": fit.changes(by="group", words=truth.index)["change"],
        "MMSGTopicModel": fit.topic_fit.changes(by="group", words=truth.index)["change"],
        "PPMI": Baseline(corpus).changes(list(truth.index)),
    }
    return pd.DataFrame(scores).corrwith(truth, method="spearman").to_frame("Spearman")


if __name__ == "__main__":
    args = arguments(__doc__, ("planted", "nothing", "semeval"))
    if "planted" in args.parts:
        show("Planted changes in State of the Union", plantings(speeches()))
    if "nothing" in args.parts:
        fits = [MODEL.fit(speeches(), seed=seed) for seed in (0, 1)]
        debates = MODEL.fit(meaning_data.irish_debates(args.folder))
        nothing = {"State of the Union": random_labels(fits[0]), "Irish speakers": random_labels(debates, "speaker")}
        show("Random labels", pd.DataFrame(nothing).T)
        show("The 20 most changed words, between two seeds", between_seeds(fits))
    if "semeval" in args.parts:
        show("SemEval-2020", semeval(args.folder))
