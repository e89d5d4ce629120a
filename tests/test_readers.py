import gzip
import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import io, sparse

import ppl_models as ppl
from ppl_models.data.corpus import token_covariates
from ppl_models.data.readers import files

COUNTS = "list,species,count\n1,hot dog,2\n1,NA,1\n2,007,1200\n2,crème,1\n3,=1+1,4\n3,41481282915,1\n"
LISTS = "list,hour,cover\n3,7.25,wood\n1,6.5,field\n2,,NA\n"
ITEMS = ["hot dog", "NA", "007", "crème", "=1+1", "41481282915"]


def german(text):
    return text.replace(",", ";").replace(".", ",")


def read(folder, save, **options):
    for name, text in (("counts", COUNTS), ("lists", LISTS)):
        (folder / name).write_bytes(save(text))
    return ppl.read_interactions(folder / "counts", "list", "species", "count", folder / "lists", **options)


def assert_clean(data):
    assert (list(data.rows), list(data.items)) == ([1, 2, 3], ITEMS)
    assert data.matrix.toarray().tolist() == [[2, 1, 0, 0, 0, 0], [0, 0, 1200, 1, 0, 0], [0, 0, 0, 0, 4, 1]]
    np.testing.assert_array_equal(data.covariates["hour"], [6.5, np.nan, 7.25])
    assert data.covariates["cover"].tolist() == ["field", "NA", "wood"]


@pytest.mark.filterwarnings("ignore:.*(read as cp1252|taken for a total)")
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: german(text).encode(),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: german(text).encode("cp1252"),
        lambda text: gzip.compress(text.encode()),
        lambda text: ("Survey of 2024, final\n\n" + text.replace("\n2", "\n,,\n\n2")).encode(),
        lambda text: text.replace("species", " Species ").replace("list", "LIST").replace(",", ", ").encode(),
        lambda text: re.sub(r"(?m)^(\d),", r"\1.0,", text).replace("t d", "t\u00a0d").encode(),
        lambda text: (text + "Total,,1209\n").encode(),
        lambda text: text.replace("\n", ",\n").replace("1200", "1 200").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, save):
    assert_clean(read(tmp_path, save))


@pytest.mark.parametrize("kind", ["xlsx", "parquet"])
def test_excel_and_parquet(tmp_path, kind):
    counts = pd.DataFrame({"list": [1, 1, 2], "species": ["NA", "007", "NA"], "count": [2, 1, 3]})
    path = tmp_path / f"counts.{kind}"
    (counts.to_excel if kind == "xlsx" else counts.to_parquet)(path, index=False)
    assert ppl.read_interactions(path, "list", "species", "count").to_frame().to_dict() == {
        "NA": {1: 2, 2: 3},
        "007": {1: 1, 2: 0},
    }


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ('"1,200"', r"line 4: '1,200'.*decimal="),
        ("X", "line 4: column 'count' holds 'X'"),
        ("1,200", "line 4, has a value"),
    ],
)
def test_a_doubtful_cell_names_its_line(tmp_path, cell, message):
    with pytest.raises(ppl.DataError, match=message):
        read(tmp_path, lambda text: text.replace("1200", cell).encode())


def test_decimal_settles_the_doubt(tmp_path):
    assert_clean(read(tmp_path, lambda text: text.replace("1200", '"1,200"').encode(), decimal="."))


@given(
    st.lists(st.text("abé,;\"' 0", min_size=1).map(lambda s: f"x{s}y"), min_size=2, max_size=4, unique=True),
    st.sampled_from(",;\t|"),
    st.integers(0, 9),
)
def test_wide_tables_round_trip(tmp_path_factory, items, sep, seed):
    wide = pd.DataFrame(np.random.default_rng(seed).poisson(1, (3, len(items))), ["p", "q", "r"], items).astype(float)
    wide.to_csv(path := tmp_path_factory.mktemp("wide") / "wide.csv", sep=sep)
    pd.testing.assert_frame_equal(ppl.read_interactions(path).to_frame(), wide)


def test_matrix_market(tmp_path):
    io.mmwrite(tmp_path / "m.mtx", sparse.coo_array([[0, 2], [1, 0]]))
    assert ppl.read_interactions(tmp_path / "m.mtx").matrix.toarray().tolist() == [[0, 2], [1, 0]]


