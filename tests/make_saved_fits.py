"""Write a small fit of each kind into tests/saved/format-N, with what each one answers.

Run this for a new format version, or a new kind of fit. It adds what the folder lacks, and changes no file.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd

import ppl_models as ppl
from own_parts import ByGroup, Geometric, SharedEffort, Trend, horseshoe
from ppl_models.storage.version3 import VERSION

WITHOUT_DATA = [
    "zie-effects",
    "zie-margins",
    "zie-given-others",
    "zie-occupancy",
    "topics-keywords",
    "topics-svi",
    "zie-svi",
    "zie-text",
    "topics",
    "mmsg",
    "skip-gram",
    "counts",
    "product",
    "zie-interactions",
    "zie-surface",
    "zie-visits",
    "topics-stemmed",
]
MAPS = ("zie-interactions", "zie-surface", "zie-visits")  # those whose terms read the columns of `sites`
ITEMS = ["hot dog", "NA", "007", "crème", "=1+1", 41481282915]


def load_saved(path):
    """With the parts of its own that the fit needs."""
    model = getattr(ppl.load(path), "model", None)
    if path.stem == "zie-own-parts" and model.structure is not None:
        return ppl.load(path, terms=[Trend()], structure=ByGroup())
    if path.stem == "zie-own-parts":
        return ppl.load(path, likelihood=Geometric(), exposure=SharedEffort())
    return ppl.load(path)


def has_vectors(fit):
    return hasattr(fit, "model") and getattr(fit.model, "dim", None) != 0


def answers(fit):
    found = {"exact": []}
    if has_vectors(fit):
        found["exact"] += list(fit.vectors)
        found["cosines"] = fit.vectors.most_similar(found["exact"][0], 100).tolist()
    if not hasattr(fit, "log_prob"):
        found["prediction"] = fit.predict(["bank"], [["t0w0"]]).iloc[0].tolist()
    elif fit.has_data:
        found["score"] = fit.score(fit.data).all
    else:
        found["recommended"] = fit.recommend([fit.items[0]]).tolist()
    return found


def tables(fit, name):
    """What depends on how covariates and keywords were read."""
    if getattr(getattr(fit, "model", None), "keywords", None):
        return {"memberships": [fit.topics_of(word).sort_index()["probability"].tolist() for word in fit.vocabulary]}
    if not name.startswith(MAPS):
        return {}
    places = sites(1, 4).drop(columns=["gappy"]).assign(gappy=[0.5, np.nan, 1.0, 2.0])
    return {"map": fit.predict(covariates=places).to_numpy().tolist(), "effects": fit.effects()["effect"].tolist()}


def fits():
    simulated = ppl.simulate_interactions(30, 6, groups=2, covariates=1).data
    covariates = simulated.covariates.assign(kind=["a", "b", None] * 10, day=pd.date_range("2020-01-01", periods=30))
    data, exposure = ppl.Interactions(simulated.matrix, None, ITEMS, covariates), ppl.Covariates(missing="indicator")
    grouped = ppl.Interactions(data.matrix, None, ITEMS, covariates.assign(group=["a", "b"] * 15, year=range(30)))
    own = ppl.ZIE(2, exposure=ppl.PerItem(), priors={"trend": horseshoe}, terms=[Trend()], structure=ByGroup())
    corpus = ppl.simulate_corpus(6, 40, topics=2, words_per_topic=4).corpus
    short = ppl.MAP(max_steps=40)
    topics, counts = ppl.MMSGTopicModel(3, 2).fit(corpus, ppl.Gibbs(3, 4, 2)), ppl.SkipGramTopicModel(2).fit(corpus)
    texts = [" ".join(["New York,", *document, "in New York."]) for document in corpus]
    raw_text = ppl.Corpus.from_texts(texts, metadata=pd.DataFrame({"year": range(6)}), phrases=["new york"])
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
        "product": ppl.Blend({"topics": topics, "counts": counts}, pool="product"),
        "topics-raw-text": ppl.MMSGTopicModel(3, 2).fit(raw_text, ppl.Gibbs(3, 4, 2, "alias")),
        "topics-keywords": ppl.MMSGTopicModel(3, 2, keywords={"city": ["New York"]}, power=0.5).fit(
            raw_text, ppl.Gibbs(3, 4, 2)
        ),
        "topics-svi": ppl.MMSGTopicModel(2, 2).fit(corpus, ppl.SVI(max_steps=40, draws=5)),
        "skip-gram-nce": ppl.SkipGram(2, 2, objective="nce").fit(corpus, short),
        "zie-multinomial": ppl.ZIE(2, ppl.Multinomial(3)).fit(corpus, short),
        **survey_fits(short),
        **formula_fits(short),
        **keyword_fits(short),
        **sampled_fits(corpus),
    }


def survey_fits(method):
    """The built-in terms and structure, the other likelihoods, and all that a matrix can carry beside its counts."""
    rng, simulated = np.random.default_rng(0), ppl.simulate_interactions(30, 6, groups=2, covariates=1).data
    covariates = simulated.covariates.assign(site=np.arange(30) // 3, effort=rng.normal(0, 0.3, 30))
    extras = {
        "mask": rng.random((30, 6)) < 0.1,
        "unit": "site",
        "item_features": pd.DataFrame({"mass": rng.normal(size=6), "diet": ["seeds", "insects"] * 3}, ITEMS),
        "cell_covariates": {"price": pd.DataFrame(rng.normal(size=(30, 6)), columns=ITEMS)},
    }
    counts = simulated.matrix.toarray() * ~extras["mask"]
    data, amounts = (ppl.Interactions(x, None, ITEMS, covariates, **extras) for x in (counts, counts * 0.37))
    terms = [ppl.Effects(["x0", "price"]), ppl.Offset("effort")]
    by_formula = ppl.Effects("~ s(x0, k=4) + poly(effort, 2) + (1|site)", traits=["mass"])
    with_features = ppl.ZIE(2, structure=ppl.ItemFeatures()).fit(data, method)
    return {
        "zie-effects": ppl.ZIE(2, ppl.NegativeBinomial("log"), ppl.Covariates(["x0"]), terms=terms).fit(data, method),
        "zie-margins": ppl.ZIE(2, terms=terms[:1]).fit(data, ppl.NUTS(10, 5, 1, max_tree_depth=3)),
        "zie-given-others": ppl.ZIE(2, exposure=ppl.Covariates(["x0"])).fit(data, method),
        "zie-occupancy": ppl.ZIE(2, exposure=ppl.Occupancy("~ 1"), terms=[by_formula]).fit(data, method),
        "zie-regression": ppl.ZIE(0, ppl.Bernoulli(), ppl.Always(), terms=terms[:1]).fit(data.binarize(), method),
        "zie-ordinal": ppl.ZIE(2, ppl.Ordinal(3), ppl.PerItem(), centre=True).fit(data.cap(3), method),
        "zie-amounts": ppl.ZIE(2, ppl.HurdleGamma()).fit(amounts, method),
        "zie-new-items": with_features.with_items(pd.DataFrame({"mass": [0.5], "diet": ["seeds"]}, ["newcomer"])),
    }


def sites(seed, n_rows):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(1, 9, (n_rows, 4)), columns=["x", "east", "north", "gappy"])
    return table.assign(
        habitat=np.resize(["bog", "field", "wood"], n_rows),
        burnt=rng.random(n_rows) < 0.5,
        after=np.resize([True, False], n_rows),
        year=rng.choice([2019, 2020], n_rows),
        day=pd.Timestamp("2020-03-01") + pd.to_timedelta(rng.integers(90, size=n_rows), "D"),
        gappy=table["gappy"].mask(np.arange(n_rows) % 7 == 1),
    )


def formula_fits(method):
    """Every way to code a covariate, rows that are wholly masked, baskets, and expectations that are linear."""
    rng, table = np.random.default_rng(0), sites(0, 60)
    counts = rng.poisson(np.exp(0.1 * table[["x"]].to_numpy() - rng.random(6)))
    mask = np.zeros(counts.shape, bool)
    mask[::5] = True
    price = {"price": pd.DataFrame(rng.normal(size=counts.shape), columns=ITEMS)}
    data = ppl.Interactions(counts * ~mask, None, ITEMS, table, mask=mask, cell_covariates=price)
    visits = ppl.Interactions(counts * ~mask, None, ITEMS, table, mask=mask, unit=np.arange(60) % 12)
    baskets = ppl.Interactions.from_baskets([rng.choice(list("abcdef"), n, False) for n in np.resize([1, 2, 3], 60)])
    formula = "~ habitat:x + after * burnt + C(year, ref=2020) + day + log(gappy) + price"
    interactions = ppl.Effects(formula, missing="indicator")
    surface = ppl.Effects("~ s(east, north, k=6) + habitat:C(year) + x:(1|year)")
    corpus = ppl.simulate_corpus(6, 40, topics=2, words_per_topic=4).corpus
    corpus.metadata["late"] = np.arange(6) > 2
    return {
        "zie-interactions": ppl.ZIE(2, exposure=ppl.Covariates(["burnt"]), terms=[interactions]).fit(data, method),
        "zie-surface": ppl.ZIE(0, exposure=ppl.Always(), terms=[surface]).fit(data),
        "zie-visits": ppl.ZIE(0, exposure=ppl.Occupancy(["after"]), terms=[ppl.Effects(["x", "burnt"])]).fit(visits),
        "zie-baskets": ppl.ZIE(2, zero_weight=0.5, zero_samples=4).fit(baskets, method),
        "zie-linear": ppl.ZIE(2, exposure=ppl.Covariates(["x"]), centre=True, margins_first=False).fit(data, method),
        "zie-text-formula": ppl.ZIE(2, exposure=ppl.Covariates("~ late")).fit(corpus, method),
    }


def keyword_fits(method):
    """Keywords that are not in the vocabulary as they are written, a tokeniser of the user's own, and given priors."""
    words = ppl.simulate_corpus(6, 40, topics=2, words_per_topic=4).corpus
    texts = [" ".join(["Tax", *document, "taxes"]) for document in words]
    corpus, stemmed = ppl.Corpus.from_texts(texts), ppl.Corpus.from_texts(texts, tokenizer=str.split)
    settings = {"keywords": {"money": ["tax*", "Bank"]}, "membership_prior": 0.2, "word_prior": 0.05, "power": 0.5}
    return {
        "topics-stemmed": ppl.MMSGTopicModel(3, 2, keywords={"money": ["Tax", "BANK"]}).fit(
            stemmed, ppl.Gibbs(3, 4, 2)
        ),
        "mmsg-keywords": ppl.MMSG(3, 2, 2, context_weight=0.5, **settings).fit(corpus, method),
    }


