import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import expit

import ppl_models as ppl


def cosines(vectors):
    unit = vectors.values / np.linalg.norm(vectors.values, axis=1, keepdims=True)
    return (unit @ unit.T)[np.triu_indices(len(unit), 1)]


@pytest.mark.parametrize("name", ["zie", "zie_svi"])
def test_recovers_the_simulated_truth(name, survey, request):
    fit = request.getfixturevalue(name)
    effects = fit.exposure_effects()["effect"].unstack().loc[fit.items, ["x0", "x1"]]
    # With 2,400 rows, a weight's standard error is near 0.1, against a spread of 1.
    assert np.sqrt(np.mean((effects - survey.exposure_effects) ** 2)) < 0.25
    assert np.corrcoef(cosines(fit.vectors), cosines(survey.vectors))[0, 1] > 0.85
    assert fit.stop_reason.startswith("converged")


def test_zero_inflation_beats_the_plain_embedding_and_popularity(zie, survey_split):
    train, test = survey_split
    table = ppl.compare({"efe": ppl.ZIE(4, exposure=ppl.Always()).fit(train), "zie": zie}, test)
    assert list(table.index) == ["zie", "efe", "popularity"]
    assert table.loc["efe", "difference"] < -4 * table.loc["efe", "difference_se"] < 0


def test_outputs_match_scipy(zie, survey_split):
    test, p = survey_split[1], zie.params
    x, train = test.to_frame().to_numpy(), survey_split[0]
    v = ((test.covariates - train.covariates.mean()) / train.covariates.std(ddof=0)).to_numpy()
    rho, alpha, w = (p[site].to_numpy() for site in ("embedding", "context", "exposure_weights"))
    others, f = (x > 0).sum(axis=1, keepdims=True) - (x > 0), np.log2(1 + x)
    eta = p["intercept"].to_numpy() + (f @ alpha @ rho.T - f * (alpha * rho).sum(axis=1)) / np.sqrt(others.clip(1))
    size = np.log1p(others) - round(2 * np.log1p(train.matrix.nnz / len(train))) / 2
    u, base = (
        expit(p["exposure_intercept"].to_numpy() + v @ w[:, :2].T + size * w[:, 2]),
        stats.poisson(np.logaddexp(0, eta)),
    )
    probability = u * base.pmf(x) + (1 - u) * (x == 0)

    np.testing.assert_allclose(zie.log_prob(test), np.log(probability), atol=1e-4)
    np.testing.assert_allclose(zie.predict(test), u * base.sf(0), atol=1e-5)
    np.testing.assert_allclose(zie.exposure(test), u * base.pmf(x) / probability, atol=1e-5)
    draws = zie.models.given_context.draws.evenly(1000).thinned()
    logits = (
        d["exposure_intercept"] + v @ d["exposure_weights"][:, :2].T + size * d["exposure_weights"][:, 2] for d in draws
    )
    exposure = np.mean([expit(of_draw).mean(axis=0) for of_draw in logits], axis=0)
    np.testing.assert_allclose(zie.exposure_by_item(test, prob=None), np.c_[(x > 0).mean(axis=0), exposure], atol=1e-5)
    score = zie.score(test)
    assert score.all == pytest.approx(np.log(probability).mean(), rel=1e-5)
    assert score.all_se == pytest.approx(stats.sem(np.log(probability).mean(axis=1)), rel=1e-3)
    assert score.nonzero == pytest.approx((base.logpmf(x) - base.logsf(0))[x > 0].mean(), rel=1e-4)
    why, zeros = zie.why_zero(test, test.rows[0]), x[0] == 0
    expected = np.c_[((1 - u) / probability)[0], base.sf(0)[0]][zeros]
    np.testing.assert_allclose(why.loc[zie.items[zeros]], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["zie", "zie_svi"])
def test_a_cells_probabilities_sum_to_one(name, request):
    """They would not if anything that describes the cell could see its value."""
    fit = request.getfixturevalue(name)
    counts = np.tile(np.arange(24) % 3, (40, 1))
    counts[:, 4] = np.arange(40)
    data = ppl.Interactions(counts, items=fit.items, covariates={"x0": np.ones(40), "x1": np.zeros(40)})
    probabilities = np.exp(fit.log_prob(data)["item4"])
    assert probabilities.sum() == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(fit.predict(data)["item4"], 1 - probabilities[0], atol=1e-5)


