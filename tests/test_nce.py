import itertools
import os
import subprocess
import sys
from textwrap import dedent

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

import ppl_models as ppl
from ppl_inference.runtime.executors import one_blas_thread
from ppl_inference.softmax import nce
from ppl_inference.softmax.exact import row_batches
from ppl_inference.softmax.kernel import SoftmaxKernel
from ppl_models.mmsg.programs import TableProgram, vector_shapes
from ppl_models.mmsg.training.vectors import vector_priors

CORPUS = ppl.Corpus([list("abaabd"), list("cac")])


@pytest.mark.parametrize("model", [ppl.MMSG(3, 2, window=2), ppl.SkipGram(2, window=2)], ids=["MMSG", "SkipGram"])
def test_the_table_objective_is_the_program_given_its_topics(model):
    program, (text,) = model.program(CORPUS)
    rng, mixed = np.random.default_rng(0), isinstance(model, ppl.MMSG)
    n, z = (3, rng.integers(3, size=9, dtype=np.int32)) if mixed else (4, text.tokens)
    p = {"input": rng.normal(size=(n, 2)), "output": rng.normal(size=(4, 2)), "bias": rng.normal(size=4)}
    batch = next(row_batches(text.context_counts(z, n), None, rng)[0]).densified()

    def whole(p):
        _, trace = log_density(program, (text,), {}, {**p, "assignment": z, "membership": np.full((4, 3), 1 / 3)})
        return sum(trace[site]["fn"].log_prob(trace[site]["value"]).sum() for site in (*p, "context"))

    def table(p):
        return log_density(TableProgram(n, 4, 2, exact=True), (vector_priors({}), batch), {}, p)[0]

    results = (jax.tree.leaves(jax.jit(jax.value_and_grad(f))(p)) for f in (whole, table))
    for a, b in zip(*results, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("n_rows", "n_words", "dim"), [(1, 2, 1), (7, 5, 3), (403, 450, 37)])
def test_the_kernel_is_the_table_objective_in_value_and_gradient(n_rows, n_words, dim):
    """The largest is in two pieces, and its batch is padded with an empty row."""
    rng, shapes = np.random.default_rng(0), vector_shapes(n_rows, n_words, dim)
    table = sparse.csr_array(rng.poisson(0.7, (n_rows, n_words)).astype(np.float32))
    p = {site: rng.normal(size=shape).astype(np.float32) for site, shape in shapes.items()}
    p["bias"] += 100  # beyond what float32 can exponentiate
    batches, steps = row_batches(table, 300, rng)
    for batch in itertools.islice(batches, steps):
        gradient = {site: np.zeros_like(values) for site, values in p.items()}
        value = sum(piece(p, gradient) for piece in SoftmaxKernel(shapes).pieces(batch))
        expected_value, expected = jax.jit(jax.value_and_grad(batch.densified().objective))(p)
        assert value == pytest.approx(float(expected_value), rel=1e-4, abs=1e-3)
        for site in p:
            np.testing.assert_allclose(gradient[site], expected[site], atol=1e-4 * (1 + abs(expected[site]).max()))


def test_overlapping_fits_keep_blas_on_one_thread_and_then_give_the_others_back():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2, "blas"):
        before = threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == before != {1}


