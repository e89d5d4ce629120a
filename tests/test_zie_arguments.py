"""Slips, labels and limits in the calls of the zero-inflated embedding."""

import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer.autoguide import AutoNormal

import ppl_models as ppl
from ppl_inference.runtime import progress
from ppl_models.core import diagnosis
from ppl_models.core.errors import check_dense
from ppl_models.data.interactions import with_matrix
from ppl_models.storage import files
from ppl_models.zie.answers import replicates
from ppl_models.zie.regressions import by_item as regressions
from ppl_models.zie.training import evaluate
from simulated_surveys import assert_same_table

BRIEF = ppl.MAP(max_steps=20)
plots = ppl.plots


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("intercept", lambda fit: ppl.ZIE(intercept="no")),
        ("log_counts", lambda fit: ppl.ZIE(log_counts="no")),
        ("centre", lambda fit: ppl.ZIE(centre=np.ones(2))),
        ("priors", lambda fit: ppl.ZIE(priors=dist.Normal())),
        ("row_size", lambda fit: ppl.Covariates(row_size="no")),
        ("columns", lambda fit: ppl.Effects([["a", "b"]])),
        ("dims", lambda fit: ppl.Param(dims=2)),
        ("refit", lambda fit: ppl.MAP(refit="no")),
        ("validation", lambda fit: ppl.EM(validation="0.1")),
        ("progress", lambda fit: ppl.Gibbs(progress="no")),
        ("guide", lambda fit: ppl.SVI(guide=AutoNormal(lambda: None))),
        ("guide", lambda fit: ppl.SVI(guide=lambda program: None)),
        ("init", lambda fit: fit.model.fit(fit.data, init="fit.npz")),
        ("checkpoint", lambda fit: fit.model.fit(fit.data, checkpoint=True)),
        ("seed", lambda fit: fit.model.predictive_check(fit.data, seed=0.5)),
        ("seed", lambda fit: fit.score_ranking(fit.data, seed=-1)),
        ("data", lambda fit: fit.score("test.csv")),
        ("data", lambda fit: fit.why_zero(0, fit.data)),
        ("data", lambda fit: fit.predictive_check(100)),
        ("n", lambda fit: fit.recommend(["item0"], n=2.5)),
        ("lift", lambda fit: fit.recommend(["item0"], lift="no")),
        ("rows", lambda fit: fit.simulate(True)),
        ("covariates", lambda fit: fit.response("item0", {"x0": [0, 1], "x1": [0, 1, 2]})),
        ("per_unit", lambda fit: fit.exposure_effects(per_unit="no")),
        ("row_size", lambda fit: fit.associations(row_size="no")),
        ("keep", lambda fit: fit.stability("item0", keep="10%")),
        ("restarts", lambda fit: fit.diagnose("2")),
        ("raw", lambda fit: fit.to_arviz(raw="no")),
        ("items", lambda fit: fit.to_arviz(5)),
        ("path", lambda fit: fit.save(None)),
        ("path", lambda fit: ppl.load(fit)),
        ("baseline", lambda fit: ppl.compare({"a": fit}, fit.data, baseline="no")),
        ("score", lambda fit: ppl.compare({"a": fit}, fit.data, baselines=False)),
        ("data", lambda fit: ppl.cross_validate({"a": fit.model}, fit.data.to_frame())),
        ("fit", lambda fit: plots.exposure_frequency(fit.model)),
        ("vectors", lambda fit: plots.vector_map(fit)),
        ("table", lambda fit: plots.comparison({"a": fit})),
        ("check", lambda fit: plots.predictive_check(fit)),
        ("ax", lambda fit: plots.trace(fit, ax=[None, None])),
        ("colour", lambda fit: plots.ordination(fit.row_vectors(), fit.data.covariates)),
    ],
)
def test_a_slip_is_named(zie, argument, call):
    with pytest.raises((TypeError, ValueError), match=f"`{argument}`"):
        call(zie)


def test_covariates_keep_their_labels(zie):
    table = zie.data.covariates.head(3).set_axis(["c", "a", "b"])
    shuffled = {name: column.sample(frac=1, random_state=i) for i, (name, column) in enumerate(table.items())}
    expected = zie.response("item0", table)
    pd.testing.assert_frame_equal(zie.response("item0", shuffled).loc[table.index], expected)
    one_row = zie.response("item0", table.loc["a"])
    assert one_row["expected"].tolist() == pytest.approx([expected.loc["a", "expected"]], rel=1e-4)
    mixed = zie.response("item0", {"x0": table["x0"], "x1": 0.5})
    pd.testing.assert_frame_equal(mixed, zie.response("item0", table[["x0"]].assign(x1=0.5)))


def test_a_prior_is_joined_by_label_and_saved_so(zie, tmp_path):
    items = zie.items
    means = pd.Series(np.linspace(-0.5, 0.5, len(items)), items)
    given = pd.concat([means.iloc[::-1], pd.Series({"not in the data": 9.0})])
    priors = {"intercept": dist.Normal(given, 1e-3), "context": dist.Normal(given, 1e-3)}
    fit = replace(zie.model, priors=priors).fit(zie.data, BRIEF, checkpoint=tmp_path / "run.npz")
    np.testing.assert_allclose(fit.params["intercept"], means, atol=0.02)
    np.testing.assert_allclose(fit.params["context"].mean(axis=1), means, atol=0.02)
    fit.save(tmp_path / "fit.npz")
    np.testing.assert_allclose(ppl.load(tmp_path / "fit.npz").model.priors["intercept"].loc, means, atol=1e-6)

    with pytest.raises(ppl.DataError, match=r"joined by its labels.*lack 'item0'"):
        ppl.ZIE(2, priors={"intercept": dist.Normal(means.drop("item0"), 1)}).program(zie.data)
    with pytest.raises(TypeError, match="Pass an array in the data's order"):
        ppl.ZIE(2, priors={"intercept": lambda: dist.Normal(means, 1)}).fit(zie.data)


