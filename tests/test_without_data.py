"""`save(path, data=False)`: what the file holds, and what the fit that comes from it still answers."""

import copy
import dataclasses
import inspect
import pickle
import warnings
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ppl_models as ppl
from make_saved_fits import has_vectors, load_saved
from own_parts import ByGroup, Trend
from ppl_models.core.errors import MissingData
from ppl_models.core.vectors import Vectors
from ppl_models.mmsg.answers import chains
from ppl_models.storage import files
from ppl_models.storage.records import BINDINGS
from simulated_surveys import assert_same_table

pytestmark = pytest.mark.brief_chains

SAVED = Path(__file__).parent / "saved"
NEEDS_DATA = r"needs the training data.*saved with `data=False`.*Load a file.*fit the model again"
BRIEF = ppl.MAP(max_steps=10, validation=0)
N_ROWS, N_DOCUMENTS, DOCUMENT_LENGTH = 43, 19, 31  # no array of totals happens to have such a length
YEARS = 1900 + 100 * np.random.default_rng(0).random(N_ROWS).astype(np.float32)


def shared(fit, folder, **parts):
    """The fit as somebody gets it who is sent the file."""
    fit.save(folder / "shared.npz", data=False)
    return ppl.load(folder / "shared.npz", **parts)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
    elif isinstance(ours, pd.Series):
        pd.testing.assert_series_equal(ours, theirs, check_exact=True)
    elif isinstance(ours, Vectors | ppl.Interactions):
        assert_same(ours.to_frame(), theirs.to_frame())
    elif hasattr(ours, "posterior"):
        assert ours.posterior.equals(theirs.posterior)
        assert not hasattr(ours, "sample_stats") or ours.sample_stats.equals(theirs.sample_stats)
    elif hasattr(ours, "save") or hasattr(ours, "fit") or hasattr(ours, "findings"):
        assert repr(ours) == repr(theirs)
    elif dataclasses.is_dataclass(ours):
        assert_same(vars(ours), vars(theirs))
    elif isinstance(ours, dict):
        assert_same(sorted(ours.items()), sorted(theirs.items()))
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(ours, theirs)


# Fits with a secret in every place that a user's data has


class RawTrend(Trend):
    standardize = False

    def __init__(self, start=1900):
        self.start = start

    def eta(self, item, covariates, p):
        return p["trend"][item] * (covariates[..., 0] > self.start)


def secret_matrix(unit=None, **covariates):
    rows = pd.Index([f"SECRET row {i}" for i in range(N_ROWS)])
    counts = pd.DataFrame(np.random.default_rng(0).integers(2, size=(N_ROWS, 5)), rows, list("abcde"))
    columns = {"year": YEARS, "kind": np.resize(["wet", "dry"], N_ROWS), "note": rows + " note"}
    return ppl.Interactions(
        counts,
        covariates=pd.DataFrame(columns | covariates, rows),
        unit=[f"SECRET unit {i // 2}" for i in range(N_ROWS)] if unit is None else unit,
        item_features=pd.DataFrame({"mass": [1.0, 2, 4, 8, 3]}, counts.columns),
        cell_covariates={"price": pd.DataFrame(np.add.outer(YEARS, np.zeros(5)), rows, counts.columns)},
    )


@cache
def secret_corpus(parties=("left", "right")):
    words = ppl.simulate_corpus(N_DOCUMENTS, DOCUMENT_LENGTH, topics=2, words_per_topic=6).corpus
    texts = {f"SECRET id {i}": " ".join(tokens) + f" SECRET{i}" for i, tokens in enumerate(words)}
    metadata = {"author": [f"SECRET author {i}" for i in texts], "year": YEARS[:N_DOCUMENTS]}
    metadata["party"] = np.resize(parties, N_DOCUMENTS)
    return ppl.Corpus.from_texts(texts, metadata, min_count=2)


