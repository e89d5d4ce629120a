"""Write a small fit of each kind into tests/saved/format-N, with what each one answers.

Run this once for a new format version. The folders of released versions never change.
"""

import json
from pathlib import Path

import numpyro.distributions as dist
import pandas as pd

import ppl_models as ppl
from own_parts import ByGroup, Geometric, SharedEffort, Trend, horseshoe
from ppl_models.storage.version2 import VERSION

ITEMS = ["hot dog", "NA", "007", "crème", "=1+1", 41481282915]


def load_saved(path):
    """With the parts of its own that the fit needs."""
    model = getattr(ppl.load(path), "model", None)
    if getattr(model, "structure", None):
        return ppl.load(path, terms=[Trend()], structure=ByGroup())
    if path.stem == "zie-own-parts":
        return ppl.load(path, likelihood=Geometric(), exposure=SharedEffort())
    return ppl.load(path)


def answers(fit):
    found = {"exact": []}
    if hasattr(fit, "vectors"):
        found["exact"] += list(fit.vectors)
        found["cosines"] = fit.vectors.most_similar(found["exact"][0], 100).tolist()
    if hasattr(fit, "log_prob"):
        found["score"] = fit.score(fit.data).all
    else:
        found["prediction"] = fit.predict(["bank"], [["t0w0"]]).iloc[0].tolist()
    return found


def fits():
    simulated = ppl.simulate_interactions(30, 6, groups=2, covariates=1).data
    covariates = simulated.covariates.assign(kind=["a", "b", None] * 10, day=pd.date_range("2020-01-01", periods=30))
    data, exposure = ppl.Interactions(simulated.matrix, None, ITEMS, covariates), ppl.Covariates(missing="indicator")
    grouped = ppl.Interactions(data.matrix, None, ITEMS, covariates.assign(group=["a", "b"] * 15, year=range(30)))
    own = ppl.ZIE(2, exposure=ppl.PerItem(), priors={"trend": horseshoe}, terms=[Trend()], structure=ByGroup())
    corpus = ppl.simulate_corpus(6, 40, topics=2, words_per_topic=4).corpus
    short = ppl.MAP(max_steps=40)
    topics, counts = ppl.MMSGTopicModel(3, 2).fit(corpus, ppl.Gibbs(3, 4, 2)), ppl.SkipGramTopicModel(2).fit(corpus)
    return {
        "zie-map": ppl.ZIE(2, ppl.NegativeBinomial(), exposure, {"context": dist.Laplace(0, 1)}).fit(data, short),
        "zie-svi": ppl.ZIE(2, ppl.Binomial(3), exposure).fit(data.cap(3), ppl.SVI(max_steps=40, draws=5)),
        "zie-nuts": ppl.ZIE(2, exposure=ppl.PerItem()).fit(data, ppl.NUTS(10, 5, 1, max_tree_depth=3)),
        "zie-text": ppl.ZIE(2).fit(ppl.Corpus(list(corpus), tags=[["A", "B"] * 20] * 6), ppl.EM(max_steps=40)),
        "zie-own-parts": own.fit(grouped, short),
        "topics": topics,
        "mmsg": ppl.MMSG(dim=2).fit(corpus, short, topic_fit=topics),
        "skip-gram": ppl.SkipGram(2, 2).fit(corpus, short),
        "counts": counts,
        "blend": ppl.Blend([topics, counts]),
    }


if __name__ == "__main__":
    folder, expected = Path(__file__).parent / "saved" / f"format-{VERSION}", {}
    folder.mkdir(parents=True)
    for name, fit in fits().items():
        fit.save(folder / f"{name}.npz")
        expected[name] = answers(fit)
    (folder / "answers.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")
