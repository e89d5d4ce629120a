"""Users' own terms, structures, axes and hierarchical priors."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer import TraceEnum_ELBO
from numpyro.infer.autoguide import AutoNormal
from scipy import stats
from scipy.spatial.distance import pdist
from scipy.special import expit, softmax

import ppl_models as ppl
from own_parts import ByGroup, Trend, horseshoe
from test_zie_program import batcher_for, program_and_rows, random_params, whole_batch

SLOPES = np.array([-1.0, -0.5, 0, 0, 0.5, 1.0])
TIGHT = dict.fromkeys(["embedding", "context"], dist.Normal(0, 0.05))
KINDS = ["animal", "machine", "plant"]
BRIEF = ppl.MAP(max_steps=20, validation=0)


@pytest.fixture(scope="module")
def trending():
    rng = np.random.default_rng(0)
    year = rng.normal(size=800)
    present = rng.random((800, 6)) < expit(year[:, None] * SLOPES)
    covariates = {"year": 1900 + 30 * year, "noise": rng.normal(size=800)}
    return ppl.Interactions(present, items=list("abcdef"), covariates=covariates)


def planted_text(seed, moves):
    """The mouse goes with the animals in group "old". If it `moves`, it goes with the machines in group "new"."""
    rng = np.random.default_rng(seed)
    documents, groups = [], ["old", "new"] * 300
    for group in groups:
        kind = rng.choice(KINDS)
        words = [f"{kind}{i}" for i in range(6)]
        if kind == ("machine" if moves and group == "new" else "animal"):
            words.append("mouse")
        documents.append([*rng.choice(words, 7).tolist(), f"{rng.choice(KINDS)}{rng.integers(6)}"])
    return ppl.Corpus(documents, {"group": groups})


def movement(fit):
    """For each item, the distance between its vectors in the two groups, over that of the furthest two items.

    The cosines of a short vector are mostly noise, and its distances are not.
    1 - cosine goes as the squared distance, hence the roots below.
    """
    old, new = (fit.group_vectors(group).to_frame() for group in ("old", "new"))
    return np.sqrt(((old - new) ** 2).sum(axis=1)) / pdist((old + new) / 2).max()


@pytest.mark.parametrize(
    ("method", "zero_samples"),
    [
        (ppl.MAP(), 3),
        pytest.param(ppl.EM(), None, marks=pytest.mark.slow),
        pytest.param(ppl.SVI(), 3, marks=pytest.mark.slow),
        pytest.param(ppl.NUTS(60, 60, 1, max_tree_depth=4), None, marks=pytest.mark.slow),
    ],
    ids=["MAP", "EM", "SVI", "NUTS"],
)
def test_a_term_recovers_trends_and_their_absence(trending, method, zero_samples):
    model = ppl.ZIE(1, ppl.Bernoulli(), ppl.Always(), TIGHT, terms=[Trend()], zero_samples=zero_samples)
    fit = model.fit(trending, method)
    np.testing.assert_allclose(fit.params["trend"][list("abcdef")], SLOPES, atol=0.3)  # standard errors are 0.09
    assert list(fit.data.covariates) == ["year"]
    assert fit.recommend([], 1, {"year": 1990}).index[0] == "f"
    assert fit.recommend([], 1, {"year": 1810}).index[0] == "a"


@pytest.mark.parametrize("likelihood", [ppl.Bernoulli(), ppl.Multinomial(3)], ids=["Bernoulli", "Multinomial"])
def test_a_term_reads_a_corpus_metadata(likelihood):
    rng, years = np.random.default_rng(0), np.linspace(-1.7, 1.7, 300)
    shares = np.exp(years[:, None] * SLOPES)
    documents = [rng.choice(list("abcdef"), 12, p=share / share.sum()).tolist() for share in shares]
    fit = ppl.ZIE(1, likelihood, ppl.Always(), TIGHT, terms=[Trend()]).fit(ppl.Corpus(documents, {"year": years}))
    assert np.corrcoef(fit.params["trend"][list("abcdef")], SLOPES)[0, 1] > 0.97


@pytest.mark.parametrize("varying", [("context",), ("embedding",), ("embedding", "context")], ids="+".join)
@pytest.mark.parametrize("n_items", [5, 400], ids=["dense", "sparse"])
def test_terms_and_grouped_vectors_give_the_equation_cell_by_cell(varying, n_items):
    rng = np.random.default_rng(0)
    x = np.pad(rng.poisson(0.8, (9, 5)), ((0, 0), (0, n_items - 5)))
    group, year = np.arange(9) % 3, stats.zscore(rng.normal(size=9))
    data = ppl.Interactions(x, covariates={"group": group, "year": year})
    program, rows = program_and_rows(
        ppl.ZIE(2, exposure=ppl.Always(), terms=[Trend()], structure=ByGroup(*varying)), data
    )
    p = jax.device_get(random_params(program))

    expected = 0.0
    for i, j in np.ndindex(x.shape):
        embedding, context = (p[x] + p[f"{x}_shift"][group[i]] if x in varying else p[x] for x in TIGHT)
        others = np.where(np.arange(n_items) == j, 0, x[i])
        pooled = np.log2(1 + others) @ context / np.sqrt(max(np.count_nonzero(others), 1))
        eta = p["intercept"][j] + p["trend"][j] * year[i] + embedding[j] @ pooled
        expected += stats.poisson.logpmf(x[i, j], np.logaddexp(0, eta))
    log_likelihood = jax.jit(program.log_likelihood)
    assert log_likelihood(p, whole_batch(rows, program.zero_sampler)) == pytest.approx(expected, rel=1e-5)

    sampled = batcher_for(program, rows, 9, 9, 4).passes(np.arange(9), rng)
    estimates = [float(log_likelihood(p, next(sampled))) for _ in range(400)]
    assert np.mean(estimates) == pytest.approx(expected, abs=4 * stats.sem(estimates))


@pytest.mark.parametrize(
    ("as_matrix", "settings", "method"),
    [
        (False, {"zero_samples": 8}, ppl.MAP()),
        (True, {}, ppl.MAP()),
        (False, {"likelihood": ppl.Multinomial()}, ppl.MAP()),
        (True, {"zero_samples": 8}, ppl.SVI()),
        (True, {}, ppl.EM()),
        pytest.param(True, {}, ppl.NUTS(40, 30, 2, max_tree_depth=4), marks=pytest.mark.optimised),
    ],
    ids=["text", "matrix", "multinomial", "SVI", "EM", "NUTS"],
)
@pytest.mark.slow
def test_vectors_by_group_find_the_word_that_moved(as_matrix, settings, method):
    corpus = planted_text(0, moves=True)
    model = ppl.ZIE(3, exposure=ppl.PerItem(), structure=ByGroup("embedding"), **settings)
    fit = model.fit(corpus.to_interactions() if as_matrix else corpus, method)
    for group, kind in (("old", "animal"), ("new", "machine")):
        assert all(word.startswith(kind) for word in fit.group_vectors(group).most_similar("mouse", 3).index)
    moved = movement(fit)
    assert moved["mouse"] > np.sqrt(3) * moved.drop("mouse").max()
    assert list(fit.params["embedding_shift"]["group"]) == ["new", "old"]
    exported = fit.to_arviz(raw=True)["posterior"]["embedding_shift"]
    assert exported.sel(group="old", item="mouse").dims == ("chain", "draw", "dim")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_vectors_by_group_find_nothing_where_nothing_moved_whatever_the_seed(seed):
    model = ppl.ZIE(3, exposure=ppl.PerItem(), structure=ByGroup("embedding"))
    still, moved = (movement(model.fit(planted_text(1, moves), seed=seed)) for moves in (False, True))
    assert np.sqrt(0.6 / 0.15) * still.max() < moved["mouse"]
    assert still.max() < np.sqrt(0.15) < 0.6 < moved["mouse"]


@pytest.fixture(scope="module")
def grouped():
    data = planted_text(0, moves=True).to_interactions()
    return ppl.ZIE(3, exposure=ppl.PerItem(), structure=ByGroup()).fit(data, ppl.MAP(max_steps=300))


def test_every_answer_follows_the_rows_group(grouped):
    for group, kind in (("old", "animal"), ("new", "machine")):
        assert grouped.recommend(["mouse"], 1, {"group": group}).index[0].startswith(kind)
    by_group = [grouped.group_vectors(group).values for group in ("old", "new")]
    np.testing.assert_allclose(grouped.vectors.values, np.mean(by_group, axis=0), atol=1e-6)
    np.testing.assert_array_equal(grouped.group_vectors("old", "embedding").values, grouped.params["embedding"])
    check = grouped.predictive_check(replicates=10).to_frame()
    assert check.loc["zero_share", "replicated"] == pytest.approx(check.loc["zero_share", "observed"], abs=0.03)
    with pytest.raises(ppl.DataError, match="every row needs that covariate"):
        grouped.recommend(["mouse"])
    with pytest.raises(ppl.DataError, match="'newer', which no training row had"):
        grouped.recommend(["mouse"], covariates={"group": "newer"})
    with pytest.raises(KeyError, match="Did you mean 'old'"):
        grouped.group_vectors("Old")


@pytest.mark.slow
def test_thinning_and_diagnosis_work_on_a_users_structure(grouped):
    table = grouped.stability("animal0", keep=[1, 0.02])
    assert table["presence_kl"][1] == 0 < table["presence_kl"][0.02]
    assert None not in [finding.ok for finding in grouped.diagnose().findings.values()]


class Seasons:
    columns = ("season",)
    axes: ClassVar = {"wave": ["sine", "cosine"]}
    standardize = False
    params: ClassVar = {
        "amplitude": ppl.Param(dist.Normal(0, 1), dims=("item", "wave")),
        "drift": ppl.Param(dist.Normal(0, 1e-3), dims=("covariate",)),
    }

    def eta(self, item, covariates, p):
        waves = jnp.concatenate([jnp.sin(covariates), jnp.cos(covariates)], axis=-1)
        return jnp.sum(p["amplitude"][item] * waves, axis=-1) + covariates @ p["drift"]


def test_a_part_has_its_own_axes_and_its_own_covariates():
    rng = np.random.default_rng(0)
    season = rng.uniform(0, 2 * np.pi, 1500)
    counts = rng.poisson(np.logaddexp(0, 2 + 1.5 * np.c_[np.sin(season), np.cos(season)]))
    data = ppl.Interactions(counts, items=["s", "c"], covariates={"season": season, "hour": rng.normal(size=1500)})
    fit = ppl.ZIE(1, exposure=ppl.Covariates(["hour"]), priors=TIGHT, terms=[Seasons()]).fit(data)
    np.testing.assert_allclose(fit.params["amplitude"].loc[["s", "c"], ["sine", "cosine"]], 1.5 * np.eye(2), atol=0.3)
    posterior = fit.to_arviz()["posterior"]
    assert list(posterior["amplitude"]["wave"]) == ["sine", "cosine"]
    assert list(posterior["drift"]["drift_covariate"]) == ["season"]
    assert list(posterior["exposure_weights"]["covariate"]) == fit.covariates == ["hour", "log row size"]


class OutOfTrials:
    params: ClassVar = {}
    columns = ("trials",)
    standardize = False

    def distribution(self, eta, item, p, covariates):
        return dist.Binomial(covariates[..., 0].astype(int), logits=eta)


def test_a_likelihood_can_ask_for_covariates():
    rng = np.random.default_rng(0)
    trials = rng.integers(1, 20, 400)
    counts = rng.binomial(trials[:, None], [0.2, 0.7])
    model = ppl.ZIE(1, OutOfTrials(), ppl.Always(), dict.fromkeys(TIGHT, dist.Normal(0, 0.01)))
    fit = model.fit(ppl.Interactions(counts, covariates={"trials": trials}), ppl.MAP(validation=0))
    np.testing.assert_allclose(expit(fit.params["intercept"]), [0.2, 0.7], atol=0.03)
    assert fit.diagnose(restarts=0).findings["likelihood"].ok
    with pytest.raises(ppl.DataError, match=r"holds 5: OutOfTrials takes whole numbers up to 4\."):
        fit.score(ppl.Interactions([[5, 0], [5, 0]], covariates={"trials": [9, 4]}))


@pytest.mark.slow
def test_a_horseshoe_has_its_sites_shape_and_labels(trending):
    model = ppl.ZIE(1, ppl.Bernoulli(), ppl.Always(), TIGHT | {"trend": horseshoe}, terms=[Trend()])
    fit = model.fit(trending, ppl.SVI())
    local = fit.params["local"]
    assert local[["a", "f"]].min() > 2 * local[["c", "d"]].max()
    assert list(fit.to_arviz()["posterior"]["local"]["item"]) == list("abcdef")

    program, args = ppl.ZIE(1, ppl.Bernoulli(), priors={"trend": horseshoe}, terms=[Trend()]).program(trending)
    guide = AutoNormal(program)
    numpyro.handlers.seed(guide, 0)()
    assert np.isfinite(
        TraceEnum_ELBO(max_plate_nesting=2).loss(jax.random.key(0), {}, program, lambda _: guide(), *args)
    )


def test_hyperparameters_along_one_axis_are_labelled_and_params_are_kept(trending):
    def by_axis(site, shape):
        by_item = numpyro.sample(f"{site}_by_item", dist.HalfNormal(np.ones((shape[0], 1))))
        by_covariate = numpyro.sample("mean", dist.Normal(np.zeros(shape[1]), 1))
        return dist.Normal(by_covariate + numpyro.param("offset", 0.0), by_item)

    fit = ppl.ZIE(1, ppl.Bernoulli(), priors={"exposure_weights": by_axis}).fit(trending, BRIEF)
    assert list(fit.params["exposure_weights_by_item"].index) == list("abcdef")
    assert list(fit.params["mean"].index) == fit.covariates
    assert fit.params["offset"] != 0
    assert fit.to_arviz()["posterior"]["exposure_weights_by_item"].dims == ("chain", "draw", "item")
    with pytest.raises(ValueError, match=r"NUTS cannot learn the `numpyro\.param` 'offset'"):
        fit.model.fit(trending, ppl.NUTS())


def test_a_likelihood_may_index_by_the_value():
    class Levels:
        axes: ClassVar = {"level": [0, 1, 2]}
        params: ClassVar = {"log_share": ppl.Param(dist.Normal(0, 2), dims=("level",))}

        def distribution(self, eta, item, p):
            return dist.Categorical(logits=p["log_share"] + 0 * eta[..., None])

    data = ppl.Interactions(np.random.default_rng(0).choice(3, (500, 4), p=[0.2, 0.3, 0.5]))
    fit = ppl.ZIE(1, Levels(), ppl.Always()).fit(data, ppl.MAP(validation=0))
    np.testing.assert_allclose(softmax(fit.params["log_share"]), [0.2, 0.3, 0.5], atol=0.04)
    np.testing.assert_allclose(fit.predict(data), 0.8, atol=0.04)


def test_a_warm_start_keeps_a_priors_param_and_sites_may_share_a_deterministic(trending):
    def prior():
        return dist.Normal(numpyro.deterministic("twice", 2 * numpyro.param("half", 0.0)), 0.1)

    model = ppl.ZIE(1, ppl.Bernoulli(), ppl.PerItem(), dict.fromkeys(["intercept", "exposure_intercept"], prior))
    first = model.fit(trending, BRIEF)
    again = model.fit(trending, ppl.MAP(max_steps=1, learning_rate=1e-6), init=first)
    assert again.params["half"] == pytest.approx(first.params["half"], abs=1e-4)
    assert first.params["half"] > 0.05


@pytest.mark.slow
def test_sites_that_the_vectors_would_not_turn_with_are_not_rotated(trending):
    positive = part(ByGroup, by=None, __init__=lambda s: None, vectors=lambda s, p: (jnp.exp(p["log"]),) * 2)
    positive.params = {"log": ppl.Param(dist.Normal(-2, 1), dims=("item", "dim"))}
    two_chains = ppl.NUTS(20, 10, 2, max_tree_depth=3)  # they differ even if both stick, and so invite a rotation
    fit = ppl.ZIE(2, ppl.Bernoulli(), ppl.Always(), structure=positive).fit(trending, two_chains)
    exported = fit.to_arviz(raw=True)["posterior"]["log"]
    np.testing.assert_array_equal(exported, fit.learnt.posterior.draws["log"])


def part(base, **attributes):
    return type("Own", (base,), attributes)()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"terms": Trend()}, "list of terms"),
        ({"terms": [Trend]}, r"write `Trend\(\)`"),
        ({"terms": [ppl.PerItem()]}, "`eta` method"),
        ({"terms": [Trend(), Trend()]}, "'trend' has the name of another site"),
        ({"terms": [part(Trend, columns=["decade"])]}, "No column 'decade'"),
        ({"terms": [part(Trend, missing="drop")]}, "`missing` must be one of"),
        ({"terms": [part(Trend, by="year")]}, "`by`, which is for a structure"),
        ({"terms": [part(Seasons, axes={})]}, "'wave' in its `dims`"),
        ({"terms": [part(Seasons, axes={"wave": 2})]}, "list of labels"),
        ({"terms": [part(Seasons, axes={"item": [1]})]}, "name of another axis"),
        ({"terms": [part(Trend, eta=lambda s, item, x, p: p["trend"][item] * x[:, 0])]}, "cell by cell"),
        ({"terms": [part(Trend, eta=lambda s, item, x, p: x[..., 0] - x.mean())]}, "cell by cell"),
        ({"terms": [part(Trend, eta=lambda s, item, x, p: x[..., None])]}, "gave the shape"),
        ({"terms": [part(Trend, eta=lambda s, item, x, p: numpyro.param("w", 1.0))]}, "site 'w' inside its method"),
        ({"terms": [part(Trend, eta=lambda s, item, x, p: np.arange(6)[item])]}, "jnp.asarray"),
        ({"exposure": part(ppl.Covariates, logits=lambda s, item, x, p: x[..., 0] - x.mean())}, "cell by cell"),
        ({"likelihood": part(ppl.Poisson, distribution=lambda s, e, i, p: dist.Poisson(e - e.min()))}, "cell by cell"),
        ({"priors": dict.fromkeys(["intercept", "exposure_weights"], horseshoe)}, "shares 'overall', 'local'"),
        ({"likelihood": part(ppl.Poisson, columns=["year"])}, "Add `covariates`"),
        ({"structure": Trend()}, "`vectors` method"),
        ({"structure": ByGroup()}, "No column 'group'"),
        ({"structure": part(ByGroup, columns=["year"])}, "Name one column in `by`"),
        ({"structure": part(ByGroup, by=["year", "noise"])}, "must name one column"),
        ({"priors": {"context": lambda scale: dist.Normal(0, scale)}}, "only `shape` and `site`"),
        ({"priors": {"context": lambda: dist.Normal(numpyro.sample("k", dist.Poisson(1.0)))}}, "'k' is discrete"),
        ({"priors": {"context": lambda: dist.Normal(numpyro.sample("intercept", dist.Normal()))}}, "Rename it"),
    ],
)
def test_a_part_that_breaks_its_contract_is_told_how(trending, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ppl.ZIE(1, **settings).fit(trending, BRIEF)


def test_groups_keep_a_categorys_order_and_a_gap_is_refused():
    model = ppl.ZIE(1, exposure=ppl.Always(), structure=ByGroup())
    eras = pd.Categorical(["late", "early", "late", None], ["late", "unused", "early"])
    data = ppl.Interactions(np.ones((4, 2)), covariates={"group": eras})
    with pytest.raises(ppl.DataError, match="'group' is missing for row 3"):
        model.program(data)
    fit = model.fit(data.select([0, 1, 2]), BRIEF)
    assert list(fit.params["context_shift"]["group"]) == ["late", "early"]
