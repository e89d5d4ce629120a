"""Write a small fit of each kind into tests/saved/format-N, with what each one answers.

Run this once for a new format version. The folders of released versions never change.
"""

import json
from pathlib import Path

import numpyro.distributions as dist
import pandas as pd

import ppl_models as ppl
from ppl_models.storage import VERSION

NAMES = ["zie-map", "zie-svi", "zie-nuts", "zie-text", "topics", "mmsg", "skip-gram", "counts", "blend"]
ITEMS = ["hot dog", "NA", "007", "crème", "=1+1", 41481282915]


def answers(fit):
    found = {"exact": []}
    if hasattr(fit, "vectors"):
        found["exact"] += list(fit.vectors)
        found["cosines"] = fit.vectors.most_similar(found["exact"][0], 100).tolist()
    if hasattr(fit, "log_prob"):
        found["score"] = fit.score(fit.data).all
    else:
        found["prediction"] = fit.predict(["bank"], [["t0w0"]]).iloc[0].tolist()
    if hasattr(fit, "senses"):
        found["exact"] += [passage for _, passage in fit.senses("bank")["examples"][0]]
        found["shares"] = fit.senses("bank", by="group").shares["share"].tolist()
        found["exact"] += fit.diagnose().flagged
    return found


def fits():
    simulated = ppl.simulate_interactions(30, 6, groups=2, covariates=1).data
    covariates = simulated.covariates.assign(kind=["a", "b", None] * 10, day=pd.date_range("2020-01-01", periods=30))
    data, exposure = ppl.Interactions(simulated.matrix, None, ITEMS, covariates), ppl.Covariates(missing="indicator")
    corpus = ppl.simulate_corpus(6, 40, topics=2, words_per_topic=4).corpus
    short = ppl.MAP(max_steps=40)
    yield ppl.ZIE(2, ppl.NegativeBinomial(), exposure, {"context": dist.Laplace(0, 1)}).fit(data, short)
    yield ppl.ZIE(2, ppl.Binomial(3), exposure).fit(data.cap(3), ppl.SVI(max_steps=40, draws=5))
    yield ppl.ZIE(2, exposure=ppl.PerItem()).fit(data, ppl.NUTS(10, 5, 1, max_tree_depth=3))
    yield ppl.ZIE(2).fit(ppl.Corpus(list(corpus), tags=[["A", "B"] * 20] * 6), ppl.EM(max_steps=40))
    yield (topics := ppl.MMSGTopicModel(3, 2).fit(corpus, ppl.Gibbs(3, 4, 2)))
    yield ppl.MMSG(dim=2).fit(corpus, short, topic_fit=topics)
    yield ppl.SkipGram(2, 2).fit(corpus, short)
    yield (counts := ppl.SkipGramTopicModel(2).fit(corpus))
    yield ppl.Blend([topics, counts])


if __name__ == "__main__":
    folder, expected = Path(__file__).parent / "saved" / f"format-{VERSION}", {}
    folder.mkdir(parents=True)
    for name, fit in zip(NAMES, fits(), strict=True):
        fit.save(folder / f"{name}.npz")
        expected[name] = answers(fit)
    (folder / "answers.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")