def test_every_layout_of_a_corpus(tmp_path):
    table = pd.DataFrame({"Text": ["Tax, cut.", "tax bill"], "year": [1990, 2000]})
    table.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "b.jsonl").write_text("".join(json.dumps(record) + "\n" for record in table.to_dict("records")))
    (tmp_path / "c.txt.gz").write_bytes(gzip.compress(b"Tax, cut.\r\n\r\ntax bill\r\n"))
    (tmp_path / "d").mkdir()
    for i, text in enumerate(table["Text"]):
        (tmp_path / "d" / f"{i}.txt").write_text(text)
    for path in tmp_path.iterdir():
        corpus = ppl.read_corpus(path, min_count=1)
        assert list(corpus) == [["tax", "cut"], ["tax", "bill"]]
        assert corpus.metadata.to_dict("list") == ({"year": [1990, 2000]} if path.stem in "ab" else {})
    (tmp_path / "d" / "scan.pdf").write_bytes(b"%PDF")
    with pytest.warns(ppl.DataWarning, match="scan.pdf"):
        ppl.read_corpus(tmp_path / "d", min_count=1)


def test_conllu_counts_only_real_words(tmp_path):
    lines = ["1-2 Don't _ _", "1 Do do AUX", "2 n't not PART", "2.1 go go VERB", "3 , , PUNCT", "4 go go VERB"]
    content = "# newdoc id = d\n" + "".join("\t".join(line.split() + ["_"] * 6) + "\n" for line in lines)
    (tmp_path / "a.conllu").write_text(content)
    corpus = ppl.read_corpus(tmp_path / "a.conllu", min_count=1)
    assert (list(corpus.ids), list(corpus)) == (["d"], [["do", "n't", "go"]])
    assert token_covariates(corpus, [])["previous_tag"].tolist() == ["<start>", "AUX", "PUNCT"]


def test_movielens(tmp_path):
    (tmp_path / "u.data").write_text("1\t1\t5\t0\n1\t2\t2\t0\n2\t2\t3\t0\n2\t3\t4\t0\n")
    (tmp_path / "u.user").write_text("1|24|M|writer|85711\n2|53|F|other|94043\n3|9|F|none|0\n")
    (tmp_path / "u.item").write_bytes("1|Café|x\n2|Twin|x\n3|Twin|x\n".encode("latin-1"))
    data = ppl.datasets.movielens(tmp_path, min_count=1)
    assert data.to_frame().to_dict("list") == {"Café": [3, 0, 0], "Twin #2": [0, 1, 0], "Twin #3": [0, 2, 0]}
    assert data.covariates["age"].tolist() == [24, 53, 9]


def test_a_file_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1000)
    (tmp_path / "big.txt.gz").write_bytes(gzip.compress(b"a " * 1000))
    with pytest.raises(ppl.DataError, match=r"big\.txt\.gz holds more than"):
        ppl.read_corpus(tmp_path / "big.txt.gz")


def test_a_long_document_in_a_cell_is_whole(tmp_path):
    pd.DataFrame({"text": ["a, b. " * 50_000, "b"], "year": [1, 2]}).to_csv(tmp_path / "long.csv", index=False)
    assert ppl.read_corpus(tmp_path / "long.csv").n_tokens == 100_001


def test_ebird(tmp_path):
    def write(name, *lines):
        (tmp_path / name).write_text("".join(line.replace("|", "\t") + "\t\n" for line in lines))
        return tmp_path / name

    sampling = write(
        "sampling.txt",
        "SAMPLING EVENT IDENTIFIER|GROUP IDENTIFIER|ALL SPECIES REPORTED|OBSERVATION DATE|"
        "TIME OBSERVATIONS STARTED|DURATION MINUTES|TRIP COMMENTS",
        'S1||1|2020-02-01|06:30:00|20|"an open quote',
        "S2||0|2020-02-02|07:00:00|5|",
        "S3|G1|1|2020-02-03|08:00:00|60|",
        "S4|G1|1|2020-02-03|08:00:00|60|",
        "S5||1|2020-02-04|||",
    )
    observations = write(
        "ebd.txt",
        "SAMPLING EVENT IDENTIFIER|CATEGORY|COMMON NAME|OBSERVATION COUNT",
        *("S1|issf|Junco|2", "S1|issf|Junco|3", "S1|species|Crow|X", "S1|spuh|gull sp.|9", "S2|species|Owl|1"),
        *("S3|species|Crow|4", "S4|species|Crow|4", "S4|species|Junco|1"),
    )
    with pytest.warns(ppl.DataWarning, match="1 incomplete.*1 copies.*1 records.*1 counts of X"):
        data = ppl.read_ebird(observations, sampling)
    assert (list(data.rows), list(data.items)) == (["S1", "G1", "S5"], ["Junco", "Crow"])
    np.testing.assert_array_equal(data.to_frame(), [[5, np.nan], [1, 4], [0, 0]])
    np.testing.assert_array_equal(data.covariates[["hour", "day_of_year"]], [[6.5, 32], [8, 34], [np.nan, 35]])
    with pytest.warns(ppl.DataWarning):
        assert ppl.read_ebird(observations, sampling, uncounted="one").to_frame().loc["S1", "Crow"] == 1