@cache
def secret_fit(name):
    if name == "matrix":
        terms = [ppl.Effects(["kind", "price"]), RawTrend(1950)]
        model = ppl.ZIE(2, ppl.Bernoulli(), ppl.PerItem(), terms=terms, structure=ppl.ItemFeatures())
        return model.fit(secret_matrix(), BRIEF)
    corpus = secret_corpus()
    if name == "multinomial":
        return ppl.ZIE(2, ppl.Multinomial()).fit(corpus, BRIEF)
    if name == "text":
        return ppl.ZIE(2, exposure=ppl.Covariates(["year", "party"])).fit(corpus, BRIEF)
    if name == "topics":
        return ppl.MMSGTopicModel(3, 2).fit(corpus, ppl.Gibbs(3, 4, 2))
    if name == "mmsg":
        return ppl.MMSG(dim=2).fit(corpus, BRIEF, topic_fit=secret_fit("topics"))
    if name == "skip-gram":
        return ppl.SkipGram(2, 2).fit(corpus, BRIEF)
    if name == "counts":
        return ppl.SkipGramTopicModel(2).fit(corpus)
    return ppl.Blend([secret_fit("mmsg"), secret_fit("counts")], [0.6, 0.3], pool=name)


def axis_lengths(path):
    with np.load(path) as members:
        return {n for name, array in members.items() if name != "header" for n in array.shape}


def leaks(path):
    """The kinds of secret that a file holds."""
    with zipfile.ZipFile(path) as archive:
        content = b"".join(archive.read(member) for member in archive.namelist())
    n_tokens = N_DOCUMENTS * DOCUMENT_LENGTH
    found = {
        "labels or text": any(x in content.lower() for x in (b"secret", "secret".encode("utf-32-le"))),
        "covariates": any(year.tobytes() in content or np.float64(year).tobytes() in content for year in YEARS),
        "lengths": bool({N_ROWS, N_ROWS + 1, N_DOCUMENTS, N_DOCUMENTS + 1, n_tokens} & axis_lengths(path)),
    }
    return [kind for kind, is_found in found.items() if is_found]


@pytest.mark.parametrize(
    "name", ["matrix", "multinomial", "text", "topics", "mmsg", "skip-gram", "counts", "mean", "product"]
)
def test_the_file_holds_no_text_row_id_or_covariate(name, tmp_path):
    secret_fit(name).save(tmp_path / "whole.npz")
    covariates = [] if name == "multinomial" else ["covariates"]  # a fit of `ZIE` has only those that it uses
    assert leaks(tmp_path / "whole.npz") == ["labels or text", *covariates, "lengths"]
    secret_fit(name).save(tmp_path / "shared.npz", data=False)
    assert leaks(tmp_path / "shared.npz") == []
    assert secret_fit(name).has_data


@pytest.mark.parametrize("name", ["topics", "counts"])
def test_the_order_within_a_table_of_counts_does_not_follow_the_text(name, tmp_path, monkeypatch):
    tables = []
    monkeypatch.setattr(files.values, "_encode_data", lambda value, arrays: tables.append(value))
    secret_fit(name).save(tmp_path / "shared.npz", data=False)
    tables = [table for table in tables if sparse.issparse(table)]
    assert tables
    for table in tables:
        assert all((np.diff(row) > 0).all() for row in np.split(table.indices, table.indptr[1:-1]))


def assert_refused_unless_kept(fit, folder, cause):
    with pytest.raises(ppl.DataError, match=f"{cause}.*`keep_identifying=True`"):
        shared(fit, folder)
    assert list(folder.iterdir()) == []
    fit.save(folder / "kept.npz", data=False, keep_identifying=True)
    assert not ppl.load(folder / "kept.npz").has_data


@pytest.mark.parametrize("model", [ppl.SkipGramTopicModel(), ppl.MMSGTopicModel(2), ppl.ZIE(1)], ids=repr)
def test_words_that_are_used_once_are_refused(model, tmp_path):
    fit = model.fit(ppl.Corpus([["a", "b", "a", "b", "jane", "doe"]]))
    fit = ppl.Blend([fit, fit]) if isinstance(model, ppl.MMSGTopicModel) else fit
    assert_refused_unless_kept(fit, tmp_path, "2 of the 4 words are used only once.*'jane'.*`min_count`")


def with_kinds(kinds, unit=None):
    """The matrix's fit, as if its category had had these values."""
    return dataclasses.replace(secret_fit("matrix"), trained_on=secret_matrix(unit, kind=kinds))


