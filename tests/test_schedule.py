"""The short schedule for costly steps, which wide matrices and text get."""

import numpy as np
import pytest

import ppl_models as ppl
from ppl_models.zie.training.layouts.batches import ZeroBlocks


def test_a_short_fit_scores_as_a_full_one_and_repeats(survey_split, zie):
    train, test = survey_split
    model = ppl.ZIE(4, zero_samples=16)
    fit, again = model.fit(train), model.fit(train)
    np.testing.assert_array_equal(fit.vectors.values, again.vectors.values)
    full = zie.score(test)
    assert fit.score(test).all == pytest.approx(full.all, abs=full.all_se)
    assert fit.history["phase"].iloc[-1] == "refit"


@pytest.mark.parametrize("max_steps", [30, 150])
def test_the_last_stretch_stays_within_max_steps(survey_split, max_steps):
    fit = ppl.ZIE(4, zero_samples=16).fit(survey_split[0], ppl.MAP(max_steps=max_steps))
    steps = fit.history["step"].diff().fillna(fit.history["step"])
    assert 0 < steps[fit.history["phase"] == "refit"].sum() <= max_steps
    assert fit.stop_reason.startswith("max_steps")


def test_only_items_that_stand_out_get_a_block_of_their_own():
    nothing = (np.zeros(0, int),) * 3
    for counts, widths in ((np.full(100, 7), [10]), (1000 // np.arange(1, 101), [5, 5])):
        blocks = ZeroBlocks(counts, 10, 20).draw(nothing, nothing, 20, 1.0, np.random.default_rng(0))
        assert [block.items.shape[-1] for block in blocks] == widths