def test_labels_that_look_alike_are_reported(tmp_path):
    (tmp_path / "a.csv").write_text("r,i\n1,Crow\n2,CROW\n")
    with pytest.warns(ppl.DataWarning, match="'Crow', 'CROW'"):
        ppl.read_interactions(tmp_path / "a.csv", "r", "i")


def test_dates_are_read_unless_they_are_in_doubt(tmp_path):
    def dates(first, second):
        (tmp_path / "a.csv").write_text(f"text,date\na,{first}\nb,{second}\n")
        return ppl.read_corpus(tmp_path / "a.csv", 1).metadata["date"].astype(str).tolist()

    for pair in [
        ("1990-01-15", "2000-11-03"),
        ("15.01.1990", "03.11.2000"),
        ("1/15/1990", "11/3/2000"),
        ("15 Jan 1990", "3 Nov 2000"),
    ]:
        assert dates(*pair) == ["1990-01-15", "2000-11-03"]
    with pytest.warns(ppl.DataWarning, match="line 2.*day or its month first"):
        assert dates("01/02/1990", "03/11/2000") == ["01/02/1990", "03/11/2000"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_end_only_at_line_ends(tmp_path, encoding):
    (path := tmp_path / "lines.txt.gz").write_bytes(
        gzip.compress("crème brûlée\r\n\r\nà\x85la\rcarte".encode(encoding))
    )
    corpus = ppl.read_corpus(path, 1)
    assert list(corpus) == [["crème", "brûlée"], ["à", "la"], ["carte"]]


def test_damaged_utf8_is_not_taken_for_another_encoding(tmp_path):
    (path := tmp_path / "cut.txt").write_bytes("crème brûlée\nà la crêpe\ncaf".encode() + b"\xc3")
    with pytest.raises(ppl.DataError, match="line 3, is not valid utf-8"):
        ppl.read_corpus(path, 1)
    with pytest.raises(ppl.DataError, match="no encoding 'utf9'"):
        ppl.read_corpus(path, 1, encoding="utf9")


def test_lines_take_metadata(tmp_path):
    (path := tmp_path / "lines.txt").write_text("a b\n\nc d\n")
    assert ppl.read_corpus(path, 1, metadata={"year": [1, 2]}).metadata["year"].to_dict() == {0: 1, 1: 2}


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
@pytest.mark.parametrize("content", ["", "\n \n"])
def test_an_empty_file_of_json_is_named(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(ppl.DataError, match=f"{name} is empty"):
        ppl.read_corpus(tmp_path / name)


@pytest.mark.parametrize(("name", "header"), [("a.txt", ""), ("a.csv", "text\n")])
def test_a_code_fence_is_no_document(tmp_path, name, header):
    (tmp_path / name).write_text(f"```\n{header}tax tea\ntea\n```\n")
    with pytest.warns(ppl.DataWarning, match="line 1, .*code fence, and left out"):
        assert list(ppl.read_corpus(tmp_path / name, 1)) == [["tax", "tea"], ["tea"]]


@pytest.mark.parametrize("paragraphs", [False, True])
def test_a_comment_above_texts_is_no_document_and_headings_stay(tmp_path, paragraphs):
    (path := tmp_path / "a.txt").write_text('```text title="a"\n# Exported: 2020\ntax tea\n\ntea\n```\n')
    with pytest.warns(ppl.DataWarning, match="taken for a note"):
        assert list(ppl.read_corpus(path, 1, paragraphs=paragraphs)) == [["tax", "tea"], ["tea"]]
    path.write_text("# One\n\ntax\n\n# Two\n\ntea\n")
    assert len(ppl.read_corpus(path, 1, paragraphs=paragraphs)) == 4


@pytest.mark.parametrize("labels", [["1.1", "1.10"], ["01", "1"]])
def test_numbers_that_differ_only_in_spelling_stay_apart_or_are_named(tmp_path, labels):
    pd.DataFrame({"text": "tea", "speaker": labels, "dose": labels}).to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.warns(ppl.DataWarning, match="column 'dose'.*some are equal"):
        assert ppl.read_corpus(path, 1).metadata.nunique().tolist() == [2, 1]


@pytest.mark.parametrize("options", [{"stop_words": {"money": ["tax"]}}, {"phrases": ["income tax*"]}], ids=str)
def test_a_list_of_words_is_never_read_in_part(options):
    with pytest.raises(ppl.DataError, match=r"dict of lists|no wildcards"):
        ppl.Corpus.from_texts(["income tax and income taxes"], min_count=1, **options)
