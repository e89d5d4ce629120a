"""Whether topics come back, beside LDA; what keywords and effects measure; and the coverage of prevalence."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomotopy
from scipy import optimize, sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

import ppl_models as ppl
from common import QUICK, arguments, show, timed
from meaning_data import irish_debates
from ppl_models.data.corpus import restrict, windows, with_unit
from ppl_models.mmsg.answers.prevalence import prevalence_table
from ppl_models.mmsg.answers.refits import N_REFITS
from ppl_models.mmsg.answers.topics import coherence, rank_words
from ppl_models.mmsg.fits.mixed_fit import MixedFit
from ppl_models.words.groups import Grouping
from ppl_models.words.reliability import STABLE, UNSTABLE

TOP_WORDS = 10
FOUND_AGAIN = 5  # top words in common
LARGE = 1.3  # times the margin of the difference between two halves, with the topics fixed
SPLITS = range(3, 4 if QUICK else 7)
LDA_SWEEPS = 5 if QUICK else 300
TOPICS = {"news": 5} if QUICK else {"news": 20, "bills": 50, "Irish debates": 50, "State of the Union": 50}
NEWS_KEYWORDS = {
    "sport": "game team season coach win",
    "business": "company shares profit sales market",
    "science": "software internet computer space technology",
    "world": "minister iraq government president killed",
}
BILL_KEYWORDS = {
    "3": "health medicare medical drug care",
    "6": "education school students teachers college",
    "7": "environmental water pollution waste wildlife",
    "8": "energy oil gas electric fuel",
    "12": "crime criminal enforcement victims offenders",
    "16": "defense military armed forces veterans",
}
GROUPS_DRAWN = 20 if QUICK else 200
COMPARISONS = {
    "two groups": pd.Index(list("ab")),
    "ten groups": pd.Index(list("abcdefghij")),
    "ten periods": pd.RangeIndex(10),
}


def read(folder: Path, name: str) -> ppl.Corpus:
    if name == "Irish debates":
        return irish_debates(folder)
    if name == "State of the Union":
        return ppl.datasets.state_of_the_union()
    (path,) = (folder / "labelled").glob(f"{name}.csv*")
    table = pd.read_csv(path).fillna({"text": ""})
    return ppl.Corpus.from_texts(table["text"], table.drop(columns="text"), 2 if len(table) < 1000 else 5, "english")


class LDA:
    """tomotopy's, on both cores. With keywords, a word's prior is 10 in its own topic and 0.001 in the others."""

    def __init__(self, corpus: ppl.Corpus, n_topics: int, seed: int = 0, keywords: Any = ()) -> None:
        self.model, self.counts = tomotopy.LDAModel(k=n_topics, seed=seed), corpus.counts
        for words in corpus:
            self.model.add_doc(words)
        for topic, words in enumerate(keywords):
            for word in words:
                self.model.set_word_prior(word, np.where(np.arange(n_topics) == topic, 10, 0.001))
        self.model.train(LDA_SWEEPS, workers=2)

    def words(self) -> list[Any]:
        counts, topics = (
            self.counts[list(self.model.used_vocabs)],
            map(self.model.get_topic_word_dist, range(self.model.k)),
        )
        return [rank_words(topic, counts, TOP_WORDS, "distinctiveness").index for topic in topics]

    def document_topics(self, corpus: ppl.Corpus) -> np.ndarray:
        return np.array(self.model.infer([self.model.make_doc(words or ["?"]) for words in corpus])[0])


def found_again(first: Any, second: Any) -> np.ndarray:
    """For each list of top words, whether its partner in a one-to-one matching shares enough of them."""
    shared = np.array([[len(set(a) & set(b)) for b in second] for a in first])
    return shared[optimize.linear_sum_assignment(shared, maximize=True)] >= FOUND_AGAIN


def replication(corpus: ppl.Corpus, n_topics: int) -> dict[str, dict[str, float]]:
    """Fits to one half, against the other half. The times are for the whole corpus."""
    first, second = corpus.split(test=0.5)
    runs, model = [(first, 0), (second, 0)], ppl.MMSGTopicModel(n_topics)
    tables = [model.fit(half, seed=seed).topic_table(TOP_WORDS) for half, seed in runs]
    words = {"ours": [x["words"] for x in tables], "LDA": [LDA(half, n_topics, seed).words() for half, seed in runs]}
    rows, other = {}, windows(restrict(second, first.vocabulary), 5)
    for name, (own, by_half) in words.items():
        is_top = np.transpose([first.vocabulary.isin(top) for top in own]).astype(float)
        rows[name] = {
            "the other half": found_again(own, by_half).mean(),
            "coherence there": coherence(other, is_top, TOP_WORDS).mean(),
            "distinct": is_top.any(axis=1).sum() / is_top.sum(),
        }
    (fit, rows["ours"]["seconds"]), (_, rows["LDA"]["seconds"]) = timed(model.fit, corpus), timed(LDA, corpus, n_topics)
    rows["ours"]["the refits' seconds"] = timed(fit.refits.first, N_REFITS, None)[1]
    is_found, stability = found_again(words["ours"][0], words["ours"][1]), tables[0]["stability"].to_numpy()
    rows["ours"] |= {
        "stable in a half": np.sum(stability >= STABLE),
        "of those, in the other": np.sum(is_found[stability >= STABLE]),
        "unstable in a half": np.sum(stability < UNSTABLE),
        "of these, in the other": np.sum(is_found[stability < UNSTABLE]),
        "stable in the whole": np.sum(fit.topic_table()["stability"] >= STABLE),
    }
    return rows


def study(folder: Path, name: str) -> tuple[ppl.Corpus, str]:
    """A corpus, and a formula of its metadata."""
    corpus = read(folder, name)
    if name == "bills":
        areas = {3: "health", 6: "education", 16: "defence"}
        corpus.metadata["area"] = corpus.metadata["code"].map(areas).fillna("any other")
        return corpus, "~ chamber + area"
    return (corpus, "~ section") if name == "news" else (with_unit(corpus, "speaker"), "~ side + year")


def matched_effects(corpus: ppl.Corpus, formula: str, n_topics: int, seed: int) -> pd.DataFrame:
    """For the topics that two disjoint halves both find, a line for each term."""
    fits = [ppl.MMSGTopicModel(n_topics).fit(half, seed=seed) for half in corpus.split(0.5, seed)]
    words = [fit.topic_table(TOP_WORDS)["words"] for fit in fits]
    shared = np.array([[len(set(a) & set(b)) for b in words[1]] for a in words[0]])
    pairs = np.array(optimize.linear_sum_assignment(shared, maximize=True))
    pairs = pairs[:, shared[tuple(pairs)] >= FOUND_AGAIN]

    def reach(refits: int) -> np.ndarray:
        tables = [fit.topic_effects(formula, refits=refits).loc[own] for fit, own in zip(fits, pairs, strict=True)]
        return np.array([[table["effect"], table["upper"] - table["effect"]] for table in tables]).swapaxes(0, 1)

    (effects, margins), (_, if_fixed) = reach(N_REFITS), reach(0)
    gap = np.abs(effects[0] - effects[1])
    agrees = np.where(np.isnan(margins).any(axis=0), np.nan, gap <= np.hypot(*margins))
    is_large = np.abs(effects.mean(axis=0)) > LARGE * np.hypot(*if_fixed)
    columns = {"agree": agrees, "large ones": np.where(is_large, agrees, np.nan)}
    columns |= {"with refits=0": gap <= np.hypot(*if_fixed), "no interval": np.isnan(margins).mean(axis=0)}
    return pd.DataFrame(columns | {"width": margins[0] / if_fixed[0]})


def agreement(corpus: ppl.Corpus, formula: str, n_topics: int) -> pd.Series:
    table = pd.concat(matched_effects(corpus, formula, n_topics, seed) for seed in SPLITS)
    return pd.Series({"effects": len(table), **table.mean(), "width": table["width"].median()})


def shuffled_stability(corpus: ppl.Corpus) -> Iterator[dict[str, float]]:
    for n_documents in (20,) if QUICK else (20, 100, 1000):
        if n_documents <= len(corpus):
            part = shuffled(corpus.select(corpus.ids[:n_documents]))
            highest = {k: ppl.MMSGTopicModel(k).fit(part).topic_table()["stability"].max() for k in (3, 10, 50)}
            yield {"documents": n_documents, **{f"{k} topics": x for k, x in highest.items()}}


def measurement(corpus: ppl.Corpus, label: str, concepts: dict[str, str], n_topics: int) -> dict[str, float]:
    """On three tenths of the documents, held out."""
    train, test = corpus.split(test=0.3)
    keywords = {name: train.vocabulary.intersection(words.split()) for name, words in concepts.items()}
    keywords = {name: words if len(words) else train.vocabulary[:2] for name, words in keywords.items()}
    counts, truth = test.to_interactions().to_frame(), test.metadata[label].astype(str)
    shares = {
        "counting keywords": np.transpose([counts.filter(words).sum(axis=1) for words in keywords.values()]),
        "seeded LDA": LDA(train, n_topics, keywords=keywords.values()).document_topics(test),
        "keywords=": ppl.MMSGTopicModel(n_topics, keywords=keywords)
        .fit(train)
        .document_topics(test)
        .fillna(0)
        .to_numpy(),
    }
    figures = {
        name: np.mean([average_precision_score(truth == concept, x[:, k]) for k, concept in enumerate(concepts)])
        for name, x in shares.items()
    }
    free: dict[str, Any] = {"LDA": LDA(train, n_topics), "ours": ppl.MMSGTopicModel(n_topics).fit(train)}
    for name, fit in free.items():
        seen, new = (np.sqrt(np.nan_to_num(np.asarray(fit.document_topics(x)))) for x in (train, test))
        classifier = LogisticRegression(C=10, max_iter=1000).fit(seen, train.metadata[label].astype(str))
        figures[f"accuracy without keywords: {name}"] = classifier.score(new, truth)
    return figures


def treatment_effects(corpus: ppl.Corpus) -> pd.DataFrame:
    """By seed, the largest effect of the treatment. And how often a shuffled treatment has p < 0.1."""
    rows, rng = [], np.random.default_rng(0)
    for seed in range(1 if QUICK else 8):
        fit = ppl.MMSGTopicModel(3).fit(corpus, seed=seed)
        largest, treatment = fit.topic_effects("~ treatment").nlargest(1, "effect"), fit.corpus.metadata["treatment"]
        p_values = []
        for _ in range(2 if QUICK else 50):
            fit.corpus.metadata["shuffled"] = rng.permutation(treatment)
            p_values.extend(fit.topic_effects("~ shuffled")["p_value"].dropna())
        words = " ".join(fit.top_words(largest.index[0][0], 4, "distinctiveness").index)
        rows.append({**largest.iloc[0], "words": words, "shuffled": np.mean(np.less(p_values, 0.1))})
    return pd.DataFrame(rows).rename_axis("seed")


def shuffled(corpus: ppl.Corpus) -> ppl.Corpus:
    """The same words and lengths, with no topics left to find."""
    documents = list(corpus)
    words = np.random.default_rng(0).permutation(np.concatenate(documents))
    return ppl.Corpus(np.split(words, np.cumsum([len(document) for document in documents])[:-1]))


def coverage(by_unit: pd.DataFrame, labels: pd.Index, n_units: int) -> float:
    """Draw `n_units` rows for each label, with replacement: how often do intervals hold the whole's shares?"""
    truth = by_unit.sum() / by_unit.sum().sum()
    true_shares = np.tile(truth, len(labels))
    units = np.arange(len(labels) * n_units)
    grouping = Grouping(labels, units // n_units, units)
    rng, covered = np.random.default_rng(0), []
    for _ in range(GROUPS_DRAWN // len(labels)):
        counts = sparse.csr_array(rng.choice(by_unit.to_numpy(), len(units)))
        table = prevalence_table(counts, truth.index, grouping, None, 0.9)
        covered.append(np.mean((table["lower"] <= true_shares) & (true_shares <= table["upper"])))
    return float(np.mean(covered))


def coverages(fit: MixedFit, unit: pd.Series) -> pd.DataFrame:
    lengths = pd.Series([len(words) for words in fit.corpus], fit.corpus.ids)
    by_unit = fit.document_topics().mul(lengths, axis=0).groupby(unit).sum()
    rows = {
        name: {n_units: coverage(by_unit, labels, n_units) for n_units in (2, 5, 20, 100)}
        for name, labels in COMPARISONS.items()
    }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    args = arguments(__doc__, ("replication", "agreement", "shuffled", "measurement", "effects", "prevalence"))
    if "replication" in args.parts:
        tables = {name: pd.DataFrame(replication(read(args.folder, name), k)).T for name, k in TOPICS.items()}
        show("Topics that come back", pd.concat(tables, names=["corpus", "model"]))
    if "agreement" in args.parts:
        of_studies = {x: agreement(*study(args.folder, x), TOPICS[x]) for x in list(TOPICS)[:3]}
        show("Effects in two disjoint halves", pd.DataFrame(of_studies).T)
    if "shuffled" in args.parts:
        names = ["news"] if QUICK else ["news", "immigration", "Irish debates"]
        tables = {name: pd.DataFrame(shuffled_stability(read(args.folder, name))) for name in names}
        show("The highest stability, with the words shuffled", pd.concat(tables).droplevel(1))
    if "measurement" in args.parts:
        studies = {"news": ("section", NEWS_KEYWORDS), "bills": ("code", BILL_KEYWORDS)}
        figures = {x: measurement(read(args.folder, x), *studies[x], TOPICS[x]) for x in studies if x in TOPICS}
        show("Mean average precision of concepts", pd.DataFrame(figures))
    if "effects" in args.parts:
        show("The immigration survey", treatment_effects(read(args.folder, "immigration")))
    if "prevalence" in args.parts:
        for name in ["Irish debates"] if QUICK else ["Irish debates", "State of the Union"]:
            corpus = read(args.folder, name)
            table = coverages(ppl.MMSGTopicModel(10 if QUICK else 50).fit(corpus), corpus.metadata["speaker"])
            show(f"{name}: coverage of 90% intervals, by the speakers in a group", table)
