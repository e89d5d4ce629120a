import os
from functools import cache

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.stats import special_ortho_group

import ppl_models as ppl
from ppl_inference.posterior import aligning_rotations
from simulated_surveys import survey, with_everything

IS_OLD = az.__version__.startswith("0.")


def test_a_point_estimate_is_one_labelled_draw(zie):
    posterior = zie.to_arviz(items=["item0", "item3"])["posterior"]
    assert dict(posterior["exposure_weights"].sizes) == {"chain": 1, "draw": 1, "item": 24, "covariate": 3}
    assert posterior["similarity"].sel(pair="item0 ~ item3").item() == pytest.approx(
        zie.vectors.similarity("item0", "item3")
    )
    assert "embedding" not in posterior


def test_warm_up_stays_apart_from_the_draws(topic_fit):
    data, history = topic_fit.to_arviz(), topic_fit.history["log_joint"].unstack().to_numpy()
    np.testing.assert_array_equal(data["warmup_sample_stats"]["log_joint"], history[:, :15])
    np.testing.assert_array_equal(data["sample_stats"]["log_joint"], history[:, 15:])
    assert np.isfinite(az.summary(data, var_names=["log_joint"]).loc["log_joint", "r_hat"])


def test_every_fit_goes_through_netcdf(zie, zie_svi, grid, tmp_path):
    for i, fit in enumerate([zie, zie_svi, *grid.values()]):
        data = fit.to_arviz()
        data.to_netcdf(str(tmp_path / f"{i}.nc"))
        again = az.from_netcdf(str(tmp_path / f"{i}.nc"))
        for name, values in data["posterior"].data_vars.items():
            np.testing.assert_array_equal(again["posterior"][name], values)


def test_rotated_draws_are_aligned_before_they_are_averaged():
    a, b = np.random.default_rng(0).normal(size=(2, 6, 3))
    rotations = special_ortho_group.rvs(3, size=8, random_state=0)
    draws = np.vstack([a, b]) @ rotations
    mean = (draws @ aligning_rotations(draws)).mean(axis=0)
    np.testing.assert_allclose(mean[:6] @ mean[6:].T, a @ b.T, atol=1e-9)


def test_a_draw_is_the_same_sweep_in_every_group(text):
    fit = ppl.MMSGTopicModel(4, 2, 0.1, 0.1, 1).fit(text.corpus.select(range(20)), ppl.Gibbs(draws=40, keep=10))
    data = fit.to_arviz(predictive=True)
    stats = data["sample_stats"]
    assert {data[group].sizes["draw"] for group in ("posterior", "sample_stats", "posterior_predictive")} == {10}
    np.testing.assert_array_equal(stats["lp"], data["posterior"]["log_joint"])
    np.testing.assert_array_equal(stats["lp"], fit.history["log_joint"].unstack()[stats["sweep"].values[0]])


def test_a_topic_model_has_no_log_likelihood_and_compare_finds_topics_only_where_there_are_some(text, topic_fit):
    with pytest.raises(ValueError, match=r"Use `ppl\.compare`"):
        topic_fit.to_arviz(log_likelihood=True)
    shuffled = ppl.Corpus(np.random.default_rng(0).permutation(np.concatenate(list(text.corpus))).reshape(200, -1))
    for corpus, has_topics in ((text.corpus, True), (shuffled, False)):
        train, test = corpus.split(0.2)
        one = ppl.compare({k: ppl.MMSGTopicModel(k, 2).fit(train) for k in (1, 4)}, test).loc[1]
        assert (abs(one["difference"]) > 2 * one["difference_se"]) == has_topics


@cache
def exports():
    """Of the right likelihood for some clumped counts, and of a wrong one."""
    data = survey(0, rows=60, species=6)[0]
    parts = {"exposure": ppl.Covariates(["effort"], row_size=False), "terms": [ppl.Effects(["height"])]}
    right, wrong = (ppl.ZIE(0, x("log"), **parts).fit(data) for x in (ppl.NegativeBinomial, ppl.Poisson))
    return data, {
        "NegativeBinomial": right.to_arviz(draws=200, log_likelihood=True, predictive=True, prior=True),
        "Poisson": wrong.to_arviz(draws=200, log_likelihood=True),
    }


def panels():
    """Those of the open figures. It closes them."""
    figures = [plt.figure(number) for number in plt.get_fignums()]
    if folder := os.environ.get("PPL_MODELS_PICTURES"):
        figures[-1].savefig(f"{folder}/{len(os.listdir(folder))}.png", dpi=45)
    plt.close("all")
    return [ax for figure in figures for ax in figure.axes if ax.axison]


def has_marks(ax):
    lines = [line.get_ydata() for line in ax.lines]
    return any(np.isfinite(np.float64(y)).any() for y in lines) or bool(ax.patches or ax.collections)


@pytest.mark.filterwarnings("ignore:.*Pareto")
def test_the_usual_tables_work_on_counts():
    data, found = exports()
    export = found["NegativeBinomial"]
    summary = az.summary(export, round_to=3)
    assert summary.index[summary.isna().any(axis=1)].str.fullmatch(r"effect.*effort]|exposure_effect.*height]").all()
    assert summary["r_hat"].median() < 1.05
    assert list(az.compare(found).index) == ["NegativeBinomial", "Poisson"]
    assert az.loo(export, pointwise=True).pareto_k.size == len(data)
    sensitivity = az.psens(export)["effect"] if IS_OLD else az.psense_summary(export, var_names=["effect"])["prior"]
    assert 0 < sensitivity.max() < 0.5

    counts = export["posterior_predictive"]["counts"]
    assert counts.dims == ("chain", "draw", "row", "item") == export["prior_predictive"]["counts"].dims
    np.testing.assert_array_equal(export["observed_data"]["counts"], data.to_frame())
    assert counts.mean().item() == pytest.approx(data.matrix.mean(), rel=0.25)
    assert export["prior"]["shared_effects"].std().item() == pytest.approx(2, rel=0.2)


@pytest.mark.parametrize(
    ("old", "new", "arguments"),
    [
        ("plot_trace", "plot_trace", {"var_names": ["effect", "intercept_scale"], "coords": {"covariate": "height"}}),
        ("plot_rank", "plot_rank", {"var_names": ["exposure_effect"], "coords": {"covariate": "effort"}}),
        ("plot_ppc", "plot_ppc_dist", {}),
        ("plot_ppc", "plot_ppc_rootogram", {"var_names": ["counts"], "coords": {"item": 2}}),
        (
            "plot_ppc",
            "plot_ppc_dist",
            {"var_names": ["counts"], "group": "prior" if IS_OLD else "prior_predictive"},
        ),
    ],
)
def test_the_usual_plots_have_no_blank_panel(old, new, arguments):
    plt.close("all")
    getattr(az, old if IS_OLD else new)(exports()[1]["NegativeBinomial"], **arguments)
    drawn = panels()
    assert drawn
    assert all(map(has_marks, drawn))


@pytest.mark.brief_chains
def test_the_rows_of_the_counts_are_not_the_units_of_the_likelihood_and_a_masked_cell_has_none(tmp_path):
    data = with_everything()
    fit = ppl.ZIE(0, ppl.Binomial(4), ppl.PerItem()).fit(data)
    fit.to_arviz(draws=8, log_likelihood=True, predictive=True).to_netcdf(str(tmp_path / "draws.nc"))
    export = az.from_netcdf(str(tmp_path / "draws.nc"))
    assert export["log_likelihood"].sizes["row"] == data.unit.nunique()
    np.testing.assert_array_equal(export["posterior_predictive"]["counts"][0, 0].isnull(), data.mask.toarray() != 0)
