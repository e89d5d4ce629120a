"""Gather the page's records, cut them to size, and say what is left out."""

from collections.abc import Iterable
from typing import Any

from ppl_inference.arguments import check_count, check_type
from ppl_models.core.errors import DataError, preview
from ppl_models.core.labels import locate, one_or_many
from ppl_models.data.corpus import Corpus, reading_of
from ppl_models.data.labelled import as_pandas
from ppl_models.data.text.stop_words import in_any_list
from ppl_models.explorer.columns import choose_columns, cited_columns, read_unit
from ppl_models.explorer.page import Page, assemble, pack, plotly_notice
from ppl_models.explorer.plain import LONGEST_LABEL, Record, distinct_labels, label
from ppl_models.explorer.quotations import LONGEST_SIDE, Quoter
from ppl_models.explorer.senses import choose_words, sense_records
from ppl_models.explorer.source import FitResults
from ppl_models.explorer.topics import topic_records
from ppl_models.explorer.words import word_records
from ppl_models.words.reliability import STABLE, UNSTABLE

MOST_BYTES = 9_500_000
_BYTES_OF_OMISSIONS = 1000  # for the notes that can only be written after the cut
_KEPT_AT_A_CUT = 0.8

Sections = dict[str, list[Record]]


def make_page(source: FitResults, by: Any, period: Any, unit: Any, words: Any, senses: int | None, title: Any) -> Page:
    """`fit.explore` explains the arguments. They are all checked before the slow work begins."""
    corpus = source.corpus
    check_type("title", title, str | None, "text")
    if senses is not None:
        check_count("senses", senses, least=0)
    asked = _asked_words(corpus, words)
    units = read_unit(corpus, unit)
    columns, notes = choose_columns(corpus, by, period, units)
    if unit is not None and unit is not False and not columns:
        raise ValueError("`unit` is for comparing groups, and the metadata have no column to compare. Pass `by` too.")
    frame = {
        "title": "Topics and words" if title is None else title,
        "model": source.model,
        "corpus": {"documents": len(corpus), "tokens": corpus.n_tokens, "words": len(corpus.vocabulary)},
        "columns": [column.record() for column in columns],
        "unit": _unit_name(corpus.unit if unit is None else unit),
        "stable": {"sense": STABLE, "topic": UNSTABLE},
        "stopWords": in_any_list(reading_of(corpus).stop_words),  # a user's own may be names that are to stay hidden
        "licence": plotly_notice(),
    }
    room = MOST_BYTES - len(assemble(frame)) - len(pack(notes)) - _BYTES_OF_OMISSIONS

    quote = Quoter(corpus, cited_columns(corpus, columns, unit))
    spellings = distinct_labels(corpus.vocabulary)
    with_senses = asked + choose_words(source, asked, senses)
    sense_columns = columns[:1] if by is None else columns
    word_vectors = source.space.vectors  # both the senses and the map need them
    with sense_records(source, spellings, with_senses, quote, sense_columns) as of_senses:
        topics = topic_records(source, word_vectors, spellings, columns, quote, units)
        searchable = word_records(source, spellings, with_senses)
        sections = {"topics": topics, "words": searchable, "senses": list(of_senses)}
    n_required = len(asked) if senses is None else len(with_senses)
    sections = _cut_to_size(sections, {"topics": 1, "words": len(with_senses), "senses": n_required}, room)

    left_out = [*_omissions(source, sections), *notes]
    if sections["senses"] and len(sense_columns) < len(columns):
        left_out.append(f"The shares of senses are only by “{columns[0].name}”. For others, pass by=[…] to explore().")
    left_out.append(
        "Each topic and sense has only its best few passages. fit.passages(topic) and fit.uses(word) give more. "
        f"A label is cut after {LONGEST_LABEL} characters, and each side of a passage after {LONGEST_SIDE}."
    )
    return Page(assemble(frame | sections | {"leftOut": left_out}), tuple(left_out))


def _asked_words(corpus: Corpus, words: Any) -> list[int]:
    if words is None:
        return []
    if isinstance(words, Corpus) or getattr(words, "ndim", 1) > 1:
        raise TypeError(f"`words` must be a list of words, not {words!r:.60}.")
    positions = list(dict.fromkeys(locate(corpus.vocabulary, one_or_many(as_pandas(words)), "word").tolist()))
    counts = corpus.counts.iloc[positions]
    if len(absent := counts.index[counts == 0]):
        raise DataError(f"The training text does not have {preview(absent)}. Leave them out of `words`.")
    return positions


def _unit_name(unit: Any) -> str:
    if unit is None or unit is False:
        return "document"
    name = getattr(unit, "name", None) if isinstance(unit, Iterable) and not isinstance(unit, str) else unit
    return "unit" if name is None else label(name)


def _cut_to_size(sections: Sections, fewest: dict[str, int], room: int) -> Sections:
    """Drop records from the end of the largest section, until all fit in `room` bytes. Each keeps its `fewest`."""
    kept = dict(sections)
    sizes = {name: len(pack(records)) for name, records in kept.items()}
    while sum(sizes.values()) > room:
        can_be_cut = [name for name in kept if len(kept[name]) > fewest[name]]
        if not can_be_cut:
            raise DataError(f"The page would be over {MOST_BYTES / 1e6:g} MB. Ask for fewer `words`, `senses` or `by`.")
        name = max(can_be_cut, key=lambda name: sizes[name])
        kept[name] = kept[name][: max(int(_KEPT_AT_A_CUT * len(kept[name])), fewest[name])]
        sizes[name] = len(pack(kept[name]))
    return kept


def _omissions(source: FitResults, sections: Sections) -> list[str]:
    n_words = len(source.corpus.vocabulary)
    topic_tokens = source.word_topics.sum(axis=0, dtype=float)
    notes = []
    if (n_senses := len(sections["senses"])) < n_words:
        notes.append(
            f"To be small and quick to make, the page has senses for {n_senses:,} of the {n_words:,} words, "
            "the most frequent first. "
            "To add words, pass words=[…] to explore(). fit.senses(word) gives any word's."
        )
    if (n_found := len(sections["words"])) < n_words:
        notes.append(
            f"To keep the page small, the search leaves out the {n_words - n_found:,} rarest words. "
            "To add some, pass words=[…] to explore()."
        )
    if n_empty := int((topic_tokens == 0).sum()):
        notes.append(f"The topics that no token has are left out: {n_empty:,} of {len(topic_tokens):,}.")
    topic_tokens[[topic["id"] for topic in sections["topics"]]] = 0
    if n_small := int((topic_tokens > 0).sum()):
        notes.append(
            f"To keep the page small, it leaves out the {n_small:,} smallest topics, which have "
            f"{topic_tokens.sum() / source.corpus.n_tokens:.1%} of the tokens. fit.topic_table() lists them all."
        )
    return notes