def test_a_fit_below_the_baseline_says_so(zie):
    with pytest.warns(ppl.DataWarning, match=r"worse than predicting each item by its frequency.*`learning_rate`"):
        fit = zie.model.fit(zie.data, ppl.MAP(learning_rate=300))
    assert fit.stop_reason.startswith("below baseline")
    assert ppl.compare({"ZIE": fit}, zie.data).index[0] == "popularity"
    assert diagnosis.convergence(fit.stop_reason).ok is False


def test_data_without_any_signal_raises_no_alarm(zie):
    counts = np.random.default_rng(0).permuted(zie.data.matrix.toarray(), axis=0)
    assert zie.model.fit(with_matrix(zie.data, counts)).stop_reason.startswith("converged")


def test_rows_of_one_item_are_named(zie):
    choices = np.random.default_rng(0).integers(len(zie.items), size=len(zie.data))
    data = with_matrix(zie.data, np.eye(len(zie.items))[choices])
    with warnings.catch_warnings():
        warnings.simplefilter("error", ppl.DataWarning)  # which spares the fits
        for one_each in (data, ppl.Corpus([["a"], ["b"], ["a"]])):
            with pytest.raises(ppl.DataWarning, match="Nothing occurs together"):
                ppl.ZIE(2).fit(one_each)


def test_only_a_users_own_fit_must_be_storable(zie, monkeypatch):
    def refuse(data):
        raise ppl.DataError("cannot be stored")

    monkeypatch.setattr(files, "check_storable", refuse)
    with pytest.raises(ppl.DataError, match="cannot be stored"):
        zie.model.fit(zie.data)
    assert len(replace(zie, method=BRIEF).stability("item0", keep=1)) == 1


def test_a_dense_result_is_held_once(zie, monkeypatch):
    check_dense((11_445, 11_445), "Every word of a usual vocabulary, given every other.")
    monkeypatch.setattr(evaluate, "_CELLS_AT_ONCE", 2**13)
    matrix = np.zeros((20_000, len(zie.items)))
    data = ppl.Interactions(matrix, items=zie.items, covariates=dict.fromkeys(zie.data.covariates, matrix[:, 0]))
    zie.exposure(data)  # compiles
    tracemalloc.start()
    table = zie.exposure(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.6 * table.to_numpy().nbytes


@pytest.mark.parametrize("is_shown", [True, False])
def test_long_calls_show_progress_as_the_method_asks(zie, monkeypatch, capsys, is_shown):
    monkeypatch.setattr(progress, "DELAY", 0)
    replace(zie, method=ppl.MAP(progress=is_shown)).score(zie.data)
    assert ("2400/2400" in capsys.readouterr().err) == is_shown


def test_a_routine_check_of_very_wide_data_draws_few_replicates():
    assert [replicates.affordable_replicates(10**5, n_items) for n_items in (20, 5000, 10**5)] == [20, 20, 5]


@pytest.fixture(scope="module")
def priced():
    rng = np.random.default_rng(0)
    discounts = rng.normal(0, 0.4, (400, 30))
    counts = rng.poisson(np.exp(np.linspace(-1.5, -0.2, 30) * discounts))
    data = ppl.Interactions(counts, cell_covariates={"price": discounts}, item_features={"size": rng.normal(size=30)})
    model = ppl.ZIE(1, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects("price")], structure=ppl.ItemFeatures())
    return model.fit(data, ppl.MAP(max_steps=100))


@pytest.mark.parametrize("centre", [True, False])
def test_named_items_get_pooled_slopes_where_all_would_be_too_many(priced, centre, monkeypatch):
    lazy = replace(priced, model=replace(priced.model, centre=centre), learnt=replace(priced.learnt, margins=None))
    if not centre:
        lazy = lazy.model.fit(priced.data, priced.method)
    whole = lazy.effects()
    for limit in ("QUICK_WORK", "MOST_WORK"):
        monkeypatch.setattr(regressions, limit, lazy.models.of_effects.work / 3)
    with pytest.raises(ppl.DataError, match="name up to 10 at a time in `items=`"):
        replace(lazy).effects()
    named = replace(lazy).effects(items=[29, 1])
    assert_same_table(named, whole.loc[[29, 1]])


def test_new_items_come_as_any_labelled_table(priced):
    table = pd.DataFrame({"size": [1.0, -1.0], "price": [0.1, 0.2]}, [40, 41])
    from_series = priced.with_items({"size": table["size"], "price": table["price"].iloc[::-1]})
    assert from_series.learnt.encoder.cell_columns[0].means[-2:] == pytest.approx([0.1, 0.2])
    pd.testing.assert_series_equal(from_series.params["intercept"], priced.with_items(table).params["intercept"])
    with pytest.raises(TypeError, match="indexed by its label"):
        priced.with_items({"size": [1.0], "price": [0.1]})
