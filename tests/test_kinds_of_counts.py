"""The defaults on 0s and 1s, on counts in the thousands and millions, and on baskets, of which none is empty."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl_models as ppl
from ppl_models.cli.commands import main
from ppl_models.zie.parts.counts import ExpPoisson, SoftplusPoisson
from ppl_models.zie.training.layouts.empty_rows import EmptyRows

pytestmark = pytest.mark.filterwarnings("error:This fit is worse", "error:The items' regressions have not settled")


def test_presence_is_predicted_as_often_as_it_is_seen():
    seen = np.random.default_rng(0).random((2000, 6)) < np.linspace(0.1, 0.9, 6)
    fit = ppl.ZIE(2).fit(ppl.Interactions(seen))
    assert fit.model.likelihood == ppl.Bernoulli()
    np.testing.assert_allclose(fit.predict(fit.data).mean(), seen.mean(axis=0), atol=0.02)


def test_every_fold_has_the_likelihood_of_the_whole_data():
    counts = np.random.default_rng(0).integers(2, size=(60, 4))
    counts[0, 0] = 2
    with pytest.warns(ppl.DataWarning, match="This fit is worse"):  # as a Poisson is for nearly binary data
        table = ppl.cross_validate({"ZIE": ppl.ZIE(0, exposure=ppl.Always())}, ppl.Interactions(counts), folds=2)
    assert np.isfinite(table["all"]).all()


@pytest.mark.filterwarnings("ignore:The non-zero counts vary")
@pytest.mark.parametrize("largest", [1, np.inf])
def test_the_command_line_makes_the_librarys_choice(largest, tmp_path):
    counts = pd.DataFrame(np.random.default_rng(0).negative_binomial(1, 0.2, (80, 4)), columns=list("abcd"))
    counts.clip(upper=largest).to_csv(tmp_path / "counts.csv")
    options = ["--dim", "0", "--exposure", "always", "--out", str(tmp_path / "fit.npz")]
    assert main(["zie", str(tmp_path / "counts.csv"), *options]) == 0
    expected = ppl.Bernoulli() if largest == 1 else ppl.NegativeBinomial()
    assert ppl.load(tmp_path / "fit.npz").model.likelihood == expected


@pytest.mark.parametrize("rate", [0.01, 3, 1e4, 1e6, 1e7])
def test_the_poisson_keeps_its_digits(rate):
    counts = np.unique(stats.poisson.ppf(np.linspace(0.001, 0.99999, 20), rate))
    for cell in (ExpPoisson(jnp.log(rate)), SoftplusPoisson(jnp.float32(rate))):
        expected = stats.poisson.logpmf(counts, float(cell.rate))
        np.testing.assert_allclose(cell.log_prob(counts), expected, atol=1e-5 * max(rate**0.5, 1) * 2)


@pytest.mark.parametrize("level", [1e4, 1e6])
@pytest.mark.parametrize("likelihood", [None, ppl.Poisson(), ppl.NegativeBinomial("log")], ids=repr)
def test_large_counts_are_simulated_with_their_own_spread(level, likelihood):
    means = level * np.linspace(1, 2, 6)
    data = ppl.Interactions(np.random.default_rng(0).poisson(means, (400, 6)))
    fit = ppl.ZIE(0, likelihood, ppl.Always()).fit(data)
    assert fit.stop_reason.startswith("converged")
    simulated = fit.simulate(4000).to_frame()
    np.testing.assert_allclose((simulated.mean() - means) / np.sqrt(means), 0, atol=0.2)  # a standard error is 0.05
    excess = np.mean([means / draw.get("concentration", np.inf) for draw in fit.predictive_draws], axis=0)
    np.testing.assert_allclose(simulated.std(), np.sqrt(means * (1 + excess)), rtol=0.045)  # likewise, 0.011
    assert fit.associations()["q_value"].min() > 0.05


@pytest.mark.brief_chains
def test_narrow_amounts_are_too():
    amounts = np.random.default_rng(0).gamma(40_000, 1 / 400, (400, 6))
    fit = ppl.ZIE(0, ppl.HurdleGamma(), ppl.PerItem()).fit(ppl.Interactions(amounts))
    simulated = fit.simulate(4000).to_frame().replace(0, np.nan)
    np.testing.assert_allclose(simulated.std(), 100 / np.sqrt(fit.params["concentration"]), rtol=0.045)


def test_the_default_embedding_of_large_counts_scores_as_the_truth_does():
    means = 1e6 * np.linspace(1, 2, 6)
    counts = np.random.default_rng(0).poisson(means, (400, 6))
    fit = ppl.ZIE(2).fit(ppl.Interactions(counts))
    assert fit.stop_reason.startswith("converged")
    assert fit.score(fit.data).all == pytest.approx(stats.poisson.logpmf(counts, means).mean(), abs=0.1)


CHANCES = np.linspace(0.02, 0.2, 12)


def baskets(share_of_empty, n_rows=40_000, seed=0):
    """Independent items. Only that share of the empty baskets is recorded."""
    rng = np.random.default_rng(seed)
    bought = rng.random((n_rows, len(CHANCES))) < CHANCES
    return ppl.Interactions(bought[bought.any(axis=1) | (rng.random(n_rows) < share_of_empty)])


def test_lost_empty_rows_are_found_and_no_others():
    assert EmptyRows.lost_from(baskets(0.1).matrix).chance == pytest.approx(0.1, abs=0.025)
    assert EmptyRows.lost_from(baskets(0).matrix).chance < 0.001
    for seed in range(200):
        assert EmptyRows.lost_from(baskets(1, n_rows=30 + 5 * seed, seed=seed).matrix) is None


@pytest.mark.parametrize(("share_of_empty", "method"), [(0, ppl.MAP()), (0.05, ppl.EM())], ids=repr)
@pytest.mark.brief_chains(at_any_size=True)
def test_the_chances_beside_one_item_or_none_are_those_of_held_out_baskets(share_of_empty, method):
    fit = ppl.ZIE(2).fit(baskets(share_of_empty), method)
    beside_one = pd.DataFrame({item: fit.recommend([item], 12) for item in fit.items})
    np.testing.assert_allclose(beside_one.mean(axis=1).sort_index(), CHANCES, atol=0.025)

    test = baskets(share_of_empty, seed=1)
    seen, predicted = test.to_frame().to_numpy(), fit.predict(test).to_numpy()
    for n_others in range(4):
        is_counted = seen.sum(axis=1, keepdims=True) - seen == n_others
        assert predicted[is_counted].sum() == pytest.approx(seen[is_counted].sum(), rel=0.12)  # three errors at most
    np.testing.assert_allclose(np.exp(fit.log_prob(test)), np.where(seen, predicted, 1 - predicted), atol=1e-5)
    assert fit.diagnose(restarts=0).findings["likelihood"].ok


def test_a_masked_or_an_unseen_item_may_be_what_got_a_basket_recorded():
    fit, seen = ppl.ZIE(2).fit(baskets(0)), baskets(0, 2000, seed=1).matrix.toarray()
    for n_masked in (1, 6):
        is_masked = np.broadcast_to(np.arange(12) >= 12 - n_masked, seen.shape)
        known = seen * ~is_masked
        predicted = fit.predict(ppl.Interactions(known, mask=is_masked)).to_numpy()
        is_alone = known.sum(axis=1, keepdims=True) == known
        for cells in (is_alone & is_masked, is_alone & ~is_masked):
            assert predicted[cells].sum() == pytest.approx(seen[cells].sum(), rel=0.15)  # an error is about 0.05

    with pytest.warns(ppl.DataWarning, match="has not seen"):
        beside_unseen = fit.predict(ppl.Interactions(np.eye(13)[-1:]))
    np.testing.assert_allclose(beside_unseen.iloc[0], CHANCES, atol=0.04)


@pytest.mark.parametrize("share_barren", [0.02, 0.07])
def test_barren_sites_stay_barren_among_species_that_avoid_each_other(share_barren):
    """Rows of one item are then common and rows of two rare, as if empty rows had been lost."""
    rng = np.random.default_rng(0)
    habitat = rng.choice(4, 6000, p=[(1 - share_barren) / 3] * 3 + [share_barren])
    means = np.where(habitat[:, None] == np.arange(8), 4, 0.05)
    means[habitat == 3] = 0.01
    data = ppl.Interactions(rng.poisson(means), covariates={"habitat": habitat.astype(str)})
    fit = ppl.ZIE(2, ppl.Poisson("log"), terms=[ppl.Effects()]).fit(data)
    assert fit.predict(data)[habitat == 3].mean(axis=None) < 0.04


@pytest.mark.slow
def test_the_chances_match_held_out_groceries_of_each_size(real_data):
    data = ppl.read_interactions(real_data / "groceries" / "baskets.csv", "basket", "item")
    totals = 0
    for fold in np.arange(3)[:, None] == np.arange(len(data)) % 3:
        fit, test = ppl.ZIE().fit(data.select(~fold)), data.select(fold)
        seen = test.to_frame().to_numpy()
        others = pd.cut((seen.sum(axis=1, keepdims=True) - seen).ravel(), [0, 1, 2, 3, 5, 9, 99])
        totals += (
            pd.DataFrame({"seen": seen.ravel(), "predicted": fit.predict(test).to_numpy().ravel()})
            .groupby(others)
            .sum()
        )
        assert sum(fit.recommend([item], 1).index[0] == "canned beer" for item in fit.items) < 10
    np.testing.assert_allclose(totals["predicted"], totals["seen"], rtol=0.12)
