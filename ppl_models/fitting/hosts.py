"""What the hosts of one fit tell each other before it starts. Their rows and documents stay where they are."""

from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ppl_inference.methods import Method
from ppl_inference.runtime.shards import Shards
from ppl_models.core.errors import DataError, preview
from ppl_models.core.labels import as_index
from ppl_models.data.corpus import Corpus, restrict
from ppl_models.data.interactions import with_items
from ppl_models.fitting.checkpoints import CheckpointPath, without_progress
from ppl_models.storage import files


def gather(shards: Shards, value: Any) -> list[Any]:
    """Every host's value, in order. All must call this."""
    if not shards.spans_hosts:
        return [value]
    raw = files.to_bytes(value)
    sizes = shards.gather(len(raw))
    padded = shards.gather(np.frombuffer(raw.ljust(sizes.max()), np.uint8))
    return [files.from_bytes(row[:size].tobytes()) for row, size in zip(padded, sizes, strict=True)]


def require_same_call(shards: Shards, checkpoint: CheckpointPath, method: Method | None, **arguments: object) -> None:
    """Check that every host has passed the same method and `arguments`, and no checkpoint."""
    if not shards.spans_hosts:
        return
    if any(gather(shards, checkpoint is not None)):
        raise ValueError("A fit across hosts has no checkpoints. Leave `checkpoint` out.")
    arguments["method"] = without_progress(method)
    by_host = gather(shards, {name: files.fingerprint(value) for name, value in arguments.items()})
    differing = [f"`{name}`" for name in arguments if len({hashes[name] for hashes in by_host}) > 1]
    if differing:
        raise ValueError(f"The hosts differ in {' and '.join(differing)}. Give each the same.")


def with_every_item(data: Any, shards: Shards) -> Any:
    """This host's data, over the items or words of all hosts."""
    if not shards.spans_hosts:
        return data
    if isinstance(data, Corpus):
        return restrict(data, _all_labels(data.vocabulary, shards))
    extended = with_items(data, _all_labels(data.items, shards))
    if any(gather(shards, data.item_features is not None)):
        features = pd.concat(gather(shards, data.item_features))
        extended.item_features = features[~features.index.duplicated()].reindex(extended.items)
    return extended


def _all_labels(own: pd.Index, shards: Shards) -> pd.Index:
    distinct = dict.fromkeys(chain.from_iterable(gather(shards, own)))
    labels = pd.Index(as_index(distinct), name=own.name)
    spelt_alike = labels[labels.map(str).duplicated(keep=False)]
    if len(spelt_alike):
        raise DataError(
            f"The hosts hold {preview(spelt_alike)} both as numbers and as text. Make every host's labels text."
        )
    return labels
