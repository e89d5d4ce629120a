"""What users hold in a session: an index is never dropped, and a type is never taken for a category."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppl_models as ppl
from ppl_models.core.labels import item_positions
from ppl_models.data.baskets import count_baskets
from ppl_models.data.design import Design

pytestmark = [pytest.mark.filterwarnings("error::ppl_models.DataWarning"), pytest.mark.brief_chains]


@given(st.permutations(range(4)), st.permutations(range(4)))
def test_whatever_has_an_index_is_joined_by_it(ids, order):
    lists = pd.Series([[f"item{i}"] for i in ids], pd.Index(ids, name="id"))
    ages = pd.Series([10 * i for i in order], order, name="age")
    as_column = ages.rename_axis("id").reset_index()
    for table in (ages, ages.to_frame(), {"age": ages}, {"age": ages.to_dict()}, as_column, pl.from_pandas(as_column)):
        for data in (ppl.Interactions.from_baskets(lists, table), ppl.Interactions(lists, covariates=table)):
            assert data.covariates["age"].tolist() == [10 * int(item[4:]) for item in data.to_frame().idxmax(axis=1)]
        corpus = ppl.Corpus(lists, table)
        assert corpus.metadata["age"].tolist() == [10 * int(words[0][4:]) for words in corpus]
    assert ppl.Interactions(lists, unit=ages).unit.to_dict() == ages.to_dict()


def test_a_dict_may_mix_columns_with_and_without_an_index_or_hold_lines():
    texts = {"x": ["a"], "y": ["b"]}
    mixed = {"year": pd.Series({"y": 2, "x": 1}), "party": ["p", "q"]}
    lines = {"y": {"year": 2, "party": "q"}, "x": {"year": 1, "party": "p"}}
    for metadata in (mixed, lines):
        assert ppl.Corpus(texts, metadata).metadata.to_dict("list") == {"year": [1, 2], "party": ["p", "q"]}


def test_a_default_index_beside_ids_from_1_is_named():
    with pytest.warns(ppl.DataWarning) as caught:
        ppl.Corpus({1: ["a"], 2: ["b"]}, pd.DataFrame({"year": [1, 2]}))
    assert "only numbers its lines" in str(caught[0].message)


@pytest.mark.parametrize(
    "baskets",
    [
        [["tea", "jam", ""], ["tea", np.nan, None]],
        np.array([["tea", "jam"], ["tea", " "]]),
        pd.DataFrame([["tea", "jam"], ["tea", None]]),
        [pd.Series({"tea": 1, "jam": 1}), pd.Series(["tea"], [7])],
        pl.Series([["tea", "jam"], ["tea"]]),
    ],
)
def test_padding_is_no_item(baskets):
    assert ppl.Interactions.from_baskets(baskets).to_frame().to_dict("list") == {"tea": [1, 1], "jam": [1, 0]}


def test_pairs_are_named():
    with pytest.warns(ppl.DataWarning, match=r"dict\(basket\)"):
        ppl.Interactions.from_baskets([[("tea", 2)], [("jam", 1)]])


def test_counts_after_groupby():
    counts = pd.DataFrame({"r": [5, 5, 2], "i": ["a", "b", "a"]}).groupby(["r", "i"]).size().rename("n")
    for data in (ppl.Interactions(counts), ppl.Interactions.from_frame(counts, "r", "i", "n")):
        assert data.to_frame().to_dict() == {"a": {2: 1, 5: 1}, "b": {2: 0, 5: 1}}


def test_select_takes_one_label_or_a_condition():
    data = ppl.Interactions([[1, 0], [0, 2], [3, 3]], ["1", "2", "12"], ["item0", "item1"])
    assert data.select("12", items="item0").to_frame().to_dict() == {"item0": {"12": 3}}
    assert list(ppl.Corpus({"1": ["a"], "2": ["b"], "12": ["c"]}).select("12")) == [["c"]]
    numbered = ppl.Interactions([[1], [2], [3]])
    assert list(numbered.select(pd.Series([True, False, False], [2, 1, 0])).rows) == [2]


def test_recommend_reads_baskets_as_a_fit_does(zie):
    counts = {"item0": 2, "item3": 1}
    pd.testing.assert_series_equal(zie.recommend(pd.Series(counts)), zie.recommend(counts))
    many = zie.recommend(pd.Series([["item0"], ["item1"]], [9, 4]), 3, pd.DataFrame({"x0": [-2, 2]}, [4, 9]))
    np.testing.assert_allclose(many[9], zie.recommend(["item0"], 3, {"x0": 2}), rtol=1e-5)
    with pytest.raises(ppl.DataError, match="No column 'xo'"):
        zie.recommend([["item0"], ["item1"]], covariates={"xo": [1, 2]})
    for baskets in ({"item0": 0.5}, [{"item0": 0.5}, {"item1": 1}]):
        with pytest.raises(ppl.DataError, match="whole numbers"):
            zie.recommend(baskets)


def test_a_series_of_numbers_is_counts_unless_it_is_a_column_of_labels():
    def counts(baskets):
        return ppl.Interactions.from_baskets(baskets).to_frame().to_dict("list")

    assert counts([pd.Series({40: 2, 17: 1}), pd.Series([40, 40]).value_counts()]) == {40: [2, 2], 17: [1, 0]}
    films = pd.Series([17, 17, 40, 40], name="film")
    assert counts([piece for _, piece in films.groupby([1, 1, 1, 2])]) == {17: [2, 0], 40: [1, 1]}
    with pytest.warns(ppl.DataWarning, match=r"`\.to_dict\(\)` if they are counts"):
        assert counts([pd.Series({40: 2, 17: 1}, name="n")]) == {2: [1], 1: [1]}
    with pytest.warns(ppl.DataWarning, match="if they are counts"):
        count_baskets([pd.Series({0: 2, 1: 1})], pd.RangeIndex(5))
    assert ppl.Interactions([pd.Series([1, 0]), pd.Series([3, 1])]).matrix.toarray().tolist() == [[1, 0], [3, 1]]


def test_a_column_of_ids_is_no_covariate():
    baskets = pd.Series([["a"], ["b"]], pd.Index([7, 9], name="id"))
    data = ppl.Interactions.from_baskets(baskets, pd.DataFrame({"id": [9, 7], "age": [2, 1]}))
    assert data.covariates.to_dict() == {"age": {7: 1, 9: 2}}


def test_margins_are_left_out_of_masked_long_and_nested_tables():
    long = pd.DataFrame({"r": [1, 1, 2, 2, 3], "i": list("ababa"), "n": [1, 2, 3, 4, 5]})
    table = long.pivot_table("n", "r", "i", "sum", margins=True)
    for build in (
        lambda: ppl.Interactions(table, mask=table.isna()),
        lambda: ppl.Interactions(table, mask=table.isna().to_numpy()),
        lambda: ppl.Interactions.from_frame(table.fillna(0).stack().rename("n"), "r", "i", "n"),
        lambda: ppl.Interactions(long.pivot_table(["n"], "r", "i", "sum", 0, margins=True)),
    ):
        with pytest.warns(ppl.DataWarning, match="is a total of the others"):
            data = build()
        assert data.matrix.toarray().tolist() == [[1, 2], [3, 4], [5, 0]]
        assert data.rows.dtype == np.int64
        assert len(data.summary()["dropped or merged"]) == 2
    assert ppl.Interactions(pd.DataFrame({"good": [1], "all": [1]})).shape == (1, 2)


DAYS = [datetime.date(2024, 1, day) for day in (1, 2, 4)]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (DAYS, "date"),
        (pd.array(DAYS, pd.ArrowDtype(pa.date32())), "date"),
        (pd.PeriodIndex(DAYS, freq="D"), "date"),
        ([Decimal(1), Decimal(2), 4], "number"),
        ([datetime.time(6), datetime.time(6, 30), datetime.time(7, 30)], "time of day"),
        (pd.Series([datetime.timedelta(x) for x in (1, 2, 4)], dtype=object), "duration"),
    ],
)
def test_quantities_of_every_type(values, kind):
    data = ppl.Interactions([[1], [1], [1]], covariates={"x": values})
    assert data.summary()["covariates read as"] == {"x": kind}
    x = np.array([1, 2, 4])
    np.testing.assert_allclose(
        Design.of_columns(data.covariates, False).encode(data.covariates)[:, 0], (x - x.mean()) / x.std(), rtol=1e-5
    )


def test_a_category_with_a_level_for_most_rows_is_named():
    with pytest.warns(ppl.DataWarning, match="5 levels in 6 rows"):
        Design.of_columns(pd.DataFrame({"x": ["1 km", "2 km", "3 km", "4 km", "5 km", "1 km"]}), False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: data.drop_rare(0.05), "`min_rows` must be a count"),
        (lambda data: data.split(seed="a"), "`seed`"),
        (lambda data: ppl.Interactions("counts.csv"), "read_interactions"),
        (lambda data: ppl.Interactions(data.matrix, rows="ab"), "`rows`"),
        (lambda data: ppl.Interactions(data.matrix, covariates="rows.csv"), "`covariates` must be a table"),
        (lambda data: ppl.Interactions.from_frame("long.csv", "r", "i"), "`frame`"),
        (lambda data: ppl.Interactions.from_baskets([[["a", 1]]]), "no label"),
        (lambda data: ppl.Interactions.from_frame(pd.DataFrame({"r": [1], "i": [["a"]]}), "r", "i"), "`explode`"),
        (lambda data: item_positions(data.items, np.eye(2, dtype=int), "items"), "`items` must be one flat list"),
        (lambda data: item_positions(data.items, [[0], [1]], "items"), "`items` must be one flat list"),
        (lambda data: ppl.Corpus([[["a"]]]), "holds lists"),
        (lambda data: ppl.Corpus([["a"]], min_count=0.1), "`min_count`"),
        (lambda data: ppl.Corpus.from_texts(["a"], tokenizer="spacy"), "`tokenizer`"),
        (lambda data: ppl.read_corpus(["a.txt"]), "path of a file"),
        (lambda data: ppl.simulate_corpus(2.5), "`documents`"),
    ],
)
def test_slips_get_our_own_message(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(ppl.Interactions([[1, 0], [0, 2]]))
