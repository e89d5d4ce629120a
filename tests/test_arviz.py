import arviz as az
import numpy as np
import pytest
from scipy.stats import special_ortho_group

import ppl_models as ppl
from ppl_inference.posterior import aligning_rotations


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
    data = fit.to_arviz(log_likelihood=True, predictive=True)
    stats = data["sample_stats"]
    assert {data[group].sizes["draw"] for group in ("posterior", "sample_stats", "log_likelihood")} == {10}
    np.testing.assert_array_equal(stats["lp"], data["posterior"]["log_joint"])
    np.testing.assert_array_equal(stats["lp"], fit.history["log_joint"].unstack()[stats["sweep"].values[0]])


@pytest.mark.filterwarnings("ignore:.*Pareto")
@pytest.mark.parametrize("method", [ppl.Gibbs(draws=40, keep=10), ppl.Gibbs(draws=25, chains=1)], ids=repr)
def test_loo_and_compare_work_on_few_draws(text, method):
    corpus = text.corpus.select(range(20))
    fits = {k: ppl.MMSGTopicModel(k, 2, 0.1, 0.1, 1).fit(corpus, method) for k in (1, 4)}
    with pytest.warns(ppl.DataWarning, match="even in shuffled text. Use `ppl.compare`"):
        exports = {str(k): fit.to_arviz(log_likelihood=True) for k, fit in fits.items()}
    assert list(az.compare(exports).index) == ["4", "1"]


def test_too_few_draws_for_loo_are_named(topic_fit):
    with pytest.warns(UserWarning, match="at least 25 draws, and this fit has 12. Raise `draws`"):
        topic_fit.to_arviz(log_likelihood=True)
