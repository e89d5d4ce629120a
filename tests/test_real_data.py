import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import ppl_models as ppl
from simulated_surveys import unknown

pytestmark = pytest.mark.slow


def test_zero_inflation_beats_the_plain_embedding_on_birds(real_data):
    birds = real_data / "birds"
    data = ppl.read_interactions(birds / "counts.csv", "checklist_id", "species", "count", birds / "checklists.csv")
    train, test = data.drop_rare(20).split(1 / 3)
    exposures = {"EFE": ppl.Always(), "ZIE-0": ppl.PerItem()}
    table = ppl.compare(
        {name: ppl.ZIE(32, ppl.Poisson(), exposure).fit(train) for name, exposure in exposures.items()}, test
    )
    assert list(table.index) == ["ZIE-0", "EFE", "popularity"]
    assert table.loc["EFE", "difference"] < -4 * table.loc["EFE", "difference_se"]


def test_the_topic_model_ranks_context_words(real_data):
    corpus = ppl.read_corpus(real_data / "sotu" / "train.txt.gz", min_count=1)
    queries = pd.read_csv(real_data / "sotu" / "queries.tsv.gz", sep="\t", na_filter=False)
    score = ppl.MMSGTopicModel(topics=500).fit(corpus, ppl.Gibbs(draws=1, chains=2)).score(queries)
    assert score.n_unknown == 0
    assert score.mrr >= 0.046


def test_swiss_birds_at_unsurveyed_sites(real_data):
    folder = real_data / "swiss-birds"
    birds = ppl.read_interactions(folder / "counts.csv", covariates=folder / "visits.csv", unit="site").drop_rare(20)
    train, test = birds.split(0.25)
    habitat = ["elev", "forest"]
    fit = ppl.ZIE(8, ppl.NegativeBinomial("log"), ppl.Covariates(habitat), terms=[ppl.Effects(habitat)]).fit(train)
    is_seen, presence = test.to_frame() > 0, fit.predict(unknown(test))
    prevalence = (train.to_frame() > 0).mean()
    assert ((presence - is_seen) ** 2).mean(axis=None) < 0.8 * ((is_seen - prevalence) ** 2).mean(axis=None)
    assert fit.predict(covariates=train.covariates).sum(axis=None) == pytest.approx(train.matrix.nnz, rel=0.03)
    by_site = (presence - is_seen).sum(axis=1).groupby(test.unit).sum()
    assert abs(by_site.mean()) < 3.5 * by_site.sem()
    effects = fit.effects(items=["Coal Tit", "Eurasian Skylark"]).xs("forest", level="covariate")
    assert effects.loc["Coal Tit", "lower"] > 0 > effects.loc["Eurasian Skylark", "effect"]
    curve = fit.response("Eurasian Skylark", {"forest": [0, 60]})  # its exposure may take the credit for that
    assert curve["lower"][0] > curve["upper"][1]


def test_groceries_have_their_complements_and_substitutes(real_data):
    baskets = ppl.read_interactions(real_data / "groceries" / "baskets.csv", "basket", "item")
    fit = ppl.ZIE(32, ppl.Bernoulli()).fit(baskets)
    assert "sugar" in fit.recommend(["flour"], 3, lift=True).index
    pairs = fit.associations(items=["flour", "sugar", "whole milk", "UHT-milk", "bags", "soda"]).query("q_value < 0.01")
    assert pairs.loc[("flour", "sugar"), "lower"] > 0 > pairs.loc[("UHT-milk", "whole milk"), "upper"]
    assert "bags" not in pairs.index.get_level_values("item")  # they are often bought alone, which is no avoidance


@pytest.mark.filterwarnings("ignore::ppl_models.DataWarning")
def test_an_exposure_lies_inside_its_interval(real_data):
    counts, sites = (pd.read_csv(real_data / "beetles" / name, index_col=0) for name in ("counts.csv", "sites.csv"))
    model = ppl.ZIE(2, ppl.NegativeBinomial(link="log"), ppl.Covariates(["Elevation"]))
    table = model.fit(ppl.Interactions(counts, covariates=sites)).exposure_by_item()
    assert table["exposure"].between(table["lower"], table["upper"], inclusive="neither").all()


@pytest.mark.brief_chains
def test_beetles_at_87_sites(real_data):
    counts, sites = (pd.read_csv(real_data / "beetles" / name, index_col=0) for name in ("counts.csv", "sites.csv"))
    habitat, model = sites[["pH", "Moist", "Management"]], ppl.ZIE(2, terms=[ppl.Effects()])
    data = ppl.Interactions(counts, covariates=habitat)
    found = model.fit(data).diagnose(restarts=0).findings
    assert (found["priors"].ok, found["likelihood"].ok) == (True, False)  # its replicates are several times too wide
    narrow = ppl.ZIE(2, priors={"effect_deviations": dist.Normal(0, 0.01)}, terms=[ppl.Effects()])
    assert narrow.fit(data).diagnose(restarts=0).findings["priors"].ok is False

    common = counts.columns[(counts > 0).sum() >= 25][::3]
    copied = ppl.Interactions(counts.join(counts[common].add_suffix(" again")), covariates=habitat)
    q_values = model.fit(copied).associations()["q_value"]
    assert np.mean([q_values[name, f"{name} again"] < 0.05 for name in common]) >= 0.8
    shuffled = ppl.Interactions(
        np.random.default_rng(0).permuted(counts, axis=0), covariates=habitat.reset_index(drop=True)
    )
    assert model.fit(shuffled).associations()["q_value"].min() > 0.05


def test_the_richness_of_vegetation(real_data):
    table = pd.read_csv(real_data / "norberg" / "vegetation.csv.gz")
    data = ppl.Interactions(table.filter(regex=r"^sp\d"), covariates=table.filter(regex=r"^x\d"))
    train, test = (data.select(table.index[table["part"] == part]) for part in ("train", "test"))
    fit = ppl.ZIE(8, ppl.Bernoulli(), ppl.Always(), terms=[ppl.Effects()]).fit(train)
    assert fit.richness(train.covariates)["richness"].mean() == pytest.approx(train.matrix.nnz / len(train), rel=0.03)
    found = fit.richness(test.covariates)
    assert 0.82 < test.to_frame().sum(axis=1).between(found["lower"], found["upper"]).mean() < 0.95
