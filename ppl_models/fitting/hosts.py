"""What the hosts of one fit tell each other before it starts. Their rows and documents stay where they are."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import pandas as pd

from ppl_inference.methods import Method
from ppl_inference.runtime.shards import Devices, Shards
from ppl_models.core.errors import DataError, preview
from ppl_models.core.labels import as_index
from ppl_models.data.all_hosts import gather, joined
from ppl_models.data.corpus import Corpus, restrict
from ppl_models.data.interactions import with_items
from ppl_models.fitting.checkpoints import CheckpointPath, without_progress
from ppl_models.storage import files


def checked_shards(devices: Devices, checkpoint: CheckpointPath, method: Method | None, **arguments: object) -> Shards:
    """A shard for each device. Every host must have passed the same method and `arguments`, and no checkpoint."""
    shards = Shards.over(devices)
    if not shards.spans_hosts:
        return shards
    arguments["method"] = without_progress(method)
    with joined(shards):
        if any(gather(checkpoint is not None)):
            raise ValueError("A fit across hosts has no checkpoints. Leave `checkpoint` out.")
        by_host = gather({name: files.fingerprint(value) for name, value in arguments.items()})
    differing = [f"`{name}`" for name in arguments if len({hashes[name] for hashes in by_host}) > 1]
    if differing:
        raise ValueError(f"The hosts differ in {' and '.join(differing)}. Give each the same.")
    return shards


@contextmanager
def sharing_rows(data: Any, shards: Shards) -> Iterator[Any]:
    """Around a fit to which each host brings its own rows. It gives them over the items or words of all hosts."""
    with joined(shards):
        yield _with_every_item(data) if shards.spans_hosts else data


def _with_every_item(data: Any) -> Any:
    if isinstance(data, Corpus):
        return restrict(data, _all_labels(data.vocabulary))
    extended = with_items(data, _all_labels(data.items))
    if any(gather(data.item_features is not None)):
        features = pd.concat(gather(data.item_features))
        extended.item_features = features[~features.index.duplicated()].reindex(extended.items)
    return extended


def _all_labels(own: pd.Index) -> pd.Index:
    distinct = dict.fromkeys(chain.from_iterable(gather(own)))
    labels = pd.Index(as_index(distinct), name=own.name)
    spelt_alike = labels[labels.map(str).duplicated(keep=False)]
    if len(spelt_alike):
        raise DataError(
            f"The hosts hold {preview(spelt_alike)} both as numbers and as text. Make every host's labels text."
        )
    return labels
