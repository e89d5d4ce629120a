"""Run as a script by test_shards: fits on two CPU devices, in one process or as one host of two."""

import sys
from pathlib import Path

import jax

folder, *host = sys.argv[1:]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 1 if host else 2)
if host:
    address, number = host[0], int(host[1])
    jax.distributed.initialize(
        address, 2, number, cluster_detection_method="deactivate", coordinator_bind_address=address
    )

import numpy as np  # noqa: E402
import pytest  # noqa: E402

import ppl_models as ppl  # noqa: E402

name, devices = f"host{number}" if host else "both", jax.devices()
data, corpus = ppl.simulate_interactions(600, 12, seed=1).data, ppl.simulate_corpus(40, 60, topics=3).corpus
data = ppl.Interactions(data.matrix, data.rows, data.items, data.covariates.assign(side=np.repeat(["a", "b"], 300)))
own, documents = data, corpus
if host:
    own, documents = data.select(data.rows[300 * number :][:300]), corpus.select(corpus.ids[number::2])
    with pytest.raises(ValueError, match="hosts differ in `seed`"):
        ppl.ZIE(3).fit(own, seed=number, devices=devices)
    with pytest.raises(ppl.DataError, match="as numbers and as text"):
        ppl.ZIE(3).fit(ppl.Interactions(np.eye(2), items=[[1, 2], ["1", "a"]][number]), devices=devices)
    narrow = own.select(items=own.items[number : 6 + 6 * number])
    assert list(ppl.ZIE(2, exposure=ppl.Always()).fit(narrow, ppl.MAP(max_steps=1), devices=devices).items) == list(
        data.items
    )

short = ppl.MAP(validation=0, max_steps=40, batch_size=1024)
runs = {
    "map": lambda **where: ppl.ZIE(3).fit(own, **where),
    "svi": lambda **where: ppl.ZIE(3, zero_samples=6).fit(own, ppl.SVI(max_steps=60, draws=2), **where),
    "margins": lambda **where: ppl.ZIE(0, ppl.Poisson(), ppl.PerItem(), terms=[ppl.Effects()]).fit(own, **where),
    "nce": lambda **where: ppl.SkipGram(3, objective="nce").fit(documents, short, **where),
    "softmax": lambda **where: ppl.MMSG(4, 3).fit(corpus, short, **where),
}
for kind, run in runs.items():
    run(devices=devices).save(Path(folder) / f"{kind}-{name}.npz")
if not host:
    runs["whole"] = lambda **where: ppl.ZIE(3).fit(data, short, **where)
    runs["whole"](devices=devices, checkpoint=Path(folder) / "run.npz").save(Path(folder) / "whole-both.npz")
    for kind in ("whole", "nce", "softmax"):
        runs[kind]().save(Path(folder) / f"{kind}-plain.npz")
