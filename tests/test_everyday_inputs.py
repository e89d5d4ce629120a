"""Ordinary data gives the right answer, or a message that names the cause."""

import datetime
import io
import json
import sys
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppl_models as ppl
from ppl_models.cli.commands import main
from ppl_models.data.design import Design
from ppl_models.words.groups import periods

pytestmark = [pytest.mark.filterwarnings("error::ppl_models.DataWarning"), pytest.mark.brief_chains]
REGRESSION = ppl.ZIE(0, ppl.Poisson(link="log"), ppl.Always(), terms=[ppl.Effects()])


def named(message):
    return pytest.warns(ppl.DataWarning, match=message)


def words(text, **options):
    return next(iter(ppl.Corpus.from_texts([text], min_count=1, **options)))


@pytest.fixture
def write(tmp_path):
    def write(text, name="file.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


# Frames


@pytest.mark.parametrize("rearrange", [lambda df: df.sort_values("x"), lambda df: df.iloc[::-1].rename_axis("id")])
def test_position_and_label_disagree(rearrange, write):
    df = rearrange(pd.DataFrame({"x": [3, 1, 2], "a": [1, 0, 2], "text": ["b a", "c a", "a c b"]}))
    for build in (
        lambda: ppl.Interactions(df[["a"]].to_numpy(), covariates=df[["x"]]),
        lambda: ppl.Interactions(pl.from_pandas(df[["a"]]), covariates=df[["x"]]),
        lambda: ppl.read_interactions(write("a,b\n1,0\n0,1\n2,2\n"), row=False, covariates=df[["x"]]),
        lambda: ppl.read_interactions(write("a,b\nb\nc\n"), baskets=True, covariates=df[["x"]]),
        lambda: ppl.Interactions(df[["a"]].to_numpy(), unit=df["x"]),
        lambda: ppl.Interactions.from_baskets(df["text"].str.split().tolist(), {"x": df["x"]}),
        lambda: ppl.Corpus.from_texts(df["text"].tolist(), df[["x"]], 1),
        lambda: ppl.Corpus.from_texts(df["text"].tolist(), df[["x"]], 1, paragraphs=True),
    ):
        with named("Position and label disagree"):
            build()
    assert ppl.Interactions(df[["a"]].sort_index(), covariates=df[["x"]]).covariates["x"].tolist() == [3, 1, 2]


# Text


def test_new_text_keeps_every_word_that_the_fit_knows(topic_fit):
    texts = ["t0w0 " * 5 + "t1w1 t1w2 bank t1w3", "t0w0 t2w1 t2w2 t2w3"]
    cut, whole = ppl.Corpus.from_texts(texts), ppl.Corpus.from_texts(texts, min_count=1)
    assert list(cut.vocabulary) == ["t0w0"]
    pd.testing.assert_frame_equal(topic_fit.document_topics(cut), topic_fit.document_topics(whole))
    pd.testing.assert_frame_equal(topic_fit.document_topics(cut.select(1)), topic_fit.document_topics(whole.select(1)))
    pd.testing.assert_frame_equal(topic_fit.uses("bank", cut), topic_fit.uses("bank", whole))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("L'eau et l\u2019air qu'il boit aujourd'hui", {"stop_words": "french"}, "eau air boit aujourd'hui"),
        ("L'acqua dell'isola", {"stop_words": "italian"}, "acqua isola"),
        ("five o'clock", {"stop_words": "english"}, "five o'clock"),
        ("İklim iklim İçin", {"stop_words": "turkish"}, "iklim iklim"),
        ("I\u015f\u0131k I\u015eIK NASIL", {"stop_words": "turkish"}, "\u0131\u015f\u0131k \u0131\u015f\u0131k"),
        ("l'eau et l'air", {"stop_words": "french", "extra_stop_words": ["L'eau"]}, "air"),
        ("Mr. Smith #vote", {"stop_words": ["Mr.", "#vote"]}, "smith"),
        ("tea and tax", {"stop_words": pd.DataFrame({"word": ["and"]})}, "tea tax"),
        ("the Applause grew", {"stop_words": "english", "extra_stop_words": ["applause"]}, "grew"),
        ("og kaffe", {"stop_words": "danish"}, "kaffe"),
        ("我们 喜欢 北京 大学", {"phrases": ["北京 大学"]}, "我们 喜欢 北京_大学"),
        *[(f"b a, b-a b {mark} a", {"phrases": ["b a"]}, "b_a b_a b a") for mark in "।،»/•"],
    ],
)
def test_text_stop_words_and_phrases_are_prepared_alike(text, options, expected):
    assert words(text, **options) == expected.split()


