"""How fast each sampler climbs, on State of the Union at Foulds's priors and 500 topics."""

import pandas as pd

import ppl_models as ppl
from common import arguments, show, timed

if __name__ == "__main__":
    corpus = ppl.read_corpus(arguments(__doc__).folder / "sotu" / "train.txt.gz", min_count=1)
    model, rows = ppl.MMSGTopicModel(500, 5, membership_prior=0.01, word_prior=0.001, context_weight=1), {}
    for sampler in ("exact", "alias"):
        for start in (1, 2, 6):
            fit, seconds = timed(model.fit, corpus, ppl.Gibbs(39, 1, 1, sampler, annealing=ppl.Annealing(start)))
            rows[sampler, start] = {
                "log joint per token": fit.history["log_joint"].iloc[-1] / corpus.n_tokens,
                "seconds": seconds,
            }
    show("After 40 sweeps", pd.DataFrame(rows).T.rename_axis(["sampler", "first temperature"]))
