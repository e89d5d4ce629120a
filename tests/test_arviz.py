import arviz as az
import numpy as np
import pytest
from scipy.stats import special_ortho_group

from ppl_inference.posterior import align


def test_a_point_estimate_is_one_labelled_draw(zie):
    posterior = zie.to_arviz(items=["item0", "item3"])["posterior"]
    assert dict(posterior["exposure_weights"].sizes) == {"chain": 1, "draw": 1, "item": 24, "covariate": 3}
    assert posterior["similarity"].sel(pair="item0 ~ item3").item() == pytest.approx(
        zie.vectors.similarity("item0", "item3")
    )
    assert "embedding" not in posterior


def test_svi_draws_agree_with_the_effects_table(zie_svi):
    draws = zie_svi.to_arviz()["posterior"]["exposure_weights"].sel(item="item2", covariate="x1")
    row = zie_svi.exposure_effects(0.5).loc["item2", "x1"]
    np.testing.assert_allclose(draws.quantile([0.25, 0.75]), row[["lower", "upper"]], rtol=1e-5)
    assert row["lower"] < row["effect"] < row["upper"]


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
    rotations = special_ortho_group.rvs(3, size=8, random_state=0).reshape(2, 4, 3, 3)
    means = {site: x.mean(axis=(0, 1)) for site, x in align({"a": a @ rotations, "b": b @ rotations}).items()}
    np.testing.assert_allclose(means["a"] @ means["b"].T, a @ b.T, atol=1e-9)
