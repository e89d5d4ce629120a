from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import ppl_models as ppl
from ppl_models.core.vectors import Vectors


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_every_plot_draws_on_the_axes_it_is_given(zie_svi, topic_fit, survey_split):
    check, plots = zie_svi.predictive_check(replicates=5), ppl.plots
    for plot, *arguments in [
        (plots.trace, zie_svi),
        (plots.trace, topic_fit),
        (plots.vector_map, zie_svi.vectors),
        (plots.exposure_frequency, zie_svi),
        (plots.exposure_effects, zie_svi, "x0"),
        (plots.predictive_check, check),
        (plots.predictive_check, check, "row_total"),
        (plots.senses, topic_fit.senses("bank")),
        (plots.sense_shares, topic_fit.senses("bank", by="group")),
        (plots.comparison, ppl.compare({"$x_$": zie_svi}, survey_split[1])),
    ]:
        figure, ax = plt.subplots()
        assert plot(*arguments, ax=ax) is ax
        figure.canvas.draw()
        assert ax.has_data()


def test_a_trace_shows_each_chain(topic_fit):
    lines = [line.get_ydata() for line in ppl.plots.trace(topic_fit).lines]
    np.testing.assert_array_equal(lines, topic_fit.history["log_joint"].unstack())


def test_labels_of_crowded_points_do_not_overlap():
    values = np.repeat(np.eye(3), 10, axis=0) + np.random.default_rng(0).normal(0, 0.01, (30, 3))
    ax = ppl.plots.vector_map(Vectors(pd.Index([f"a long label {i}" for i in range(30)]), values))
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) == 30
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
