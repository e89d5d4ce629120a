"""What the hosts of one fit tell each other before it starts. Their rows and documents stay where they are."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.shards import Devices, Shards
from ppl_models import storage
from ppl_models.data.corpus import Corpus, restrict
from ppl_models.data.interactions import Interactions
from ppl_models.errors import DataError, some
from ppl_models.labels import as_index

D = TypeVar("D")


def gather(shards: Shards, value: Any) -> list[Any]:
    """Every host's value, in order. All must call this."""
    if not shards.spans_hosts:
        return [value]
    raw = storage.to_bytes(value)
    sizes = shards.gather(len(raw))
    padded = shards.gather(np.frombuffer(raw.ljust(sizes.max()), np.uint8))
    return [storage.from_bytes(row[:size].tobytes()) for row, size in zip(padded, sizes, strict=True)]


def agree(devices: Devices, checkpoint: object, method: Any, **shared: object) -> Shards:
    """The shards for `devices`, once their hosts have been found to have the same method and `shared` values."""
    shards = Shards.over(devices)
    if shards.spans_hosts:
        shared["method"] = method and replace(method, progress=None)
        answers = gather(shards, [checkpoint is not None, {name: storage.fingerprint(x) for name, x in shared.items()}])
        if any(has_checkpoint for has_checkpoint, _ in answers):
            raise ValueError("A fit across hosts has no checkpoints. Leave `checkpoint` out.")
        if differing := [f"`{name}`" for name in shared if len({hashes[name] for _, hashes in answers}) > 1]:
            raise ValueError(f"The hosts differ in {' and '.join(differing)}. Give each the same.")
    return shards


def with_every_item(data: D, shards: Shards) -> D:
    """This host's data, over the items or words of all hosts."""
    if not shards.spans_hosts or not isinstance(data, Corpus | Interactions):
        return data
    own = data.vocabulary if isinstance(data, Corpus) else data.items
    items = pd.Index(as_index(dict.fromkeys(x for labels in gather(shards, own) for x in labels)), name=own.name)
    if len(twice := items[items.map(str).duplicated(keep=False)]):
        raise DataError(f"The hosts hold {some(twice)} both as numbers and as text. Make every host's labels text.")
    if isinstance(data, Corpus):
        return restrict(data, items)
    spread = sparse.eye_array(len(items), format="csr")[items.get_indexer(own)]
    return Interactions(data.matrix @ spread, data.rows, items, data.covariates, mask=data.mask @ spread)  # type: ignore[return-value]
