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
        (plots.response_curve, zie_svi, "item0", "x0"),
        (plots.associations, zie_svi.associations()),
        (plots.ordination, zie_svi.row_vectors()),
        (plots.ordination, zie_svi.row_vectors(), zie_svi.data.covariates["x0"]),
        (plots.ordination, zie_svi.row_vectors(), zie_svi.data.covariates["x0"] > 0),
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


@pytest.mark.parametrize("n", [30, 90])
def test_labels_of_crowded_points_do_not_overlap(n):
    values = np.repeat(np.eye(3), n // 3, axis=0) + np.random.default_rng(0).normal(0, 0.01, (n, 3))
    labels = pd.Index([f"a long label {i}" for i in range(n)])
    ax = ppl.plots.vector_map(Vectors(labels, values), labels)
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) == n
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_a_map_shows_the_most_frequent_labels_and_the_variance_explained():
    values = np.column_stack([np.resize([1, -1], 40), np.zeros(40)])
    ax = ppl.plots.vector_map(Vectors(pd.RangeIndex(40), values, frequency=np.arange(40.0)))
    assert {int(text.get_text()) for text in ax.texts} == set(range(10, 40))
    assert "100%" in ax.get_xlabel()
    assert "(0%)" in ax.get_ylabel()


def test_the_association_matrix_shows_each_discovery_under_its_labels(zie):
    table = zie.associations()
    ax = ppl.plots.associations(table, n=8)
    names = [label.get_text() for label in ax.get_yticklabels()]
    expected = table["effect"].where(table["q_value"] <= 0.05).unstack().loc[names, names]
    assert expected.notna().any(axis=None)
    np.testing.assert_allclose(ax.images[0].get_array().filled(np.nan), expected)