def test_keywords_and_new_text_are_prepared_alike_without_the_data(tmp_path):
    corpus = ppl.Corpus.from_texts(["l'eau et l'air " * 9, "la banque et l'impôt " * 9] * 10, stop_words="french")
    fit = ppl.MMSGTopicModel(2, keywords={"tax": ["L'impôt"]}).fit(corpus)
    fit.save(tmp_path / "fit.npz", data=False)
    for same in (fit, ppl.load(tmp_path / "fit.npz")):
        assert same.document_topics(["l'impôt et l'impôt", "l'eau et l'air"]).idxmax(axis=1).tolist() == [0, 1]


def test_what_is_wrong_with_new_text_is_counted_and_placed(topic_fit):
    with named("5 of 7 tokens are unknown"):
        topic_fit.document_topics(ppl.Corpus.from_texts(["new " * 5 + "t0w0 t0w1"]))
    with pytest.raises(ppl.DataError, match="Document 1 is None"):
        topic_fit.document_topics(["t0w0", None])


def test_a_language_in_a_list_of_stop_words_is_named():
    with named("extra_stop_words"):
        words("the applause grew", stop_words=["english", "applause"])


def test_words_out_of_order_are_named(text):
    with named("bag of words"):
        ppl.Corpus([[(0, 2), (1, 1)]])
    with named("matrix of documents by words"):
        ppl.Corpus(np.eye(4, dtype=int))
    with named("sorted"):
        ppl.Corpus(map(sorted, text.corpus))


# Times


@given(st.integers(-500, 500), st.sampled_from([0.1, 0.05, 0.3, 0.001]))
def test_a_multiple_of_the_period_begins_one(first, length):
    values = pd.Series(np.arange(first, first + 10) * length).round(3)
    assert periods(values, length)[0].tolist() == values.tolist()


def test_every_kind_of_time_gives_one_answer(topic_fit):
    years = 1600 + np.arange(len(topic_fit.corpus)) // 4
    kinds = [[pd.Period(str(x), "Y") for x in years + 300], [datetime.date(x, 1, 1) for x in years]]
    for period in (None, 10):
        expected = topic_fit.prevalence(by=years, period=period)["upper"].to_numpy()
        for by in kinds:
            np.testing.assert_allclose(topic_fit.prevalence(by=by, period=period)["upper"], expected)


def test_a_quarter_of_a_year(topic_fit):
    dates = pd.date_range("2020-01-01", "2020-12-31", len(topic_fit.corpus)).tolist()
    shares = topic_fit.prevalence(by=dates, period=0.25, topics=0)
    assert shares.index.get_level_values(0).month.tolist() == [1, 4, 7, 10]
    assert len(ppl.plots.prevalence(shares).lines[0].get_xdata()) == 4
    with pytest.raises(ppl.DataError, match="whole months"):
        topic_fit.prevalence(by=dates, period=0.01)


def test_new_rows_are_checked_against_the_training_columns():
    days = [datetime.date(1600, 1, day) for day in range(1, 11)]
    table = pd.DataFrame({"date": days, "wait": pd.to_timedelta(range(10), "min"), "x": range(10)})
    encoding = Design.of_columns(table, fill_gaps=False)
    np.testing.assert_array_equal(encoding.encode(table.assign(date=list(map(str, days)))), encoding.encode(table))
    for wrong in ({"date": 2021}, {"x": pd.Timestamp("2021")}, {"wait": 60}):
        with pytest.raises(ppl.DataError, match="the training rows had a"):
            encoding.encode(table.assign(**wrong))
    with named("'x' is far outside its training range"):
        encoding.encode(table.assign(x=40))
    for wrong, advice in [
        ({"date": "25/06/2021"}, "a date, such"),
        ({"wait": "60min"}, "Timedelta"),
        ({"x": "06:30"}, "6.5"),
    ]:
        with pytest.raises(ppl.DataError, match=advice):
            encoding.encode(table.assign(**wrong))


