"""Files of counts and covariates as people save them: each gives the clean file's result, or a named cause."""

import gzip
import inspect
import re
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import io, sparse

import ppl_models as ppl
from ppl_models.core.errors import quietly
from ppl_models.data.readers import files

pytestmark = pytest.mark.filterwarnings("error::ppl_models.DataWarning")
WIDE = pd.DataFrame([[2, 0, 1], [0, 3, 1], [5, 1, 0], [1, 1, 4]], list("abcd"), ["wren", "crow", "jay"], float)
BODY = "a,2,0,1\nb,0,3,1\nc,5,1,0\nd,1,1,4\n"
CLEAN = "site,wren,crow,jay\n" + BODY


@pytest.fixture
def save(tmp_path):
    def write(text, name="counts.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def assert_wide(data, expected=WIDE):
    assert data.to_frame().to_dict() == expected.to_dict()


def assert_settled_by_an_argument(message):
    named = set(re.findall(r"`(\w+)=", str(message)))
    assert named
    assert named <= set(inspect.signature(ppl.read_interactions).parameters)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('"wren" "crow" "jay"\n' + re.sub(r"([a-d])", r'"\1"', BODY).replace(",", " "), {}),
        ("wren\tcrow\tjay\n" + BODY.replace(",", "\t"), {}),
        ('"wren","crow","jay"\n' + BODY, {}),
        (CLEAN.replace(",", "   "), {}),
        (CLEAN.replace(",", "::"), {"sep": "::"}),
        (BODY, {"names": ["site", "wren", "crow", "jay"]}),
        (WIDE.rename_axis("site").reset_index().to_csv(), {"row": "site"}),
        (WIDE.rename_axis("site").reset_index().to_csv(), {}),
        (WIDE.to_csv(), {"row": "site"}),
        (WIDE.rename_axis("Unnamed: 0").reset_index().to_csv(), {}),
        (WIDE.T.to_csv(), {"transpose": True}),
        (CLEAN + "e,1", {"skip_lines": [6]}),
    ],
)
def test_wide_tables_as_programs_write_them(save, text, options):
    assert_wide(ppl.read_interactions(save(text), **options))


@pytest.mark.parametrize(
    "frame",
    [WIDE, WIDE.rename_axis("site"), WIDE.reset_index(), WIDE.map(Decimal), WIDE.mask(WIDE == 0).astype("Int64")],
)
def test_parquet_reads_as_csv_does(tmp_path, frame):
    frame.to_parquet(tmp_path / "a.parquet")
    assert_wide(ppl.read_interactions(tmp_path / "a.parquet"))


def test_parquet_keeps_an_index_of_numbers_unless_a_column_has_the_ids(tmp_path):
    (numbered := WIDE.set_axis([7, 3, 9, 4])).to_parquet(tmp_path / "a.parquet")
    assert_wide(ppl.read_interactions(tmp_path / "a.parquet"), numbered)
    WIDE.reset_index().set_axis([7, 3, 9, 4]).to_parquet(tmp_path / "a.parquet")
    assert_wide(ppl.read_interactions(tmp_path / "a.parquet"))


def test_a_wide_table_with_no_ids_is_refused(save):
    path = save(WIDE.to_csv(index=False))
    with pytest.raises(ppl.DataError, match=r"first column of .* 'wren'.*`row=False`"):
        ppl.read_interactions(path)
    assert_wide(ppl.read_interactions(path, row=False), WIDE.reset_index(drop=True))
    with pytest.raises(ppl.DataError, match=r"line 3, repeats.*`row=False`"):
        ppl.read_interactions(save("wren,crow\n1,2\n1,0\n"))


@pytest.mark.parametrize("name", ["Grand Total", "All", "Gesamtergebnis"])
def test_margins_are_left_out_whatever_their_name(save, name):
    table = WIDE.assign(**{name: WIDE.sum(axis=1)})
    table.loc[name] = table.sum()
    for read in (lambda: ppl.read_interactions(save(table.to_csv())), lambda: ppl.Interactions(table)):
        with pytest.warns(ppl.DataWarning, match="total"):
            data = read()
        assert_wide(data)
        assert len(data.summary()["dropped or merged"]) == 2
    assert_wide(ppl.read_interactions(save(table.to_csv()), keep_totals=True), table)
    assert_wide(ppl.Interactions(table, items=table.columns), table)


