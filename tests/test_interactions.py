import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

import ppl_models as ppl
from ppl_models.data.design import Design

COUNTS = arrays(int, array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=6), elements=st.integers(0, 3))


@given(COUNTS)
def test_every_form_gives_the_same_matrix(counts):
    forms = counts, counts.tolist(), sparse.csc_array(counts), sparse.coo_matrix(counts), pd.DataFrame(counts)
    for form in (*forms, pd.DataFrame(counts).astype(pd.SparseDtype(int, 0))):
        np.testing.assert_array_equal(ppl.Interactions(form).to_frame(), counts)
    long = pd.DataFrame(counts).rename_axis(index="r", columns="i").stack().rename("x").reset_index()
    np.testing.assert_array_equal(ppl.Interactions.from_frame(long, "r", "i", "x").to_frame(), counts)


@given(COUNTS, st.floats(0.01, 0.99), st.integers(0, 9))
def test_split_partitions_rows_and_keeps_covariates_aligned(counts, share, seed):
    data = ppl.Interactions(counts, covariates={"total": counts.sum(axis=1)})
    train, test = data.split(share, seed)
    assert min(len(train), len(test)) >= 1
    np.testing.assert_array_equal(pd.concat([train.to_frame(), test.to_frame()]).sort_index(), counts)
    np.testing.assert_array_equal(test.covariates["total"], test.matrix.sum(axis=1))
    assert test.rows.equals(data.split(share, seed)[1].rows)


@pytest.mark.parametrize("wrap", [np.array, sparse.csr_array])
@pytest.mark.parametrize("value", [-1, np.nan, np.inf])
def test_bad_values_are_named(wrap, value):
    with pytest.raises(ppl.DataError, match=f"Row 'q', item 'a' holds {value}"):
        ppl.Interactions(wrap([[1, 0], [value, 2]]), ["p", "q"], ["a", "b"])


def test_a_wrong_shape_suggests_a_transpose():
    with pytest.raises(ppl.DataError, match=r"\(3, 5\).*\(3, 3\).*transpose"):
        ppl.Interactions(np.ones((3, 5)), items=["a", "b", "c"])


def test_stored_zeros_are_zeros_and_the_input_is_untouched():
    matrix = sparse.csr_array(([0.0, 2.0], [0, 1], [0, 2]))
    assert ppl.Interactions(matrix).matrix.nnz == 1
    assert matrix.nnz == 2


def test_repeats_are_summed_and_reported():
    long = pd.DataFrame({"r": ["p", "p", "q"], "i": ["a", "a", "b"], "x": [1, 2, 5]})
    with pytest.warns(ppl.DataWarning, match="1 entries repeat"):
        data = ppl.Interactions.from_frame(long, "r", "i", "x")
    assert data.to_frame().loc["p", "a"] == 3


def test_a_negative_value_cannot_hide_in_a_sum():
    with pytest.raises(ppl.DataError, match="holds -1"):
        ppl.Interactions.from_frame(pd.DataFrame({"r": [0, 0], "i": [0, 0], "x": [2, -1]}), "r", "i", "x")


def test_covariates_join_by_id_and_no_row_is_lost():
    long, table = pd.DataFrame({"r": ["p", "q"], "i": ["a", "b"]}), pd.DataFrame({"h": [3, 2, 1]}, ["z", "q", "p"])
    data = ppl.Interactions.from_frame(long, "r", "i", covariates=table)
    assert data.covariates["h"].to_dict() == {"p": 1, "q": 2, "z": 3}
    assert data.to_frame().loc["z"].tolist() == [0, 0]
    with pytest.warns(ppl.DataWarning, match="'z'"):
        ppl.Interactions(np.eye(2), ["p", "q"], covariates=table)
    with pytest.raises(ppl.DataError, match="set_index"):
        ppl.Interactions.from_frame(long, "r", "i", covariates=table.reset_index())


def test_baskets_of_every_kind():
    data = ppl.Interactions.from_baskets(basket for basket in [{"b", "a"}, ["a", "a"], {"c": 4}, []])
    assert data.to_frame().to_dict("list") == {"a": [1, 2, 0, 0], "b": [1, 0, 0, 0], "c": [0, 0, 4, 0]}
    with pytest.raises(ppl.DataError, match="list of item labels"):
        ppl.Interactions.from_baskets(["milk"])