def test_a_time_zone_on_one_side_only_is_named():
    local = pd.DataFrame({"time": pd.date_range("2020-01-01", periods=9, freq="D")})
    zoned = local.assign(time=local["time"].dt.tz_localize("Asia/Tokyo"))
    for old, new in [(local, zoned), (zoned, local), (zoned, local.astype(str))]:
        with named("time zone.*read as UTC"):
            Design.of_columns(old, fill_gaps=False).encode(new)
    encoding = Design.of_columns(zoned, fill_gaps=False)
    np.testing.assert_array_equal(encoding.encode(zoned.astype(str)), encoding.encode(zoned))


# Covariates


@pytest.fixture(scope="module")
def sites():
    rng = np.random.default_rng(0)
    habitat = np.tile(["wood", "field", "marsh"], 100)
    counts = rng.poisson(np.where(habitat == "wood", 4, 2)[:, None], (300, 4))
    return counts, pd.DataFrame({"habitat": habitat, "x": rng.normal(size=300)})


@pytest.mark.filterwarnings("ignore:Under")
@pytest.mark.parametrize("columns", [None, "~ habitat"])
def test_a_mistyped_level_is_named_and_leaves_the_others_alone(sites, columns):
    counts, table = sites
    data = ppl.Interactions(counts, covariates=table.assign(habitat=["Wood", *table["habitat"][1:]]))
    with named("'Wood', 'wood'|Under"):
        effects = replace(REGRESSION, terms=[ppl.Effects(columns)]).fit(data).effects()
    wood = effects.xs("habitat=wood", level="covariate")
    assert wood["lower"].min() > 0.25
    np.testing.assert_allclose(wood["effect"], np.log(2) * (1 if columns else 2 / 3), atol=0.15)


def test_what_is_constant_has_no_effect_and_an_order_is_kept(sites):
    counts, table = sites
    habitat = pd.Categorical(table["habitat"], ["wood", "field", "marsh"], ordered=True)
    with named("is constant"):
        data = ppl.Interactions(counts, covariates=table.assign(habitat=habitat, year=[0.3, 0.1 + 0.2] * 150, crew="a"))
        fit = REGRESSION.fit(data)
        effects, draws = fit.effects().loc[0], fit.to_arviz(draws=20).posterior["effect"]
    assert draws.sel(covariate="year").isnull().all()
    assert draws.sel(covariate="x").notnull().all()
    assert list(effects.index[:3]) == ["habitat=wood", "habitat=field", "habitat=marsh"]
    assert list(effects.index[effects.isna().all(axis=1)]) == ["year", "crew=a"]