def test_margins_of_long_tiny_and_rounded_tables(save):
    table = WIDE.assign(Total=WIDE.sum(axis=1))
    table.loc["Total"] = table.sum()
    stacked = save(table.stack().rename_axis(["r", "i"]).rename("n").to_csv())
    with pytest.warns(ppl.DataWarning, match="'Total' is a total.*`keep_totals=True`"):
        assert_wide(ppl.read_interactions(stacked, "r", "i", "n"))
    assert_wide(ppl.read_interactions(stacked, "r", "i", "n", keep_totals=True), table)
    with pytest.warns(ppl.DataWarning, match="total"):
        assert ppl.read_interactions(save("r,i,n\n1,a,2\n2,b,1\nSumme,,3\n"), "r", "i", "n").shape == (2, 2)
    with pytest.warns(ppl.DataWarning, match="total"):
        assert ppl.read_interactions(save("id,x,y,Summe\n1,1,2,3\n2,0,1,1\n3,0,1,1\nSumme,1,4,5\n")).shape == (3, 2)
    with pytest.warns(ppl.DataWarning, match="'Total', is no sum"):
        ppl.read_interactions(save("id,x,y,Total\na,0.33,0.33,0.67\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BODY, "looks like counts.*`names=`"),
        ("wren;crow\n1;2\n2;3\n", "`row=False`"),
        (",Probe,x\n0,11,1\n2,12,0\n5,13,1\n6,14,2\n", "second column, 'Probe'"),
    ],
)
def test_a_header_or_ids_in_doubt_are_named(save, text, message):
    with pytest.warns(ppl.DataWarning, match=message):
        ppl.read_interactions(save(text))


def test_an_item_with_the_name_of_an_id_stays(save):
    assert ppl.read_interactions(save(",no,yes\n0,1,2\n1,3,0\n")).shape == (2, 2)
    assert ppl.read_interactions(save(",code,yes\n0,1,2\n1,1,0\n")).shape == (2, 2)
    assert list(ppl.read_interactions(save("InvoiceNo,x\n536,1\n537,2\n")).rows) == [536, 537]


@pytest.mark.parametrize(
    "text",
    [
        ",x\nb,2\na,1\n",
        '"x"\n"b" 2\n"a" 1\n',
        '"x"\n"b"\t2\n"a"\t1\n',
        ",plot,x\n0,b,2\n1,a,1\n",
        ",Unnamed: 0,site,x\n0,p,b,2\n1,q,a,1\n",
    ],
)
def test_covariates_beside_an_unnamed_index(save, text):
    data = ppl.read_interactions(save("site,wren,crow\na,1,0\nb,2,5\n"), covariates=save(text, "sites.csv"))
    assert data.covariates.to_dict() == {"x": {"a": 1, "b": 2}}


def test_line_numbers_that_could_be_ids_are_named(save):
    counts = save("site,wren,crow\n1,1,0\n2,2,5\n")
    with pytest.warns(ppl.DataWarning, match="taken from the second"):
        data = ppl.read_interactions(counts, covariates=save(",plot,x\n0,2,20\n1,1,10\n", "sites.csv"))
    assert data.covariates.to_dict() == {"x": {1: 10, 2: 20}}


def test_parquet_with_its_index_as_a_column_or_with_lists(tmp_path):
    long = pd.DataFrame({"r": ["a", "b"], "i": ["x", "y"], "lists": [["x"], ["y"]]})
    long.set_index("r", drop=False).to_parquet(tmp_path / "a.parquet")
    assert ppl.read_interactions(tmp_path / "a.parquet", "r", "i").shape == (2, 2)
    with pytest.raises(ppl.DataError, match="holds lists"):
        ppl.read_interactions(tmp_path / "a.parquet", "r", "lists")