def test_another_thread_can_hold_blas_after_this_one_has():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import numpy, threadpoolctl
        from ppl_inference.runtime.executors import one_blas_thread

        def threads_while_held():
            with one_blas_thread():
                return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())

        assert threads_while_held() == ThreadPoolExecutor(1).submit(threads_while_held).result() == 1
    """
    subprocess.run([sys.executable, "-c", dedent(code)], env=os.environ | {"OPENBLAS_NUM_THREADS": "2"}, check=True)


def test_the_kernel_takes_the_compiled_programs_steps(text_split, topic_fit):
    """Naming a device makes JAX take the steps."""
    method = ppl.MAP(validation=0, max_steps=40, batch_size=7)
    by_hand, compiled = (
        ppl.MMSG(dim=4).fit(text_split[0], method, topic_fit=topic_fit, devices=devices)
        for devices in (None, jax.devices()[:1])
    )
    np.testing.assert_allclose(by_hand.history["loss"], compiled.history["loss"], rtol=1e-4)
    np.testing.assert_allclose(by_hand.vectors.values, compiled.vectors.values, atol=2e-3)


def test_row_batches_cover_the_table_once():
    table = np.arange(1, 22, dtype=np.float32).reshape(7, 3)
    batches, steps = row_batches(sparse.csr_array(table), 3, np.random.default_rng(0))
    total = np.zeros_like(table)
    for batch in itertools.islice(batches, steps):
        np.add.at(total, batch.inputs, batch.counts.toarray() / steps)
    np.testing.assert_allclose(total, table)


TABLE = np.array([[5, 0, 2, 1], [0, 9, 3, 0], [1, 1, 0, 14]], np.float32)
NOISE_WORDS = 3


def nce_by_definition(p):
    """Gutmann and Hyvärinen's objective for the whole table, with the noise words summed out."""
    q = (TABLE.sum(axis=0) + 1) ** 0.75
    noise = NOISE_WORDS * q / q.sum()
    model = jnp.exp(p["input"] @ p["output"].T + p["bias"] - p["log_normaliser"][:, None])
    is_true = model / (model + noise)
    return jnp.sum(TABLE * jnp.log(is_true) + TABLE.sum(axis=1, keepdims=True) * noise * jnp.log(1 - is_true))


def test_nce_batches_give_the_definitions_value_and_gradient_on_average():
    rng = np.random.default_rng(0)
    shapes = {"input": (3, 2), "output": (4, 2), "bias": (4,), "log_normaliser": (3,)}
    p = {site: rng.normal(size=shape).astype(np.float32) for site, shape in shapes.items()}
    batches, _ = nce.pair_batches(sparse.csr_array(TABLE), 256, NOISE_WORDS, rng)
    of_batch = jax.jit(lambda batch: ravel_pytree(jax.value_and_grad(batch.objective)(p))[0])
    estimates = np.array([of_batch(batch) for batch in itertools.islice(batches, 2000)])
    expected, _ = ravel_pytree(jax.value_and_grad(nce_by_definition)(p))
    error = estimates.std(axis=0) / np.sqrt(len(estimates))
    assert (abs(estimates.mean(axis=0) - expected) < 4.5 * error + 1e-4).all()
    assert error.max() < 0.02 * abs(expected[1:]).max()


def test_nce_is_level_exactly_at_the_tables_own_probabilities():
    shares = np.maximum(TABLE / TABLE.sum(axis=1, keepdims=True), 1e-12)
    p = {"input": np.eye(3), "output": np.log(shares).T, "bias": np.zeros(4), "log_normaliser": np.zeros(3)}
    np.testing.assert_allclose(ravel_pytree(jax.grad(nce_by_definition)(p))[0], 0, atol=1e-4)


def test_the_programs_draw_contexts_under_predictive():
    corpus = ppl.Corpus([list("abc") * 500])
    program, args = ppl.SkipGramTopicModel(1, 1.0).program(corpus)
    topics = np.array([[0.2, 0.3, 0.5], [0, 1, 0], [0.9, 0, 0.1]])
    drawn = Predictive(program, {"topic_words": topics[None]})(jax.random.key(0), *args)["context"][0]
    shares = [np.bincount(drawn[:, word::3].ravel(), minlength=3) / 1000 for word in range(3)]
    np.testing.assert_allclose(shares, topics, atol=4 * np.sqrt(0.25 / 1000))


def test_nce_finds_the_probabilities_that_the_softmax_does(text_split, grid):
    """Negative sampling would not: it is off by the noise distribution, which is a range of about 1.2 in logs here."""
    train = text_split[0]
    noisy = ppl.SkipGram(8, window=3, objective="nce", noise_words=16).fit(
        train, ppl.MAP(validation=0, batch_size=2048)
    )
    ours, exact = (fit.predict(train.vocabulary).to_numpy() for fit in (noisy, grid["SkipGram"]))
    assert np.abs(ours - exact).sum(axis=1).mean() / 2 < 0.04
    assert np.abs(np.log(ours.mean(axis=0) / exact.mean(axis=0))).max() < 0.2