def test_masked_cells_may_hold_nan_and_are_aligned_by_label():
    wide = pd.DataFrame({"a": [1, np.nan], "b": [0, 2]})
    data = ppl.Interactions(wide, mask=wide.isna()[["b", "a"]])
    pd.testing.assert_frame_equal(data.to_frame(), wide.astype(float))
    assert data.select([1]).mask.toarray().tolist() == [[True, False]]


def test_a_huge_dense_table_is_refused():
    with pytest.raises(ppl.DataError, match="GB"):
        ppl.Interactions(sparse.csr_array((50_000, 20_000))).to_frame()


def test_new_rows_are_encoded_with_the_training_scales_and_levels():
    encoding = Design.of_columns(pd.DataFrame({"m": [1e6, 3e6], "c": ["x", "y"]}), fill_gaps=False)
    assert encoding.names == ["m", "c=x", "c=y"]
    assert encoding.encode(pd.DataFrame({"c": ["y"], "m": [4e6]})).tolist() == [[2, 0, 1]]
    with pytest.raises(ppl.DataError, match="Row 'r' has 'c' = 'z'"):
        encoding.encode(pd.DataFrame({"c": ["z"], "m": [0]}, ["r"]))
    with pytest.raises(ppl.DataError, match="'m' is missing for row 'r'"):
        encoding.encode(pd.DataFrame({"c": ["x"], "m": [np.nan]}, ["r"]))


def test_gaps_dates_and_constants():
    table = pd.DataFrame({"m": [1, np.nan, 3], "d": pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-03"]), "k": 7})
    with pytest.warns(ppl.DataWarning, match="'k' is constant"):
        encoding = Design.of_columns(table, fill_gaps=True)
    z = np.sqrt(1.5)
    np.testing.assert_allclose(encoding.encode(table), [[-1, 0, -z, 0], [0, 1, 0, 0], [1, 0, z, 0]], rtol=1e-6)


def test_what_users_already_hold():
    wide, expected = {"a": [1, 0], "b": [2, 1]}, [[1, 2], [0, 1]]
    long, side = (
        pl.DataFrame({"r": [0, 0, 1], "i": ["a", "b", "b"], "x": [1, 2, 1]}),
        pl.DataFrame({"r": [1, 0], "h": [6, 5]}),
    )
    baskets = [["a", "b", "b"], ["b"]]
    from_polars = ppl.Interactions.from_frame(long, "r", "i", "x", side)
    for data in (ppl.Interactions(pl.DataFrame(wide)), from_polars, *map(ppl.Interactions, (baskets, iter(baskets)))):
        assert (list(data.items), data.matrix.toarray().tolist()) == (["a", "b"], expected)
    assert from_polars.covariates["h"].tolist() == [5, 6]


def test_cleaning_is_explicit_and_the_summary_tells_of_it():
    counts = np.array([[90_000, 1, 0], [0, 2, 0], [0, 0, 0], [3, 1, 1]])
    data = ppl.Interactions(counts, items=["fuel", "b", "c"], covariates={"h": [1, np.nan, 2, 3]})
    summary = data.summary()
    assert summary[["share of zeros", "empty rows", "one-item rows"]].tolist() == [0.5, 1, 1]
    assert (summary["outlying items"], summary["missing covariates"]) == (["fuel"], {"h": 1})
    clean = data.drop_rare(2).cap(2)
    assert clean.matrix.toarray().tolist() == [[2, 1], [0, 2], [0, 0], [2, 1]]
    assert clean.summary()["dropped or merged"] == ["1 items in under 2 rows dropped", "2 values capped at 2"]
    np.testing.assert_array_equal(data.binarize().to_frame(), counts > 0)
    np.testing.assert_array_equal(data.to_frame(), counts)
    assert data.summary()["dropped or merged"] == []


def test_a_printed_summary_shows_how_each_covariate_was_read():
    covariates = pd.DataFrame({f"a rather long name {i}": [1, 2] for i in range(5)} | {"habitat": ["wood", "fen"]})
    summary = ppl.Interactions(np.eye(2), covariates=covariates).summary()
    assert isinstance(summary, pd.Series)
    assert "habitat: category (2 levels)" in str(summary)
    assert "..." not in str(summary)
