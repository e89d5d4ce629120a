from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import ppl_models as ppl
from ppl_models.core.vectors import Vectors

pytestmark = pytest.mark.brief_chains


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
        (plots.topics, topic_fit.topic_table()),
        (plots.prevalence, topic_fit.prevalence(by="group")),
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


def by_document(fit, values):
    return pd.Series(np.resize(values, len(fit.corpus)), fit.corpus.ids, name="when")


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture(params=["senses", "topics"])
def plot_shares(request, topic_fit):
    if request.param == "senses":
        return lambda by, **options: ppl.plots.sense_shares(topic_fit.senses("bank", by=by, **options))
    return lambda by, **options: ppl.plots.prevalence(topic_fit.prevalence(by=by, **options), [0, 1])


def test_years_have_whole_ticks(plot_shares, topic_fit):
    ax = plot_shares(by_document(topic_fit, [2008, 2009, 2010]))
    ax.figure.canvas.draw()
    assert {"2008", "2009", "2010"} <= {label.get_text() for label in ax.get_xticklabels()}
    assert all(tick % 1 == 0 for tick in ax.get_xticks())


def test_a_period_is_drawn_where_its_documents_are(plot_shares, topic_fit):
    ax = plot_shares(by_document(topic_fit, [1790, 1798, 1800, 1828]), period=30)
    assert ax.lines[0].get_xdata().tolist() == [1794, 1814]


@pytest.mark.parametrize("labels", [(1, 2, 3), ("a", "b", "c"), pd.date_range("2001", periods=3, tz="CET")])
def test_a_group_of_one_unit_is_hollow_and_off_the_line(plot_shares, topic_fit, labels):
    groups = by_document(topic_fit, list(labels[:2]))
    groups[topic_fit.uses("bank")["document"][0]] = labels[2]
    ax = plot_shares(groups)
    ax.figure.canvas.draw()
    sure, lone = ax.lines[:2]
    assert (len(sure.get_xdata()), len(lone.get_xdata()), lone.get_markerfacecolor()) == (2, 1, "none")
    assert legend_of(ax)[-1] == "one unit: no interval"


def test_a_label_that_starts_with_an_underscore_stays_in_the_legend(topic_fit, zie):
    assert legend_of(ppl.plots.prevalence(topic_fit.prevalence("group"), {0: "_a", 1: "b"})) == ["_a", "b"]
    rows = zie.row_vectors()
    assert legend_of(ppl.plots.ordination(rows, np.resize(["_x", "y"], len(rows)))) == ["_x", "y"]


def test_replicates_that_are_all_alike_make_a_visible_bar(zie):
    check = zie.predictive_check(replicates=5)
    check.replicated["zero_share"][:] = check.observed["zero_share"] + 0.2 + 1e-6 * np.arange(5)
    ax = ppl.plots.predictive_check(check)
    (bar,) = (bar for bar in ax.patches if bar.get_height())
    assert bar.get_width() > np.ptp(ax.get_xlim()) / 40
    assert sorted(legend_of(ax)) == ["observed", "replicated"]


def test_topics_are_drawn_largest_first_under_their_words(topic_fit):
    table = topic_fit.topic_table()
    ax, largest = ppl.plots.topics(table, n=3), table.nlargest(3, "share")
    bars = sorted(ax.patches, key=lambda bar: bar.get_y())
    np.testing.assert_allclose([bar.get_width() for bar in bars], largest["share"])
    assert ax.get_yticklabels()[0].get_text().startswith(f"{largest.index[0]}: {largest['words'].iloc[0][0]}")
    assert ax.get_title() == "The 3 largest of 10 topics"
    with pytest.raises(ValueError, match="1 to 7"):
        ppl.plots.prevalence(topic_fit.prevalence("group"), table)


@pytest.mark.parametrize(("units", "is_in_view"), [(2, False), (3, True)])
def test_only_the_interval_of_two_units_may_run_off_the_top(units, is_in_view):
    index = pd.MultiIndex.from_product([["a", "b"], [0]], names=["party", "topic"])
    table = pd.DataFrame({"share": 0.01, "lower": 0.0, "upper": [0.02, 0.9], "units": [10, units]}, index)
    assert (ppl.plots.prevalence(table).get_ylim()[1] >= 0.9) == is_in_view