def test_exposure_is_calibrated(zie, survey, survey_split):
    test = survey_split[1]
    zeros = test.to_frame().to_numpy() == 0
    guess, truth = zie.exposure(test).to_numpy()[zeros], survey.exposed.loc[test.rows].to_numpy()[zeros]
    assert abs(guess.mean() - truth.mean()) < 0.05
    assert guess[truth].mean() > guess[~truth].mean() + 0.15


def test_the_same_seed_gives_the_same_fit_and_another_does_not_compile(zie, survey_split):
    state = np.random.get_bit_generator().state["state"]["key"].copy()
    np.testing.assert_array_equal(ppl.ZIE(4).fit(survey_split[0]).vectors.values, zie.vectors.values)
    compilations = []

    def listen(event, *_, **details):
        compilations.extend([details] * ("backend_compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        other = ppl.ZIE(4, priors={"embedding": dist.Normal(0, 0.7)}).fit(survey_split[0], seed=1)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert compilations == []
    assert not np.allclose(other.vectors.values, zie.vectors.values)
    assert set(other.prior_scales) == {"context", "exposure_weights"}
    np.testing.assert_array_equal(np.random.get_bit_generator().state["state"]["key"], state)


def test_chosen_scales_follow_the_data(zie, survey_split):
    train = survey_split[0].select(survey_split[0].rows[:500])
    noise = ppl.Interactions(train.matrix, covariates=np.random.default_rng(0).normal(size=(500, 30)))
    assert ppl.ZIE(4).fit(noise).prior_scales["exposure_weights"] < 0.3 < zie.prior_scales["exposure_weights"]


def test_items_are_aligned_by_name(zie, survey_split):
    test = survey_split[1]
    wide = test.to_frame().iloc[:, ::-1].assign(new=1)
    with pytest.warns(ppl.DataWarning, match="'new'"):
        score = zie.score(ppl.Interactions(wide, covariates=test.covariates[["x1", "x0"]]))
    assert (score.all, score.n_unknown) == (pytest.approx(zie.score(test).all), len(test))


def test_recommend(zie, survey_split):
    basket, covariates = ["item0", "item3"], {"x0": 1.0, "x1": -1.0}
    row = ppl.Interactions([[1, 1]], items=basket, covariates=pd.DataFrame([covariates]))
    expected = zie.predict(row).iloc[0].drop(basket).nlargest(5)
    pd.testing.assert_series_equal(zie.recommend(basket, 5, covariates), expected, check_names=False, check_dtype=False)
    assert list(zie.recommend(row, 5).loc[0].index) == list(expected.index)
    pd.testing.assert_series_equal(
        zie.recommend([basket, ["item1"]], 3).loc[0], zie.recommend(basket, 3), check_names=False
    )
    assert list(zie.recommend(list(zie.items[1:])).index) == ["item0"]
    assert len(zie.recommend([], 4)) == 4
    test = survey_split[1]
    lacking = zie.predict(test).where(test.to_frame() == 0).stack().dropna()
    best_two = lacking.groupby(level=0, group_keys=False).nlargest(2)
    assert len(best_two) == 2 * len(test)
    pd.testing.assert_series_equal(zie.recommend(test, 2), best_two, check_names=False)
    with pytest.raises(KeyError, match="Did you mean 'item0'"):
        zie.recommend(["Item0"])
    with pytest.raises(ppl.DataError, match="'x2'"):
        zie.recommend(basket, covariates={"x2": 0})


def test_masked_cells_are_not_zeros():
    counts = np.ones((200, 3))
    counts[::2, 0] = np.nan
    data = ppl.Interactions(counts, mask=np.isnan(counts))
    fit = ppl.ZIE(2, ppl.Bernoulli(), ppl.Always()).fit(data)
    assert fit.predict(data)[0].min() > 0.9
    np.testing.assert_array_equal(fit.log_prob(data).isna(), np.isnan(counts))
    assert fit.score(data).all == pytest.approx(np.nanmean(fit.log_prob(data)), rel=1e-4)


def test_every_row_trains_even_those_held_out_for_validation():
    """Each row is the only one with its pair of items."""
    data = ppl.Interactions(np.kron(np.eye(21), [1, 1]), items=range(100, 142))
    wide = dict.fromkeys(["embedding", "context"], dist.Normal(0, 3))
    for method in (ppl.MAP(batch_size=4, validation=0, max_steps=200), ppl.MAP(validation=0.5, learning_rate=0.3)):
        fit = ppl.ZIE(21, ppl.Bernoulli(), ppl.Always(), wide).fit(data, method)
        assert [fit.recommend([item], 1).index[0] for item in range(100, 142, 2)] == list(range(101, 142, 2))


def test_a_warm_start_begins_where_the_earlier_fit_ended(zie, survey_split):
    train, test = survey_split
    reordered, short = train.select(items=train.items[::-1]), ppl.MAP(max_steps=1, learning_rate=1e-6)
    warm = ppl.ZIE(4).fit(reordered, short, init=zie)
    assert warm.score(test).all == pytest.approx(zie.score(test).all, rel=1e-4)
    assert warm.prior_scales == zie.prior_scales
    assert warm.stop_reason.startswith("max_steps")


@pytest.mark.slow
def test_thinning_moves_a_vector_more_the_less_is_kept(zie):
    table = zie.stability("item0", keep=[1, 0.5, 0.01])
    assert table.loc[1, "presence_kl"] == 0
    assert table["presence_kl"].is_monotonic_increasing


def test_a_wide_matrix_is_never_made_dense():
    rng, shape = np.random.default_rng(0), (4000, 30_000)
    first = rng.integers(20, size=shape[0]) * 2
    matrix = sparse.csr_array((np.ones(8000), (np.repeat(np.arange(4000), 2), np.c_[first, first + 1].ravel())), shape)
    data = ppl.Interactions(matrix)
    fit = ppl.ZIE(8, exposure=ppl.PerItem()).fit(data, ppl.MAP(max_steps=200, refit=False))
    assert [fit.recommend([item], 1).index[0] for item in (0, 2, 5)] == [1, 3, 4]
    with pytest.raises(ppl.DataError, match="`score` and `recommend`"):
        fit.predict(ppl.Interactions(sparse.vstack([matrix] * 5)))


@pytest.mark.parametrize(("likelihood", "value"), [(ppl.Poisson(), 0.4), (ppl.Binomial(3), 5), (ppl.Bernoulli(), 2)])
def test_values_outside_the_likelihood_are_named(likelihood, value):
    with pytest.raises(ppl.DataError, match=f"Row 'q', item 'b' holds {value}"):
        ppl.ZIE(2, likelihood).fit(ppl.Interactions([[1.0, 0], [0, value]], ["p", "q"], ["a", "b"]))


def test_nothing_to_train_on():
    for empty in (np.zeros((3, 3)), np.zeros((0, 3))):
        with pytest.raises(ppl.DataError, match="nothing to train on"):
            ppl.ZIE(2).fit(ppl.Interactions(empty))


def test_a_huge_count_is_reported_and_survived():
    counts = np.array([[90_000, 1, 0], [0, 2, 1], [0, 0, 0], [0, 2, 0]])
    data = ppl.Interactions(counts, items=["fuel", "b", "c"])
    with pytest.warns(ppl.DataWarning, match="'fuel'"):
        fit = ppl.ZIE(2).fit(data, ppl.MAP(max_steps=200))
    assert np.isfinite(fit.log_prob(data)).all(axis=None)


def test_divergence_names_the_step_and_the_parameter(survey_split):
    with pytest.raises(FloatingPointError, match=r"step 1: .*'embedding'.*learning_rate"):
        ppl.ZIE(4).fit(survey_split[0], ppl.MAP(learning_rate=1e6))


def test_the_progress_bar_goes_to_stderr(survey_split, capsys):
    ppl.ZIE(4).fit(survey_split[0], ppl.MAP(max_steps=20, refit=False, progress=True))
    printed = capsys.readouterr()
    assert (printed.out, "20 steps" in printed.err) == ("", True)