def test_an_item_that_is_a_sum_by_chance_stays(save):
    assert ppl.read_interactions(save("id,a,b,c\nx,1,1,2\ny,0,3,3\n")).shape == (2, 3)
    assert ppl.read_interactions(save("id,Tide,All\nx,1,4\ny,0,3\n")).shape == (2, 2)


@pytest.mark.parametrize(
    "footer",
    [
        "Source: the survey",
        "Counted by the club in spring,,,",
        "* estimated,,,",
        "\nStand 2024,,,",
        "Notes\n1. wet",
        "来源\uff1a局",
    ],
)
def test_a_footer_is_no_row(save, footer):
    with pytest.warns(ppl.DataWarning, match="taken for a note"):
        assert_wide(ppl.read_interactions(save(CLEAN + footer)))
    assert list(ppl.read_interactions(save(CLEAN + "e,,,")).rows) == list("abcde")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN + "e,1", {}, "line 6, has fewer cells"),
        ("wren\tcrow\tjay\n" + BODY.replace(",", "\t") + "e\t1", {}, "line 6, has fewer cells"),
        ("1::31::4\n1::32::4\n", {}, "line 2, holds no count.*`sep=`"),
        (CLEAN.replace("5", "-5"), {}, "line 4: column 'wren' holds -5"),
        ("milk,tea\nbread\njam,tea,milk\ntea\n", {}, "`baskets=True`"),
        ("r\ti\tn\n1\ta\t3\n2\ta\t12.000\n", {"row": "r", "item": "i", "value": "n"}, "line 3: '12.000'"),
        ("r,i,n\n1,a,3\n1,a,-1\n", {"row": "r", "item": "i", "value": "n"}, "line 3.*`negative='subtract'`"),
        ("1::31::4::978300760\n", {"row": "user", "item": "film", "sep": "::"}, "`names=`"),
        ("#OTU ID\ts1\ttaxonomy\no1\t3\tk__Bacteria\n", {"transpose": False}, "`transpose=True`"),
    ],
)
def test_what_could_be_misread_names_its_cause_and_an_argument(save, text, options, message):
    with pytest.raises(ppl.DataError, match=message) as caught:
        ppl.read_interactions(save(text), **options)
    assert_settled_by_an_argument(caught.value)


def test_returns(save):
    path = save("r,i,n\n1,a,3\n1,a,-1\n2,b,-2\n2,a,1\n")
    for rule, expected in {"subtract": [[2, 0], [1, 0]], "drop": [[3, 0], [1, 0]]}.items():
        with pytest.warns(ppl.DataWarning) as caught:
            assert ppl.read_interactions(path, "r", "i", "n", negative=rule).matrix.toarray().tolist() == expected
        assert "negative values are left out" in str(caught[0].message)


@pytest.mark.parametrize("text", ["whole milk,tea\njam\ntea,tea,,\n", "whole milk;tea\n\njam\ntea;tea"])
def test_a_basket_on_each_line(save, text):
    data = ppl.read_interactions(save(text), baskets=True)
    assert data.to_frame().to_dict("list") == {"whole milk": [1, 0, 0], "tea": [1, 0, 2], "jam": [0, 1, 0]}
    assert list(ppl.read_interactions(save("3 1 2 \n2\n"), baskets=True).items) == [3, 1, 2]


def test_baskets_in_a_padded_table(save, tmp_path):
    pd.DataFrame([["milk", "tea"], ["jam", None]]).to_excel(tmp_path / "a.xlsx", header=False, index=False)
    for path in (tmp_path / "a.xlsx", save("milk,tea\njam,NA\n")):
        assert list(ppl.read_interactions(path, baskets=True).items) == ["milk", "tea", "jam"]
    for text, argument in {"V1,V2\nmilk,tea\njam,\n": "skip_lines", "milk tea\njam\n": "sep"}.items():
        with pytest.warns(ppl.DataWarning, match=f"`{argument}="):
            ppl.read_interactions(save(text), baskets=True)