HALVES = ["dry"] * 20 + ["wet"] * (N_ROWS - 20)


@pytest.mark.parametrize(
    ("kinds", "unit", "named"),
    [
        (["dry"] + ["wet"] * (N_ROWS - 1), range(N_ROWS), "'dry'"),
        (HALVES, HALVES, "'dry', 'wet'"),
        (HALVES, [0] * 20 + list(range(20, N_ROWS)), "'dry'[.]"),
    ],
)
def test_a_level_of_one_row_or_one_unit_is_refused(kinds, unit, named, tmp_path):
    assert_refused_unless_kept(with_kinds(kinds, unit), tmp_path, f"levels of 'kind': {named}")


@pytest.mark.parametrize("others", [0, np.nan])
def test_so_is_a_number_that_only_one_row_has(others, tmp_path):
    table = pd.DataFrame({"dose": np.where(np.arange(N_ROWS) == 3, 54321.5, others)})
    fit = ppl.ZIE(1, exposure=ppl.Covariates(missing="indicator")).fit(
        ppl.Interactions(secret_matrix().matrix, covariates=table), BRIEF
    )
    assert_refused_unless_kept(fit, tmp_path, "One row alone decides the effects of 'dose")


def test_a_released_occupancy_fit_refuses_a_covariate_that_could_be_its_unit():
    whole, bare = (SAVED / "format-2" / f"zie-visits{end}.npz" for end in ("", "-without-data"))
    data = ppl.load(whole).data.select([1, 2])
    unnamed = ppl.Interactions(data.to_frame(), covariates=data.covariates)
    np.testing.assert_allclose(
        ppl.load(bare).predict(unnamed), ppl.load(whole).predict(unnamed), atol=0.1
    )  # by other draws
    with pytest.raises(ppl.DataError, match="new_units=True"):
        ppl.load(bare).predict(ppl.Interactions(data.to_frame(), covariates=data.covariates.assign(site=1)))


def test_a_group_of_units_is_refused(tmp_path):
    fit = ppl.load(SAVED / "format-2" / "zie-occupancy.npz")
    assert_refused_unless_kept(fit, tmp_path, "Only one unit has each of these levels of 'site': 0, 1, 2 and 7 more")


def test_a_level_of_one_document_or_of_one_text_of_paragraphs_is_refused(tmp_path_factory):
    texts = dict.fromkeys(["left", "right"], "river bank\n\nriver bank")
    paragraphs = ppl.Corpus.from_texts(texts, {"party": list(texts)}, min_count=1, paragraphs=True)
    for corpus in (paragraphs, secret_corpus(("left",) + ("right",) * (N_DOCUMENTS - 1))):
        fit = dataclasses.replace(secret_fit("text"), trained_on=corpus)
        assert_refused_unless_kept(fit, tmp_path_factory.mktemp("fit"), "levels of 'party': 'left'")


