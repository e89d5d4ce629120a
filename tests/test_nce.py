import itertools

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import sparse

import ppl_models as ppl
from ppl_inference import nce
from ppl_models.mmsg.embedding import vector_priors
from ppl_models.mmsg.programs import TableProgram

CORPUS = ppl.Corpus([list("abaabd"), list("cac")])


@pytest.mark.parametrize("model", [ppl.MMSG(3, 2, window=2), ppl.SkipGram(2, window=2)], ids=["MMSG", "SkipGram"])
def test_the_table_objective_is_the_program_given_its_topics(model):
    program, (text,) = model.program(CORPUS)
    rng, mixed = np.random.default_rng(0), isinstance(model, ppl.MMSG)
    n, z = (3, rng.integers(3, size=9, dtype=np.int32)) if mixed else (4, text.tokens)
    p = {"input": rng.normal(size=(n, 2)), "output": rng.normal(size=(4, 2)), "bias": rng.normal(size=4)}
    batch = next(nce.row_batches(text.context_counts(z, n), None, rng)[0])

    def whole(p):
        _, trace = log_density(program, (text,), {}, {**p, "assignment": z, "membership": np.full((4, 3), 1 / 3)})
        return sum(trace[site]["fn"].log_prob(trace[site]["value"]).sum() for site in (*p, "context"))

    def table(p):
        return log_density(TableProgram(n, 4, 2, exact=True), (vector_priors({}), batch), {}, p)[0]

    results = (jax.tree.leaves(jax.jit(jax.value_and_grad(f))(p)) for f in (whole, table))
    for a, b in zip(*results, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


def test_row_batches_cover_the_table_once():
    table = np.arange(1, 22, dtype=np.float32).reshape(7, 3)
    batches, steps = nce.row_batches(sparse.csr_array(table), 3, np.random.default_rng(0))
    total = np.zeros_like(table)
    for batch in itertools.islice(batches, steps):
        np.add.at(total, batch.inputs, batch.counts / steps)
    np.testing.assert_allclose(total, table)


def test_nce_finds_the_probabilities_that_the_softmax_does(text_split, grid):
    """Negative sampling would not: it is off by the noise distribution, which is a range of about 1.2 in logs here."""
    train = text_split[0]
    noisy = ppl.SkipGram(8, window=3, objective="nce", noise_words=16).fit(
        train, ppl.MAP(validation=0, batch_size=2048)
    )
    ours, exact = (fit.predict(train.vocabulary).to_numpy() for fit in (noisy, grid["SkipGram"]))
    assert np.abs(ours - exact).sum(axis=1).mean() / 2 < 0.04
    assert np.abs(np.log(ours.mean(axis=0) / exact.mean(axis=0))).max() < 0.2