@pytest.mark.parametrize("closing", ['pipe 5"', 'a 5" pipe', "pipe"])
def test_a_stray_quote_swallows_no_lines(save, closing):
    items = ["tea", '"best jam', "milk", closing, "salt"]
    text = "r\ti\n" + "".join(f"{row}\t{item}\n" for row, item in enumerate(items))
    assert list(ppl.read_interactions(save(text), "r", "i").items) == items
    with pytest.raises((ppl.DataError, ppl.DataWarning), match=r"line 3.*quote"):
        ppl.read_interactions(save(text.replace("\t", ",")), "r", "i")


def test_an_otu_table(save):
    path = save("# From biom\n#OTU ID\ts1\ts2\ttaxonomy\no1\t3.0\t0.0\tk__A; p__B\no2\t1.0\t2.0\tk__A; p__C\n")
    data = ppl.read_interactions(path, covariates=save("#SampleID\tph\ns2\t7\ns1\t5\n", "map.txt"), transpose=True)
    assert data.to_frame().to_dict("list") == {"o1": [3, 0], "o2": [1, 2]}
    assert data.item_features["taxonomy"].to_dict() == {"o1": "k__A; p__B", "o2": "k__A; p__C"}
    assert data.covariates["ph"].to_dict() == {"s1": 5, "s2": 7}
    with pytest.warns(ppl.DataWarning, match="`transpose=True`"):
        ppl.read_interactions(save("#OTU ID\ts1\ts2\no1\t3\t0\no2\t1\t2\n"))


def test_a_10x_folder(tmp_path):
    io.mmwrite(tmp_path / "m.mtx", sparse.coo_array([[0, 2], [1, 0], [0, 5]]))
    contents = {
        "matrix.mtx": (tmp_path / "m.mtx").read_text(),
        "barcodes.tsv": "AAC-1\nAAG-1\n",
        "features.tsv": "E1\tCD4\tGene Expression\nE2\tTBCE\tGene Expression\nE3\tTBCE\tGene Expression\n",
    }
    (folder := tmp_path / "run").mkdir()
    for name, text in contents.items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(text.encode()))
    data = ppl.read_interactions(folder)
    assert data.to_frame().loc["AAG-1"].to_dict() == {"CD4": 2, "TBCE (E2)": 0, "TBCE (E3)": 5}
    with pytest.warns(ppl.DataWarning, match="`transpose=True`"):
        ppl.read_interactions(folder / "matrix.mtx.gz")
    assert ppl.read_interactions(folder / "matrix.mtx.gz", transpose=True).shape == (2, 3)


def test_matrix_market_is_joined_to_ids_from_0_or_from_1(save):
    path = save("%%MatrixMarket matrix coordinate real general\n3 2 2        \n1 2 2\n3 1 1\n", "corpus.mm")
    assert ppl.read_interactions(path, covariates=save("id,x\n2,30\n0,10\n1,20\n")).covariates["x"][0] == 10
    with pytest.warns(ppl.DataWarning, match="counts from 1"):
        data = ppl.read_interactions(path, covariates=save("id,x\n3,30\n1,10\n2,20\n"))
    assert data.covariates["x"].to_dict() == {0: 10, 1: 20, 2: 30}
    with pytest.raises(ppl.DataError, match="too many"):
        ppl.read_interactions(save("%%MatrixMarket matrix coordinate real general\n9 9 9999999999\n", "a.mtx"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["45%", "7.5 %"], [45, 7.5]),
        (["$3.50", "-$1,200.00"], [3.5, -1200]),
        (["CHF 3.50", "CHF 4"], [3.5, 4]),
        (["05JAN2024", "06FEB2024"], pd.to_datetime(["2024-01-05", "2024-02-06"])),
        (["06:30", "1:15 PM"], [6.5, 13.25]),
        (["1/5/24", "12/25/24"], pd.to_datetime(["2024-01-05", "2024-12-25"])),
        (["1/5/24", "25/12/24"], pd.to_datetime(["2024-05-01", "2024-12-25"])),
        (["05-Jan-2024", "March 3rd, 2024"], pd.to_datetime(["2024-01-05", "2024-03-03"])),
        (
            ["2024-01-05T01:00+01:00", "2024-07-05T02:00+02:00"],
            pd.to_datetime(["2024-01-05 01:00", "2024-07-05 02:00"]),
        ),
        (["May", "3-4"], ["May", "3-4"]),
        (["$3", "€4"], ["$3", "€4"]),
    ],
)
def test_covariates_are_quantities_where_they_are_written_as_such(save, cells, expected):
    covariates = save(pd.DataFrame({"site": ["a", "b"], "x": cells}).to_csv(), "sites.csv")
    data = ppl.read_interactions(save("site,wren,crow\na,1,0\nb,2,5\n"), covariates=covariates)
    assert data.covariates.to_dict("list") == {"x": list(expected)}