def test_items_that_are_never_or_always_seen_are_named(sites):
    counts, table = sites
    presence = pd.DataFrame(1.0 * (counts > 2), columns=list("abcd")).assign(never=0, always=1, unknown=0)
    mask = presence.eq(9).assign(unknown=True)
    data = ppl.Interactions(presence, covariates=table, mask=mask, unit=np.arange(300) // 3)
    fit = ppl.ZIE(0, ppl.Bernoulli(), ppl.Occupancy("~ 1"), terms=[ppl.Effects(["x"])]).fit(data)
    with named("'unknown' have no recorded cell|'never', 'always' were never seen, or always") as caught:
        fit.effects()
    assert len(caught) == 2
    with named("'never', 'always', 'unknown' never vary"):
        assert set(fit.associations().dropna().index.unique("item")) == set("abcd")
    for answer in (fit.occupancy, fit.exposure_by_item):
        with named("'never', 'unknown' were never seen in training|detection is below") as caught:
            answer()
        assert "never seen in training" in str(caught[0].message)


def test_a_known_group_or_unit_in_another_type_is_that_one(sites):
    data = ppl.Interactions(sites[0], covariates={"site": np.arange(300) // 3, "crew": np.arange(300) % 7}, unit="site")
    fit = replace(REGRESSION, exposure=ppl.Occupancy("~ 1"), terms=[ppl.Effects("~ (1|crew)")]).fit(data)
    fit.expected(covariates={"crew": [0, 99]})
    with pytest.raises(ValueError, match="'crew' is a category"):
        ppl.plots.response_curve(fit, 0, "crew")
    known, as_text, new = fit.expected(covariates={"crew": [5, "05", 99]}).to_numpy()
    assert list(known) == list(as_text) != list(new)
    known, as_text, new = (list(fit.recommend([], covariates={"site": x, "crew": 0})) for x in (2, "2", "new"))
    assert known == as_text != new


def test_occupancy_from_few_second_visits_is_named(sites):
    with named("Only 1 of the units had a second visit"):
        ppl.ZIE(0, exposure=ppl.Occupancy()).program(ppl.Interactions(sites[0], unit=[0, *range(299)]))


def test_doubtful_covariates_and_idle_arguments_are_named(sites):
    counts, table = sites
    data = ppl.Interactions(counts, covariates=table.assign(twice=2 * table["x"], id=np.arange(300) // 3), unit="id")
    with named("'x', 'twice' follow from one another"):
        REGRESSION.program(data)
    with named("'id' names the units"):
        replace(REGRESSION, terms=[ppl.Effects(["id"])]).program(data)


def test_a_misspelt_cell_covariate_and_an_idle_window_are_named(sites):
    data = ppl.Interactions(sites[0], cell_covariates={"price": np.random.default_rng(0).random((300, 4))})
    with named("`window` is for a corpus"):
        fit = replace(REGRESSION, terms=[ppl.Effects(["price"])], window=9).fit(data)
    with named("no covariate 'Price'"):
        fit.simulate({"Price": [0.5]})
    in_cents = ppl.Interactions(sites[0], cell_covariates={"price": 100 * data.cell_covariates["price"]})
    with named("'price' is far outside its training range"):
        fit.predict(in_cents)


def test_cross_validation_passes_over_a_level_of_one_row(sites):
    counts, table = sites
    data = ppl.Interactions(counts, covariates=table.assign(habitat=["dune", *table["habitat"][1:]]))
    with named("not scored: 0"):
        scores = ppl.cross_validate({"regression": REGRESSION}, data, folds=2)
    assert scores.index[0] == "regression"


def test_independent_items_have_no_lift():
    present = np.random.default_rng(0).random((3000, 20)) < 0.15
    fit = ppl.ZIE(2, ppl.Bernoulli()).fit(ppl.Interactions(present[present.any(axis=1)]))
    np.testing.assert_allclose(fit.recommend([0, 1], 18, lift=True), 1, atol=0.25)


def test_too_little_text_gives_no_sure_answer_and_says_so(text):
    corpus = ppl.Corpus([*text.corpus.select(range(20)), ["once", "t0w0"]], {"speaker": [1] * 21})
    with named("'rare' occur under 5 times"):
        fit = ppl.MMSGTopicModel(4, keywords={"rare": ["once"]}).fit(corpus)
    with named("one document or unit each"):
        assert fit.prevalence("speaker", unit="speaker")["lower"].isna().all()
    with named("'once' has too few uses"):
        assert fit.senses("once")["stability"].isna().all()


def test_very_many_new_items_do_not_become_a_mask(sites, monkeypatch):
    data = ppl.Interactions(sites[0], item_features={"mass": [1.0, 2, 3, 4]})
    fit, new = ppl.ZIE(2, structure=ppl.ItemFeatures()).fit(data), pd.DataFrame({"mass": [2.5]}, [4])
    masked = fit.with_items(new)
    monkeypatch.setattr("ppl_models.zie.fit._MOST_MASKED", 100)
    with named("keeps no training data"):
        bare = fit.with_items(new)
    assert not bare.has_data
    pd.testing.assert_series_equal(bare.recommend([0]), masked.recommend([0]))


# Files


def test_items_picks_the_counts_of_a_wide_table(write):
    path = write("site,elev,Wren,jay,farm\na,100,1,0,x\nb,250,0,2,y\n")
    data = ppl.read_interactions(path, items=["wren", "jay"], unit="farm")
    assert (list(data.items), data.covariates["elev"].tolist(), list(data.unit)) == (
        ["Wren", "jay"],
        [100, 250],
        ["x", "y"],
    )
    with pytest.raises(ppl.DataError, match="no column 'owl'"):
        ppl.read_interactions(path, items=["owl"])
    path = write("site,elev,wren\na,100,1\nb,250,0\n")
    with named("`items=`"):
        ppl.read_interactions(path, covariates=path)


@pytest.mark.parametrize("marker", ["NA", "-9999", ""])
def test_unknown_cells_are_masked(write, marker):
    wide, long = f"site,y.1,y.2\na,1,{marker}\nb,0,2\n", f"site,y,n\na,y.1,1\na,y.2,{marker}\nb,y.2,2\n"
    for text, columns in ((wide, ()), (long, ("site", "y", "n"))):
        data = ppl.read_interactions(write(text), *columns, unknown=marker)
        np.testing.assert_array_equal(data.to_frame(), [[1, np.nan], [0, 2]])
    if marker:
        with pytest.raises(ppl.DataError, match=f"unknown='?{marker}"):
            ppl.read_interactions(write(wide))


def test_unknown_is_matched_by_its_meaning(write, tmp_path):
    pd.DataFrame({"site": ["a", "b"], "y": [1, None], "z": [1, 2]}).to_parquet(tmp_path / "file.parquet")
    for path, marker in [(write("site,y,z\na,1.0,1\nb,999.0,2\n"), 999), (tmp_path / "file.parquet", "NA")]:
        np.testing.assert_array_equal(ppl.read_interactions(path, unknown=marker).to_frame(), [[1, 1], [np.nan, 2]])
    with named("masks only counts, and 'elev' holds it too"):
        ppl.read_interactions(write("site,y,elev\na,1,-999\nb,-999,2\n"), items=["y"], unknown=-999)


def test_a_row_that_saw_nothing_as_r_and_pandas_have_it(write):
    frame = pd.DataFrame({"camera": ["c1", "c2", "c3"], "species": ["fox", None, "deer"], "n": [1, None, 1]})
    path, columns = write(frame.to_csv(index=False, na_rep="NA")), ("camera", "species")
    for data in (
        ppl.read_interactions(path, *columns, "n"),
        ppl.read_interactions(path, *columns, unknown="NA"),
        ppl.Interactions.from_frame(frame, *columns, "n"),
        ppl.Interactions.from_frame(pl.from_pandas(frame), *columns),
    ):
        np.testing.assert_array_equal(data.to_frame(), [[1, 0], [0, 0], [0, 1]])
    with named("line 3: 'NA' was read as an item"):
        ppl.read_interactions(path, *columns)
    with pytest.raises(ppl.DataError, match="'species' is empty at index 1"):
        ppl.Interactions.from_frame(frame.fillna({"n": 2}), *columns, "n")


@pytest.mark.parametrize("value", ["count", None])
def test_a_row_that_saw_nothing(write, value):
    data = ppl.read_interactions(write("camera,species,count\nc1,fox,1\nc2,,\nc3,deer,1\n"), "camera", "species", value)
    assert data.to_frame().sum(axis=1).to_dict() == {"c1": 1, "c2": 0, "c3": 1}
    with pytest.raises(ppl.DataError, match="line 3: column 'species' is empty"):
        ppl.read_interactions(write("camera,species,count\nc1,fox,1\nstray\nc3,deer,1\n"), "camera", "species", value)


@pytest.mark.parametrize(
    "text", ["site,a,b,Total,c\nx,1,2,3,7\ny,0,1,1,5\n", "site,a,b\nx,1,2\nNorth Total,1,2\ny,5,1\n"]
)
def test_totals_in_the_middle_are_named(write, text):
    with named("Total' is named like a total"):
        ppl.read_interactions(write(text))


@pytest.mark.parametrize("name", ["Total North", "North (total)", "Zwischensumme", "TotalCount", "小計"])
def test_a_total_is_known_by_its_name_and_its_numbers(write, name):
    with named("is named like a total"):
        ppl.read_interactions(write(f"site,a,b\nx,1,2\nw,3,1\n{name},4,3\ny,5,1\n"))
    with named("is a total of the others"):
        data = ppl.read_interactions(write(f"site,a,b,{name},c\nx,1,1,4,2\ny,2,2,5,1\n"))
    assert list(data.items) == ["a", "b", "c"]


def test_a_film_is_no_total(write):
    assert ppl.read_interactions(write("user,Up,Total Recall,Jaws,Summer\nx,1,2,2,2\ny,2,1,5,5\n")).shape == (2, 4)


@pytest.mark.parametrize("month", ["2024/04", "04/2024", "Apr 2024", "2024Q2"])
def test_months_and_quarters_are_dates(write, month):
    assert metadata(write, month, month).tolist() == [pd.Timestamp("2024-04-01")] * 2


def metadata(write, *cells):
    return ppl.read_corpus(write("when,text\n" + "".join(f"{x},b a\n" for x in cells)), 1).metadata["when"]


def test_dates(write):
    local = metadata(write, "2023-12-31T20:00-05:00", "2023-06-01T10:00+02:00")
    assert local.tolist() == [pd.Timestamp("2023-12-31 20:00"), pd.Timestamp("2023-06-01 10:00")]
    assert metadata(write, "25-01-2023", "26-02-2024").tolist() == [
        pd.Timestamp("2023-01-25"),
        pd.Timestamp("2024-02-26"),
    ]
    assert metadata(write, "2024-01", "2024-02").dt.month.tolist() == [1, 2]
    assert metadata(write, "2010-11", "2011-12").tolist() == ["2010-11", "2011-12"]
    with named("two digits"):
        metadata(write, "1/20/61", "1/20/99")
    with named("year first or last"):
        metadata(write, "24-01-15", "24-02-16")


def test_more_header_lines_are_named(write):
    with named(r"skip_lines=\[2, 3\]"):
        metadata(write, "How old are you?", "QID1", 31, 45)


def test_numbers_in_json_strings(write):
    path = write("\n".join(json.dumps({"text": "b a", "year": year}) for year in ("1990", 1991)), "file.jsonl")
    assert ppl.read_corpus(path, 1).metadata["year"].tolist() == [1990, 1991]


def test_a_formula_without_a_value_below_a_short_row(tmp_path):
    book = openpyxl.Workbook()
    for line in (["site", "a", "b"], ["x", 1], ["y", 2, "=B3*2"], ["z", 1, 1]):
        book.active.append(line)
    book.save(tmp_path / "file.xlsx")
    with pytest.raises(ppl.DataError, match="C3 has no stored value"):
        ppl.read_interactions(tmp_path / "file.xlsx")


def test_each_guessed_encoding_is_named(write, tmp_path):
    write(("Le garçon a mangé une crème brûlée à côté de la fenêtre. " * 9).encode("latin-1"), "a.txt")
    write(("Příliš žluťoučký kůň úpěl ďábelské ódy, řekl člověk. " * 9).encode("cp1250"), "b.txt")
    with named("cp125") as caught:
        ppl.read_corpus(tmp_path)
    assert [x in str(w.message) for x, w in zip(("cp1252", "cp1250"), caught, strict=True)] == [True, True]


def test_mixed_features_of_a_10x_folder_are_named(write, tmp_path):
    write("%%MatrixMarket matrix coordinate integer general\n2 1 1\n1 1 3\n", "matrix.mtx")
    write("AAAC\n", "barcodes.tsv")
    write("e1\tCD3E\tGene Expression\ne2\tCD3\tAntibody Capture\n", "features.tsv")
    with named("Antibody Capture"):
        ppl.read_interactions(tmp_path)


def test_other_programs_files_are_named(write, tmp_path):
    pd.DataFrame({"a": [1]}).to_stata(tmp_path / "file.dta")
    with pytest.raises(ppl.DataError, match=r"pandas\.read_stata"):
        ppl.read_interactions(tmp_path / "file.dta")
    with pytest.raises(ppl.DataError, match="RTF file"):
        ppl.read_corpus(write(r"{\rtf1 some words}", "file.rtf"))
    with pytest.raises(ppl.DataError, match="Word file"):
        ppl.read_corpus(write(b"PK\x03\x04\0\0", "file.docx"))


# Output


def test_vectors_are_saved_under_the_home_folder(topic_fit, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    topic_fit.vectors.save_word2vec("~/v.txt")
    assert "bank" in (tmp_path / "v.txt").read_text()


def test_the_command_prints_to_a_narrow_encoding(text, write, tmp_path, monkeypatch):
    path = write("\n".join(map(" ".join, text.corpus)).replace("w", "ж"), "file.txt")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["mmsg", str(path), "--topics", "4", "--dim", "2", "--out", str(tmp_path / "fit.npz")]) == 0


def test_a_missing_font_is_named(topic_fit):
    with named("font.family"):
        ppl.plots.topics(topic_fit.topic_table().assign(name="北京"))