@pytest.mark.parametrize(("n_rows", "unit"), [(1, None), (2, np.arange(N_ROWS) // 2)])
def test_an_item_of_one_row_or_one_unit_is_refused(n_rows, unit, tmp_path):
    data = secret_matrix()
    counts = data.to_frame().assign(c=np.arange(N_ROWS) < n_rows, d=0)
    rare = ppl.Interactions(counts, covariates=data.covariates, cell_covariates=data.cell_covariates, unit=unit)
    assert_refused_unless_kept(dataclasses.replace(secret_fit("matrix"), trained_on=rare), tmp_path, "items: 'c'[.]")


def test_a_fit_that_drops_its_data_for_new_items_still_knows_what_it_would_give_away(tmp_path, monkeypatch):
    monkeypatch.setattr("ppl_models.zie.fit._MOST_MASKED", 1)
    with pytest.warns(ppl.DataWarning, match="keeps no training data"):
        extended = with_kinds(HALVES, HALVES).with_items(NEW_ITEM)
    assert_refused_unless_kept(extended.with_items(NEW_ITEM.set_axis(["g"])), tmp_path, "levels of 'kind'")


def test_the_knots_of_a_surface_are_an_even_grid_and_those_of_a_released_file_are_refused(tmp_path):
    old = ppl.load(SAVED / "format-2" / "zie-surface.npz")
    assert_refused_unless_kept(old, tmp_path, r"knots of 's\(east, north\)'")
    knots = []
    for shift in (0, 0.01):  # of the westernmost site
        data = copy.copy(old.data)
        data.covariates = data.covariates.assign(
            east=lambda x, by=shift: x["east"] - by * (x["east"] == x["east"].min())
        )
        design = shared(old.model.fit(data), tmp_path).learnt.encoder.covariates["term 0"].encoding
        knots += [basis.knots for basis in design.bases if basis.knots is not None]
    np.testing.assert_array_equal(*knots)
    assert all(np.ptp(np.diff(np.unique(axis))) < 1e-9 for axis in knots[0].T)


def test_features_that_the_model_never_used_are_in_no_file(tmp_path):
    features = pd.DataFrame({"mass": [1.0, 2, 4, 8, 3], "supplier": "SECRET supplier"})
    data = ppl.Interactions(secret_matrix().matrix, item_features=features)
    for structure, kept in ((None, None), (ppl.ItemFeatures(["mass"]), ["mass"])):
        ppl.ZIE(1, structure=structure).fit(data, BRIEF).save(tmp_path / "whole.npz")
        assert "labels or text" not in leaks(tmp_path / "whole.npz")
        assert ppl.load(tmp_path / "whole.npz").data.summary().get("item features") == kept


def test_an_own_part_is_still_told_apart(tmp_path):
    fit = secret_fit("matrix")
    effects = fit.model.terms[0]
    assert shared(fit, tmp_path, terms=[effects, RawTrend(1950)]).score(fit.data) == fit.score(fit.data)
    with pytest.raises(ValueError, match="gives other values"):
        shared(fit, tmp_path, terms=[effects, RawTrend(1955)])
    with pytest.raises(ValueError, match=r"has Effects\(.*\) as term 0"):
        shared(fit, tmp_path, terms=[ppl.Effects(["kind"]), RawTrend(1950)])


def test_an_own_part_is_needed_to_leave_the_data_out_but_not_to_save_again(tmp_path):
    path = SAVED / "format-2" / "zie-own-parts.npz"
    with pytest.raises(ValueError, match="Hand it back"):
        shared(ppl.load(path), tmp_path)
    bare = shared(load_saved(path), tmp_path)
    assert shared(bare, tmp_path, terms=[Trend()], structure=ByGroup()).has_data is False


# Every public method and property. A question is its name, and a function of the fit and some data.

PLAIN = """model method seed history stop_reason prior_scales items covariates params vectors vocabulary window
    membership_prior word_prior context_weight power topic_fit fits weights pool powers"""
ELSEWHERE = {"save", "has_data"}  # they have tests of their own
ANSWERED = [(name, lambda fit, data, name=name: getattr(fit, name)) for name in PLAIN.split()]
ANSWERED += [
    ("prior_scale", lambda fit, data: fit.prior_scale),
    ("score", lambda fit, data: fit.score(data)),
    ("score", lambda fit, data: ppl.compare({"fit": fit}, data)),
    ("vectors", lambda fit, data: fit.vectors.most_similar(fit.vectors.labels[0])),
    ("_repr_html_", lambda fit, data: fit._repr_html_()),
    ("__repr__", lambda fit, data: repr(fit)),
]
REFUSED = [
    ("data", lambda fit, data: fit.data),
    ("corpus", lambda fit, data: fit.corpus),
    ("program", lambda fit, data: fit.program()),
    ("vectors", lambda fit, data: fit.vectors.most_similar(fit.vectors.labels[0], uncertainty="bootstrap")),
    ("vectors", lambda fit, data: fit.vectors.most_similar(fit.vectors.labels[0], uncertainty="restarts")),
]

NEW_ITEM = pd.DataFrame({"mass": [5.0], "price": [1950.0]}, ["f"])
MATRIX_ANSWERED = [
    ("log_prob", lambda fit, data: fit.log_prob(data)),
    ("predict", lambda fit, data: fit.predict(data)),
    ("expected", lambda fit, data: fit.expected(data)),
    ("simulate", lambda fit, data: fit.simulate(data)),
    ("richness", lambda fit, data: fit.richness(data.covariates)),
    ("effects", lambda fit, data: fit.effects()),
    ("margins", lambda fit, data: fit.margins.effects()),
    ("response", lambda fit, data: fit.response("a", {"year": [1950]})),
    ("row_vectors", lambda fit, data: fit.row_vectors(data)),
    ("recommend", lambda fit, data: fit.recommend(["a"])),
    ("score_ranking", lambda fit, data: fit.score_ranking(data, n=2)),
    ("exposure", lambda fit, data: fit.exposure(data)),
    ("why_zero", lambda fit, data: fit.why_zero(data, data.rows[0])),
    ("exposure_by_item", lambda fit, data: fit.exposure_by_item(data)),
    ("predictive_check", lambda fit, data: fit.predictive_check(data, replicates=2).replicated),
    ("to_arviz", lambda fit, data: fit.to_arviz(raw=True)),
    ("with_items", lambda fit, data: fit.with_items(NEW_ITEM).recommend(["a"])),
    ("with_items", lambda fit, data: fit.with_items(NEW_ITEM)._repr_html_()),
]
MATRIX_REFUSED = [
    ("row_vectors", lambda fit, data: fit.row_vectors()),
    ("exposure_by_item", lambda fit, data: fit.exposure_by_item()),
    ("exposure_by_item", lambda fit, data: ppl.plots.exposure_frequency(fit)),
    ("predictive_check", lambda fit, data: fit.predictive_check()),
    ("response", lambda fit, data: ppl.plots.response_curve(fit, "a", "year")),
    ("associations", lambda fit, data: fit.associations()),
    ("correlations", lambda fit, data: fit.correlations()),
    ("variance_partition", lambda fit, data: fit.variance_partition()),
    ("stability", lambda fit, data: fit.stability("a")),
    ("diagnose", lambda fit, data: fit.diagnose()),
    ("diagnose", lambda fit, data: fit.diagnose(restarts=0)),
    ("to_arviz", lambda fit, data: fit.to_arviz(log_likelihood=True)),
    ("to_arviz", lambda fit, data: fit.to_arviz(predictive=True)),
    ("with_items", lambda fit, data: fit.with_items(NEW_ITEM).data),
]
OF_OTHER_MATRIX_MODELS = {
    "occupancy",
    "trait_effects",
    "group_vectors",
    "exposure_effects",
}  # asked of the released files below

WORDS_ANSWERED = [
    ("predict", lambda fit, data: fit.predict(["bank", "t0w1"], [["t0w0"], []])),
    ("score", lambda fit, data: fit.score(data, context=False)),
]
WORD_FIT_ANSWERED = [
    ("top_words", lambda fit, data: fit.top_words("bank", by="distinctiveness")),
    ("to_arviz", lambda fit, data: fit.to_arviz()),
]
MIXED_ANSWERED = [
    ("top_words", lambda fit, data: fit.top_words(1, by="distinctiveness", chain=1)),
    ("topics_of", lambda fit, data: fit.topics_of("bank", context=["t0w0"])),
    ("token_topics", lambda fit, data: fit.token_topics(data, chain=1)),
    ("coherence", lambda fit, data: fit.coherence()),
    ("coherence", lambda fit, data: fit.coherence(chain=1)),
    ("topic_table", lambda fit, data: fit.topic_table()),
    ("topic_table", lambda fit, data: fit.topic_table(3, chain=1)),
    ("document_topics", lambda fit, data: fit.document_topics(data)),
    ("document_topics", lambda fit, data: fit.document_topics([" ".join(next(iter(data)))])),
    ("topic_vectors", lambda fit, data: fit.topic_vectors(chain=1)),
    ("vector", lambda fit, data: fit.vector("bank", ["t0w0"])),
    ("document_vectors", lambda fit, data: fit.document_vectors(data)),
    ("topic_fit", lambda fit, data: fit.topic_fit.coherence()),
]
MIXED_REFUSED = [
    ("coherence", lambda fit, data: fit.coherence(3)),
    ("diagnose", lambda fit, data: fit.diagnose()),
    ("document_topics", lambda fit, data: fit.document_topics()),
    ("passages", lambda fit, data: fit.passages(0)),
    ("prevalence", lambda fit, data: fit.prevalence("year", period=50)),
    ("topic_effects", lambda fit, data: fit.topic_effects("~ year")),
    ("explore", lambda fit, data: fit.explore()),
    ("senses", lambda fit, data: fit.senses("bank")),
    ("uses", lambda fit, data: fit.uses("bank", data)),
    ("changes", lambda fit, data: fit.changes("year")),
    ("neighbours", lambda fit, data: fit.neighbours("bank", "year")),
    ("axis", lambda fit, data: fit.axis(["t0w0"], ["t1w0"])),
]
TO_ARVIZ = ("to_arviz", lambda fit, data: fit.to_arviz())
DIAGNOSE = ("diagnose", lambda fit, data: fit.diagnose())
DIAGNOSE_BRIEFLY = ("diagnose", lambda fit, data: fit.diagnose(restarts=0))
BY_REFITS = ("vectors", lambda fit, data: fit.vectors.most_similar("bank", uncertainty=True))
POSTERIOR = ("vectors", lambda fit, data: fit.vectors.most_similar("bank", uncertainty="posterior"))
TEXT_ANSWERED = [  # they take the place of the matrix's questions of the same names
    ("recommend", lambda fit, data: fit.recommend(["bank"])),
    ("why_zero", lambda fit, data: fit.why_zero(data, data.ids[0])),
    ("richness", lambda fit, data: fit.richness({"year": [1950]})),
    ("response", lambda fit, data: fit.response("bank", {"year": [1950]})),
    ("exposure_effects", lambda fit, data: fit.exposure_effects()),
    DIAGNOSE_BRIEFLY,
]

QUESTIONS = {  # those that are answered, and those that are refused
    "matrix": (MATRIX_ANSWERED, MATRIX_REFUSED),
    "topics": ([*WORDS_ANSWERED, *MIXED_ANSWERED, POSTERIOR], [*MIXED_REFUSED, TO_ARVIZ, BY_REFITS]),
    "mmsg": ([*WORDS_ANSWERED, *MIXED_ANSWERED, TO_ARVIZ], [*MIXED_REFUSED, BY_REFITS]),
    "skip-gram": ([*WORDS_ANSWERED, *WORD_FIT_ANSWERED, DIAGNOSE_BRIEFLY], [DIAGNOSE]),
    "counts": ([*WORDS_ANSWERED, *WORD_FIT_ANSWERED, DIAGNOSE], []),
    "product": (WORDS_ANSWERED, []),
}


def public_names(fit):
    """Without those that their docstrings call internal."""
    cls = type(fit)
    names = {*dir(cls), *(field.name for field in dataclasses.fields(cls))}
    internal = {name for name in names if (inspect.getdoc(getattr(cls, name, None)) or "").startswith("Internal")}
    internal |= {name for name in names if f"{name}: internal" in cls.__doc__}
    return {name for name in names - internal if not name.startswith("_")}


def test_the_questions_go_to_every_kind_of_fit():
    kinds = {binding.cls for binding in BINDINGS.values() if hasattr(binding.cls, "save")}
    assert {type(secret_fit(name)) for name in QUESTIONS} == kinds


@pytest.mark.filterwarnings("ignore::ppl_models.DataWarning")
@pytest.mark.parametrize("name", QUESTIONS)
def test_every_call_gives_the_same_answer_or_says_that_it_needs_the_data(name, tmp_path):
    whole = secret_fit(name)
    parts = {"terms": whole.model.terms} if name == "matrix" else {}
    fit = shared(whole, tmp_path, **parts)
    data = whole.data if name == "matrix" else secret_corpus()
    answered, refused = ANSWERED + QUESTIONS[name][0], REFUSED + QUESTIONS[name][1]

    unasked = public_names(fit) - dict(answered + refused).keys() - ELSEWHERE - OF_OTHER_MATRIX_MODELS
    assert not unasked, "decide what each of these does without the data, and add a question for it"
    for member, ask in answered:
        if member in dir(fit):
            assert_same(ask(fit, data), ask(whole, data))
    for member, ask in refused:
        if member in dir(fit):
            with pytest.raises(MissingData, match=NEEDS_DATA):
                ask(fit, data)


def outcome(ask, fit, data):
    """The answer, or the message of a call that such a model does not have."""
    try:
        return ask(fit, data)
    except ValueError as error:
        return str(error)


@pytest.mark.filterwarnings("ignore::ppl_models.DataWarning")
@pytest.mark.parametrize("name", ["text", "multinomial"])
def test_a_zie_fit_to_text_needs_its_data_only_to_refit_or_to_read_it(name, tmp_path):
    whole, corpus = secret_fit(name), secret_corpus()
    fit = shared(whole, tmp_path)
    questions = dict(MATRIX_REFUSED) | dict(MATRIX_ANSWERED) | dict(TEXT_ANSWERED)
    for member, ask in [*ANSWERED, *questions.items()]:
        if member in dir(fit):
            assert_same(outcome(ask, fit, corpus), outcome(ask, whole, corpus))
    for member, ask in [*REFUSED, DIAGNOSE]:
        if member in dir(fit):
            with pytest.raises(MissingData, match=NEEDS_DATA):
                ask(fit, corpus)


@pytest.mark.filterwarnings("ignore::ppl_models.DataWarning")
@pytest.mark.parametrize(
    "path",
    [path for path in sorted(SAVED.glob("*/*.npz")) if not path.stem.endswith("-without-data")],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_the_data_can_be_left_out_of_a_released_file(path, tmp_path):
    whole = load_saved(path)
    whole.save(tmp_path / path.name, data=False, keep_identifying=True)
    fit = load_saved(tmp_path / path.name)
    assert (whole.has_data, fit.has_data, repr(fit)) == (True, False, repr(whole))
    if isinstance(getattr(whole, "trained_on", None), ppl.Interactions):  # these cover `SVI` and `NUTS` too
        by_row = {len(whole.data), len(whole.data) + 1}  # a sparse matrix has one pointer more than it has rows
        assert by_row & axis_lengths(path)
        assert not by_row & axis_lengths(tmp_path / path.name)
    if has_vectors(fit):
        first = fit.vectors.labels[0]
        assert_same(fit.vectors.most_similar(first), whole.vectors.most_similar(first))
    if not hasattr(fit, "log_prob"):
        assert_same(fit.predict(["bank"], [["t0w0"]]), whole.predict(["bank"], [["t0w0"]]))
    elif path.stem in ("zie-svi", "zie-nuts"):
        assert_same(fit.score(whole.data), whole.score(whole.data))
        assert_same(*(x.vectors.most_similar(first, uncertainty=True) for x in (fit, whole)))
    elif path.stem == "zie-map":
        assert_same(fit.exposure_effects(), whole.exposure_effects())
    elif path.stem not in ("zie-own-parts", "zie-text"):
        assert_same(fit.params, whole.params)
    elif fit.model.structure is not None:
        assert_same(fit.group_vectors("a"), whole.group_vectors("a"))


def test_a_released_file_without_its_data_keeps_the_answers_that_it_had():
    by_svi = ppl.load(SAVED / "format-2" / "zie-svi-without-data.npz")
    data = ppl.load(SAVED / "format-2" / "zie-svi.npz").data  # this older file kept no regressions
    for ask in (by_svi.exposure_effects, lambda: by_svi.simulate(data), lambda: by_svi.richness(data.covariates)):
        with pytest.raises(MissingData):
            ask()


@pytest.mark.filterwarnings("ignore::ppl_models.DataWarning")
@pytest.mark.long_chains
def test_a_released_file_with_its_data_gives_the_answers_of_a_new_fit():
    old = ppl.load(SAVED / "format-2" / "zie-effects.npz")
    new = old.model.fit(old.data, old.method)
    # The file standardised the price over the masked cells too, and the priors are on that scale.
    theirs, ours = old.effects(per_unit=True), new.effects(per_unit=True)
    assert_same_table(theirs, ours)
    old = ppl.load(SAVED / "format-2" / "zie-map.npz")
    new = old.model.fit(old.data, old.method)
    assert_same(old.predict(covariates=old.data.covariates), new.predict(covariates=old.data.covariates))


def test_vectors_warn_of_no_signal_as_they_did(zie, tmp_path, monkeypatch):
    monkeypatch.setattr("ppl_models.zie.regressions.by_item.QUICK_WORK", 0)  # so that saving makes no draws
    with warnings.catch_warnings(action="error"):
        shared(zie, tmp_path).vectors.most_similar(zie.items[0])
    noise = np.random.default_rng(0).poisson(1, zie.data.shape)
    unrelated = ppl.Interactions(noise, zie.data.rows, zie.items, zie.data.covariates)
    with pytest.warns(ppl.DataWarning, match="carry no signal"):
        shared(dataclasses.replace(zie, trained_on=unrelated), tmp_path).vectors.most_similar(zie.items[0])


def test_a_large_corpus_keeps_only_the_draws_that_it_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(chains, "_PREDICTIVE_WORK", 4 * secret_corpus().n_tokens)
    whole = ppl.MMSGTopicModel(3, 2).fit(secret_corpus(), ppl.Gibbs(1, 25, 2))
    fit = shared(whole, tmp_path)
    assert fit.chains.draws.contexts[0].shape[0] == 4 * 3
    for _, ask in (*WORDS_ANSWERED, POSTERIOR):
        assert_same(ask(fit, secret_corpus()), ask(whole, secret_corpus()))


# Other uses of such a fit


@pytest.mark.parametrize("name", ["text", "mmsg", "counts", "mean"])
def test_it_is_saved_again_and_pickled_but_never_passes_for_whole(name, tmp_path):
    fit = shared(secret_fit(name), tmp_path)
    secret_fit(name).save(path := tmp_path / "whole.npz")
    with pytest.raises(MissingData, match="To save it as it is, pass `data=False`"):
        fit.save(path)
    assert ppl.load(path).has_data
    for again in (shared(fit, tmp_path), pickle.loads(pickle.dumps(fit))):
        assert files.fingerprint(again) == files.fingerprint(fit)
    assert_same(fit.score(secret_corpus()), secret_fit(name).score(secret_corpus()))


@pytest.mark.parametrize("words", ["a", "abc"])
def test_a_vocabulary_too_small_for_the_usual_coherence(words, tmp_path):
    whole = ppl.MMSGTopicModel(2, 1).fit(ppl.Corpus([list(words) * 4] * 3), ppl.Gibbs(1, 1, 2))
    fit = shared(whole, tmp_path)
    assert_same(fit.top_words(0), whole.top_words(0))
    if len(words) > 1:
        assert_same(fit.topic_table(), whole.topic_table())


def test_data_is_a_flag_given_by_name(tmp_path):
    with pytest.raises((TypeError, ValueError), match="`data`"):
        secret_fit("counts").save(tmp_path / "fit.npz", data="no")
    with pytest.raises(ValueError, match="Pass `data=False`"):
        secret_fit("counts").save(tmp_path / "fit.npz", keep_identifying=True)
    with pytest.raises(TypeError, match="positional"):
        secret_fit("counts").save(tmp_path / "fit.npz", False)


def test_it_can_be_blended(tmp_path):
    wholes = [secret_fit("topics"), secret_fit("counts")]
    fits = [shared(fit, tmp_path) for fit in wholes]
    held_out = ppl.simulate_corpus(5, 30, topics=2, words_per_topic=6, seed=5).corpus
    assert_same(*(ppl.Blend(x, pool="product", validation=held_out).powers for x in (fits, wholes)))
    with pytest.raises(MissingData, match="`validation=`"):
        ppl.Blend(fits, pool="product")

    mixed = ppl.Blend([wholes[0], fits[1]], pool="product")  # its refits take the first one's text
    assert_same(mixed.powers, ppl.Blend(wholes, pool="product").powers)
    assert not mixed.has_data
    shared(mixed, tmp_path)
    assert leaks(tmp_path / "shared.npz") == []


def test_it_can_start_a_fit_but_has_no_tokens_to_fit_vectors_to(tmp_path):
    whole, corpus = secret_fit("text"), secret_corpus()
    assert_same(*(whole.model.fit(corpus, BRIEF, init=x).vectors for x in (shared(whole, tmp_path), whole)))
    with pytest.raises(MissingData):
        ppl.MMSG(dim=2).fit(corpus, topic_fit=shared(secret_fit("topics"), tmp_path))