def test_dayfirst_settles_a_date(save):
    counts, covariates = save("site,wren,crow\na,1,0\nb,2,5\n"), save("site,x\na,1/5/24\nb,2024-02-03\n", "sites.csv")
    with pytest.warns(ppl.DataWarning, match=r"line 2.*`dayfirst=True`"):
        assert ppl.read_interactions(counts, covariates=covariates).summary()["covariates read as"] == {
            "x": "category (2 levels)"
        }
    data = ppl.read_interactions(counts, covariates=covariates, dayfirst=True)
    assert data.covariates["x"].astype(str).tolist() == ["2024-05-01", "2024-02-03"]
    assert data.summary()["covariates read as"] == {"x": "date"}


def test_workbooks(tmp_path):
    def read(last, **options):
        book = openpyxl.Workbook()
        book.active.append(["id", "old"])
        book.active.append(["z", 1])
        book.active.sheet_state = "hidden"
        book.active = sheet = book.create_sheet("counts")
        for line in (["id", "wren", "crow"], ["a", 1, 7], ["b", 2, last]):
            sheet.append(line)
        book.save(tmp_path / "a.xlsx")
        return ppl.read_interactions(tmp_path / "a.xlsx", sheet="counts", **options)

    assert read(4).matrix.sum() == 14
    with pytest.warns(ppl.DataWarning, match="Only the sheet 'counts'"):
        assert list(ppl.read_interactions(tmp_path / "a.xlsx").items) == ["wren", "crow"]
    with pytest.raises(ppl.DataError, match="line 3: the formula in C3 has no stored value"):
        read("=B3*2")
    with pytest.raises(ppl.DataError, match=r"line 3: '1\.400'"):
        read("1.400")
    assert read("1.400", decimal=",").matrix.max() == 1400


@pytest.mark.parametrize(
    ("encoding", "items"),
    [
        ("cp1252", ["Mésange bleue", "Grünfink", "Héron cendré"]),
        ("cp1250", ["żółty ser", "mąka pszenna", "świeże masło"]),
        ("cp1251", ["молоко", "белый хлеб", "зелёный чай"]),
        ("cp1253", ["γάλα", "ψωμί", "πράσινο τσάι"]),
        ("gbk", ["牛奶", "面包", "中国绿茶"]),
    ],
)
def test_a_guessed_encoding_is_reported(save, encoding, items):
    path = save("r,i\n" + "".join(f"{row},{item}\n" for row, item in enumerate(items)), encoding=encoding)
    with pytest.warns(ppl.DataWarning, match="`encoding=`"):
        assert list(ppl.read_interactions(path, "r", "i").items) == items
    assert list(ppl.read_interactions(path, "r", "i", encoding=encoding).items) == items


def test_a_file_that_is_too_large_is_refused_unread(save, monkeypatch):
    path = save(CLEAN)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10)
    monkeypatch.setattr(files.Path, "read_bytes", None)
    with pytest.raises(ppl.DataError, match="holds more than"):
        ppl.read_interactions(path)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mtx", {"value": "n"}),
        ("a.parquet", {"sep": ";"}),
        ("a.csv", {"sheet": "one"}),
        ("a.csv", {"baskets": True, "item": "i"}),
        ("a.csv", {"negative": "drop"}),
        ("a.csv", {"transpose": "no"}),
        ("a.csv", {"sep": 9}),
        ("a.csv", {"row": ["site"]}),
        ("a.csv", {"names": "abc"}),
    ],
)
def test_an_argument_is_used_or_refused(save, name, options):
    with pytest.raises((ValueError, TypeError), match=f"`{list(options)[-1]}"):
        ppl.read_interactions(save(CLEAN, name), **options)