def sampled_fits(corpus):
    """Draws that were made for a table, a large group, the margins on their own, and draws that were given."""
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=120), "site": np.arange(120) % 40}
    data = ppl.Interactions(rng.poisson(2, (120, 3)), None, ITEMS[:3], table)
    model = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always())
    of_counts = {"intercept": rng.normal(0.7, 0.06, (2, 5, 3)), "mine": rng.normal(size=(2, 5))}
    of_text = {"assignment": rng.integers(2, size=(2, 4, corpus.n_tokens)), "mine": rng.normal(size=(2, 4))}
    by_speaker = ppl.Corpus(list(corpus), unit=list("aabbcd"))
    refitted = ppl.MMSGTopicModel(3, 2, keywords={"first": ["t0w0"]}).fit(by_speaker, ppl.Gibbs(3, 4, 2))
    refitted.topic_table()
    return {
        "zie-own-margins": replace(model, terms=[ppl.Effects("~ x + (1|site)")]).fit(data).margins,
        "zie-given-draws": model.from_draws(data, of_counts),
        "topics-refitted": refitted,
        "topics-given-draws": ppl.MMSGTopicModel(2, 2).from_draws(corpus, of_text),
    }


if __name__ == "__main__":
    folder, expected = Path(__file__).parent / "saved" / f"format-{VERSION}", {}
    folder.mkdir(parents=True, exist_ok=True)
    made = fits()
    for name, fit in (made | {f"{name}-without-data": made[name] for name in WITHOUT_DATA}).items():
        if not (path := folder / f"{name}.npz").exists():
            is_whole = not name.endswith("-without-data")
            fit.save(path, data=is_whole, keep_identifying=not is_whole)
            expected[name] = answers(load_saved(path)) | tables(load_saved(path), name)
    if expected:
        number = len(list(folder.glob("answers*.json"))) + 1
        (folder / f"answers-{number}.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")
