"""Small simulated files in the layout of the real data folder. Figures measured on them mean nothing."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd

import ppl_models as ppl

BIRD_COVARIATES = ["day_of_year", "solar_hour", "n_points", "latitude", "longitude", "elevation_m"]


def write(folder: Path) -> None:
    for name in (
        "beetles",
        "birds",
        "change",
        "groceries",
        "labelled",
        "ml-100k",
        "norberg",
        "senses",
        "sotu",
        "swiss-birds",
        "wordsim",
    ):
        (folder / name).mkdir()
    _write_counts(folder)
    _write_surveys(folder)
    _write_texts(folder)
    _write_meanings(folder)
    _write_labelled(folder)


def _write_counts(folder: Path) -> None:
    data = ppl.simulate_interactions(240, 16, covariates=len(BIRD_COVARIATES)).data
    cells, names = data.matrix.tocoo(), np.array(["Turdus migratorius", *data.items[1:]])
    counts = pd.DataFrame({"checklist_id": cells.row, "species": names[cells.col], "count": cells.data})
    counts.to_csv(folder / "birds" / "counts.csv", index=False)
    checklists = data.covariates.set_axis(BIRD_COVARIATES, axis=1)
    checklists.to_csv(folder / "birds" / "checklists.csv", index_label="checklist_id")

    ratings = counts.assign(species=cells.col, count=cells.data.clip(1, 3).astype(int) + 2)
    users = pd.DataFrame({"age": data.rows % 50, "gender": data.rows % 2, "occupation": "other"})
    ratings.to_csv(folder / "ml-100k" / "u.data", sep="\t", header=False, index=False)
    users.to_csv(folder / "ml-100k" / "u.user", sep="|", header=False)
    pd.Series(data.items).to_csv(folder / "ml-100k" / "u.item", sep="|", header=False)


def _write_surveys(folder: Path) -> None:
    data = ppl.simulate_interactions(240, 12, covariates=4).data
    counts = data.to_frame()
    counts.to_csv(folder / "swiss-birds" / "counts.csv", index_label="id")
    visits = data.covariates.set_axis(["elev", "date", "forest", "dur"], axis=1)
    visits = visits.assign(dur=np.exp(visits["dur"]), site=data.rows // 3, coordx=lambda x: x["site"] % 9)
    visits[["elev", "forest", "coordy"]] = visits.groupby("site")[["elev", "forest", "site"]].transform("mean")
    visits.to_csv(folder / "swiss-birds" / "visits.csv", index_label="id")

    counts.to_csv(folder / "beetles" / "counts.csv")
    data.covariates.set_axis(["pH", "Moist", "Elevation", "Management"], axis=1).to_csv(
        folder / "beetles" / "sites.csv"
    )

    species = (counts > 0).astype(int).rename(columns=lambda item: item.replace("item", "sp"))
    sites = data.covariates.join(species).assign(split=1, part=np.resize(["train", "test"], len(data)))
    sites.to_csv(folder / "norberg" / "trees.csv.gz", index=False)

    basket, item = data.matrix.nonzero()
    pd.DataFrame({"basket": basket, "item": data.items[item]}).to_csv(folder / "groceries" / "baskets.csv", index=False)
    levels = pd.DataFrame({"level2": np.resize(list("abcd"), 12), "level1": np.resize(list("xy"), 12)}, data.items)
    levels.to_csv(folder / "groceries" / "items.csv", index_label="item")


def _write_texts(folder: Path) -> None:
    renamed = {"bank": "bayesian", "t0w0": "svm"}
    documents = [[renamed.get(word, word) for word in words] for words in ppl.simulate_corpus(40).corpus]
    lines = "".join(" ".join(words) + "\n" for words in documents)
    conllu = "".join(
        "# newdoc\n" + "".join(f"{i}\t{word}\t_\t{word[:2]}\n" for i, word in enumerate(words, 1))
        for words in documents
    )
    texts = dict.fromkeys(("sotu/train.txt.gz", "nips.txt.gz", "shakespeare.txt.gz"), lines)
    for name, text in (texts | {"brown.conllu.gz": conllu}).items():
        (folder / name).write_bytes(gzip.compress(text.encode()))
    queries = pd.DataFrame([(w[0], w[1], " ".join(w[2:6])) for w in documents], columns=["word", "target", "context"])
    queries.to_csv(folder / "sotu" / "queries.tsv.gz", sep="\t", index=False)
    for name in ("men", "wordsim353", "simlex999"):
        queries.assign(context=queries.index).to_csv(folder / "wordsim" / f"{name}.tsv", sep="\t", index=False)


def _write_meanings(folder: Path) -> None:
    documents = list(ppl.simulate_corpus(100).corpus)
    texts = pd.Series([" ".join(words) for words in documents], name="text")
    debates = texts.to_frame().assign(speaker=texts.index % 20)
    debates.to_csv(folder / "irish-budgets.csv.gz", index_label="id")

    uses = [
        ("bank", words[words.index("bank") - 1][:2], words.index("bank"), " ".join(words))
        for words in documents
        if "bank" in words
    ]
    table = pd.DataFrame(uses, columns=["word", "sense", "position", "tokens"])
    for name in ("senseval2", "semeval2010"):
        table.to_csv(folder / "senses" / f"{name}.tsv.gz", sep="\t", index=False)

    for period in (1, 2):
        texts[period - 1 :: 2].to_csv(folder / "change" / f"period{period}.txt.gz", index=False, header=False)
    truth = pd.DataFrame({"word": ["bank", "t0w0", "t1w0", "t2w0"], "graded": range(4)})
    truth.to_csv(folder / "change" / "truth.tsv", sep="\t", index=False)


def _write_labelled(folder: Path) -> None:
    texts = [" ".join(words) for words in ppl.simulate_corpus(60).corpus]
    sections = np.resize(["sport", "business", "science", "world"], len(texts))
    table = pd.DataFrame({"text": texts, "section": sections, "treatment": np.arange(len(texts)) % 2})
    for name in ("news.csv.gz", "immigration.csv"):
        table.to_csv(folder / "labelled" / name, index=False)