def test_ebird_as_r_writes_it(save):
    sampling = save(
        "sampling_event_identifier,group_identifier,all_species_reported,protocol_type,effort_distance_km,"
        "time_observations_started\nS1,NA,TRUE,Stationary,NA,06:30:00\nS2,NA,TRUE,Traveling,1.5,NA\n"
        "S3,NA,TRUE,Traveling,NA,07:00:00\n",
        "sampling.csv",
    )
    observations = save(
        "sampling.event.identifier,category,common.name,observation_count\nS1,species,Crow,2\n"
        "S2,domestic,Domestic goose sp. (Domestic type),4\nS2,domestic,Rock Pigeon,3\n"
    )
    with pytest.warns(ppl.DataWarning, match="eBird: 1 records not identified"):
        data = ppl.read_ebird(observations, sampling)
    assert data.to_frame().to_dict("list") == {"Crow": [2, 0, 0], "Rock Pigeon": [0, 3, 0]}
    np.testing.assert_array_equal(data.covariates, [[0, 6.5], [1.5, np.nan], [np.nan, 7]])


@pytest.mark.parametrize(
    "first", [[4, 1, 7], [1, 3, 8], [2, "NA", 5], [0.5, 1.5, 2.5], [3], list(range(20, 0, -1))], ids=str
)
@pytest.mark.parametrize("options", [{}, {"items": ["tit"]}, {"transpose": True}], ids=str)
def test_a_first_column_that_could_be_counts_is_refused(save, first, options):
    with pytest.raises(ppl.DataError, match=r"'wren', could hold ids or counts.*`row='wren'`.*`row=False`"):
        ppl.read_interactions(save("wren,tit,crow\n" + "".join(f"{x},0,2\n" for x in first)), unknown="NA", **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "ids"), [("", [4, 1, 7]), ("Plot No.", [4, 1, 7]), ("station", [4, 1, 7]), ("year", range(1990, 2020, 2))]
)
def test_numbers_are_ids_under_no_name_or_that_of_ids_or_if_they_count_upwards(save, name, ids):
    data = ppl.read_interactions(save(f"{name},tit,crow\n" + "".join(f"{x},0,2\n" for x in ids)))
    assert (list(data.rows), list(data.items)) == (list(ids), ["tit", "crow"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("last", ["Pond by the old mill", "Site: north", "* spare"])
def test_a_last_site_without_counts_is_a_row_if_the_covariates_know_it(tmp_path, last):
    (counts := tmp_path / "counts.csv").write_text(f"site,wren,crow\nWood,1,2\nMoor,0,3\n{last},,\n")
    (sites := tmp_path / "sites.csv").write_text(f"site,height\nWood,1\nMoor,2\n{last},3\n")
    for covariates in (sites, pd.read_csv(sites), pd.read_csv(sites, index_col=0)):
        data = ppl.read_interactions(counts, covariates=covariates)
        assert (data.to_frame().loc[last].tolist(), data.covariates.loc[last, "height"]) == ([0, 0], 3)
    for path in (counts, sites):
        path.write_text(path.read_text() + "Source: the county survey\n")
    with pytest.warns(ppl.DataWarning, match="line 5, is taken for a note"):
        assert list(ppl.read_interactions(counts, covariates=sites).rows) == ["Wood", "Moor", last]


@pytest.mark.parametrize("body", ["milk,tea\ntea\nmilk,jam\n", "1 2\n2\n1 3\n"])
@pytest.mark.parametrize(
    ("above", "below"),
    [("# Exported: 1 May, 2024\n", ""), ("#Exported\n", ""), ("```csv\n", "```\n"), ("", "Source: the till\n")],
)
def test_notes_around_baskets_are_left_out_and_named(save, body, above, below):
    expected = ppl.read_interactions(save(body), baskets=True).to_frame()
    with pytest.warns(ppl.DataWarning, match=f"line {1 if above else 4}.*left out"):
        data = ppl.read_interactions(save(above + body + below), baskets=True)
    pd.testing.assert_frame_equal(data.to_frame(), expected)
    assert "left out" in data.summary()["dropped or merged"][0]


@pytest.mark.filterwarnings("error")
def test_items_that_only_look_like_notes_stay(save):
    assert ppl.read_interactions(save("#a,#b\n#b,#c\n#d\n"), baskets=True).shape == (3, 4)
    assert ppl.read_interactions(save("#1\nmilk,tea\n"), baskets=True, keep_totals=True).shape == (2, 3)


@pytest.mark.parametrize(
    ("above", "within", "below"), [("```csv\n", "", "```\n"), ("", "", "~~~"), ("", "# checked up to here\n", "")]
)
def test_a_code_fence_or_a_comment_is_no_row_of_a_table(save, above, within, below):
    for head, tail, options in (
        ("site,wren,crow\na,1,2\n", "b,0,3\n", {}),
        ("site,bird\na,wren\n", "b,crow\n", {"row": "site", "item": "bird"}),
    ):
        with pytest.warns(ppl.DataWarning, match="note or a code fence, and left out"):
            assert list(ppl.read_interactions(save(above + head + within + tail + below), **options).rows) == ["a", "b"]


def test_true_and_false_are_levels_in_every_format(tmp_path):
    table = pd.DataFrame({"site": list("abc"), "wren": [1, 2, 0], "burnt": [True, None, False]})
    for suffix, write in {"csv": table.to_csv, "xlsx": table.to_excel, "parquet": table.to_parquet}.items():
        write(path := tmp_path / f"counts.{suffix}", index=False)
        data = ppl.read_interactions(path, items=["wren"])
        assert data.summary()["covariates read as"] == {"burnt": "category (2 levels)"}


@pytest.mark.parametrize(
    "table",
    [
        "wren no,tit no\n3,1\n5,0\n9,1\n",
        "wren,tit\n3,1\n10+,0\n7,1\n12,1\n5,0\n",
        "wren,tit\n3,1\n-,0\n7,1\n",
    ],
)
def test_neither_a_suffix_of_every_name_nor_an_odd_cell_makes_ids_of_counts(save, table):
    with pytest.raises(ppl.DataError, match="could hold ids or counts"):
        ppl.read_interactions(save(table))


@pytest.mark.parametrize(
    ("ids", "ending"), [(["a", "b", "Pond by the old mill"], ",,"), (["a", "b", "Note: c"], ""), ([1, 2, 3], ",,")]
)
def test_a_last_row_without_counts_stays_however_it_is_described(save, tmp_path, ids, ending):
    counts = save(f"id,wren,tit\n{ids[0]},1,0\n{ids[1]},0,2\n\n{ids[2]}{ending}\n")
    heights = pd.Series([1, 2, None], ids, name="height").rename_axis("id")
    heights.iloc[::-1].to_csv(path := tmp_path / "heights.csv")
    for side in ({"covariates": path}, {"covariates": heights.to_frame()}, {"unit": heights.fillna(1)}):
        with quietly():
            assert ppl.read_interactions(counts, **side).to_frame().loc[ids[2]].tolist() == [0, 0]


@pytest.mark.parametrize("comment", ["# second day,,", "# Exported Jan 1, 2020, 10", "# c,1,3"])
def test_a_comment_with_a_cell_for_each_column_is_no_row(save, comment):
    wide, long = f"id,wren,tit\na,1,0\n{comment}\nb,0,2\n", f"id,bird,n\na,wren,1\n{comment}\nb,tit,2\n"
    for table, options in ((wide, {}), (long, {"row": "id", "item": "bird", "value": "n"})):
        with pytest.warns(ppl.DataWarning, match="line 3, is taken for a note"):
            assert ppl.read_interactions(save(table), **options).matrix.toarray().tolist() == [[1, 0], [0, 2]]
    assert list(ppl.read_interactions(save("id,wren\n# 1,1\n# 2,3\n")).rows) == ["# 1", "# 2"]


@pytest.mark.parametrize("title", ["The Lord of the Rings", "Star Wars: A New Hope", "notes pad"])
def test_a_first_basket_that_could_be_a_title_keeps_its_covariates(save, title):
    with pytest.warns(ppl.DataWarning, match=r"line 1, was read as a basket.*skip_lines=\[1\]"):
        data = ppl.read_interactions(
            save(f"{title}\nmilk,tea\ntea\n"), baskets=True, covariates=pd.DataFrame({"x": [1, 2, 3]})
        )
    assert data.covariates["x"][data.to_frame()["milk"] > 0].tolist() == [2]


def test_a_note_that_the_covariates_take_for_a_basket_is_refused(save):
    with quietly(), pytest.raises(ppl.DataError, match=r"line 1, reads as a note.*keep_totals=True"):
        ppl.read_interactions(
            save("# 2 pencil\nmilk,tea\ntea\n"), baskets=True, covariates=pd.DataFrame({"x": [1, 2, 3]})
        )


def units_of_each_layout(folder, units):
    table = pd.DataFrame({"id": list("abcd"), "site": units, "wren": [1, 2, 0, 3]})
    table.to_csv(both := folder / "both.csv", index=False)
    table[["id", "wren"]].to_csv(counts := folder / "counts.csv", index=False)
    table[["id", "site"]].to_csv(sites := folder / "sites.csv", index=False)
    return (
        lambda: ppl.read_interactions(both, items=["wren"], unit="site"),
        lambda: ppl.read_interactions(counts, covariates=sites, unit="site"),
    )


@pytest.mark.parametrize(
    ("units", "kind", "n_units"),
    [
        (["2020-01-01", "2020-01-01", "2020-02-01", "2020-03-05"], "M", 3),
        (["0.5", "0.5", "1.5", "10.5"], "f", 3),
        (["1.0", "1", "2.0", "2"], "i", 2),
        (["1.1", "1.10", "1.1", "2"], "O", 3),
        (["01", "1", "2", "2"], "O", 3),
    ],
)
def test_a_unit_keeps_its_type_as_a_covariate_unless_that_respells_it(tmp_path, units, kind, n_units):
    for read in units_of_each_layout(tmp_path, units):
        assert (read().covariates["site"].dtype.kind, read().unit.nunique()) == (kind, n_units)


def test_na_among_numbered_units_pools_no_rows(tmp_path):
    readers = units_of_each_layout(tmp_path, ["1", "NA", "2", "NA"])
    for read in (*readers, lambda: ppl.read_interactions(tmp_path / "both.csv", "id", "wren", unit="site")):
        with quietly(), pytest.raises(ppl.DataError, match="line 3: the unit 'site' is missing"):
            read()


@pytest.mark.parametrize(("values", "filler"), [(["5", "7.5", "9"], "not visited"), (["2020-01-31"] * 3, "-9999")])
def test_a_masked_rows_filler_makes_no_category_of_a_covariate(tmp_path, values, filler):
    table = pd.DataFrame({"id": list("abcd"), "x": [filler, *values], "wren": ["NA", 1, 2, 0]})
    table.to_csv(both := tmp_path / "both.csv", index=False)
    table[["id", "wren"]].to_csv(counts := tmp_path / "counts.csv", index=False)
    table[["id", "x"]].to_csv(visits := tmp_path / "visits.csv", index=False)
    for path, options in ((both, {"items": ["wren"]}), (counts, {"covariates": visits})):
        with pytest.warns(ppl.DataWarning, match="'x' has fillers in the masked rows"):
            x = ppl.read_interactions(path, unknown="NA", **options).covariates["x"]
        assert x.dtype.kind in "fM"
        assert x.isna().tolist() == [True, False, False, False]


@pytest.mark.parametrize("option", [{"decimal": ","}, {"dayfirst": True}])
def test_baskets_alone_refuse_the_conventions_of_covariates(save, option):
    with pytest.raises(ValueError, match=f"no use for `{next(iter(option))}=`"):
        ppl.read_interactions(save("tea,milk\nmilk\n"), baskets=True, **option)
