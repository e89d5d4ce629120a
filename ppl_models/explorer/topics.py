"""What the page says of each topic."""

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ppl_inference.runtime.progress import progress_bar, tracked
from ppl_models.core.errors import quietly
from ppl_models.core.labels import largest
from ppl_models.core.vectors import unit_length
from ppl_models.data.corpus import windows
from ppl_models.explorer.columns import GroupedColumn
from ppl_models.explorer.plain import Record, label, number, numbers, series
from ppl_models.explorer.quotations import Quoter
from ppl_models.explorer.source import FitResults

_MOST_TOPICS = 1000
_WORDS = 12
_PASSAGES = 5
_SIMILAR = 4
_PERPLEXITY = 20.0  # of t-SNE
_STEPS = 500  # of t-SNE


def topic_records(
    source: FitResults,
    word_vectors: np.ndarray,
    spellings: list[str],
    columns: list[GroupedColumn],
    quote: Quoter,
    unit: pd.Series | None,
) -> list[Record]:
    """The largest topics that have tokens, largest first."""
    with progress_bar("Topic table", "tables", 1, at_once=True) as bar:  # so that the wait has a start
        table = source.topic_table(_WORDS)
        bar.update()
    shares = table["share"].to_numpy()
    topics = largest(np.where(shares > 0, shares, -np.inf), _MOST_TOPICS)
    directions = unit_length(source.topic_words[topics] @ word_vectors)
    places = place(directions)
    cosines = directions @ directions.T
    np.fill_diagonal(cosines, -np.inf)
    by_column = [_prevalence(source, topics, column, unit) for column in tracked(columns, "Prevalence", "columns")]

    records = []
    for i, topic in enumerate(tracked(topics.tolist(), "Passages", "topics")):
        row = table.loc[topic]
        records.append(
            {
                "id": topic,
                "name": label(row["name"]) if isinstance(row["name"], str) else None,
                "share": number(row["share"]),
                "coherence": number(row["coherence"]),
                "stability": number(row["stability"]),
                "words": [spellings[word] for word in source.corpus.vocabulary.get_indexer(row["words"])],
                "place": numbers(places[i]),
                "similar": topics[largest(cosines[i], _SIMILAR)].tolist(),
                "passages": _quotations(quote, source.passages(topic, _PASSAGES)),
                "prevalence": [by_topic[topic] for by_topic in by_column],
            }
        )
    return records


def place(directions: np.ndarray) -> np.ndarray:
    """A t-SNE map of the topics, as (topics, 2) from 0 to 1. The same directions always give the same map."""
    from sklearn import config_context  # takes seconds to import
    from sklearn.manifold import TSNE

    n_points = len(directions)
    if n_points < 3:
        return np.column_stack([(np.arange(n_points) + 1) / (n_points + 1), np.full(n_points, 0.5)])
    jittered = directions + np.random.default_rng(0).normal(0, 1e-5, directions.shape)  # parts equal topics
    perplexity = float(np.clip(n_points / 5, 1.5, _PERPLEXITY))
    # Threads would add up in any order, and a user's `set_config` would turn the arrays into frames.
    with threadpool_limits(1, "openmp"), config_context(transform_output="default"):
        places = TSNE(perplexity=perplexity, max_iter=_STEPS, random_state=0).fit_transform(jittered)
    places -= places.min(axis=0)
    return places / np.maximum(places.max(axis=0), 1e-12)


def _prevalence(
    source: FitResults, topics: np.ndarray, column: GroupedColumn, unit: pd.Series | None
) -> dict[int, Record]:
    with quietly():  # the page counts the documents that have no group
        table = source.prevalence(column.by, period=column.period, unit=unit, topics=topics.tolist())
    return dict(zip(table.index.unique(1), series(table, column.grouping.labels), strict=True))


def _quotations(quote: Quoter, passages: pd.DataFrame) -> list[list[str]]:
    corpus = quote.corpus
    text = windows(corpus, 0)
    starts = text.offsets[corpus.ids.get_indexer(passages["document"])]
    words = corpus.vocabulary[text.tokens[starts + passages["position"].to_numpy(int)]]
    return list(map(quote, passages["document"], passages["passage"], words))
