"""ZIE on the Brown corpus with part-of-speech covariates, beside gensim's CBOW."""

from functools import partial

import pandas as pd

import ppl_models as ppl
from common import arguments, show, timed
from word2vec import Word2Vec

DIM = 32

if __name__ == "__main__":
    folder = arguments(__doc__).folder
    train, test = ppl.read_corpus(folder / "brown.conllu.gz", min_count=20).split(0.1)
    ratings = {
        name: pd.read_csv(folder / "wordsim" / f"{name}.tsv", sep="\t").map(
            lambda x: x.lower() if isinstance(x, str) else x
        )
        for name in ("men", "wordsim353", "simlex999")
    }
    make = partial(ppl.ZIE, DIM)
    models = {
        "EFE": make(exposure=ppl.Always()),
        "ZIE-0": make(exposure=ppl.PerItem()),
        "ZIE-cov": make(),
        "ZIE-m-0": make(ppl.Multinomial(), ppl.PerItem()),
        "ZIE-m-cov": make(ppl.Multinomial()),
    }
    runs = {name: timed(model.fit, train) for name, model in models.items()}
    for epochs in (5, 20):
        runs[f"gensim's CBOW, {epochs} epochs"] = timed(Word2Vec, train, False, DIM, ppl.ZIE.window, epochs)

    show(
        "Log-likelihood per document", ppl.compare({name: runs[name][0] for name in ("EFE", "ZIE-0", "ZIE-cov")}, test)
    )
    for name in ("ZIE-m-0", "ZIE-m-cov"):
        print(name, runs[name][0].score(test))
    rows = {
        name: {task: fit.vectors.correlate(pairs).spearman for task, pairs in ratings.items()} | {"seconds": seconds}
        for name, (fit, seconds) in runs.items()
    }
    show("Spearman's correlation with people's ratings", pd.DataFrame(rows).T)
    print("Pairs used:", {task: runs["EFE"][0].vectors.correlate(pairs).n_pairs for task, pairs in ratings.items()})
