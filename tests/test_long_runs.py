"""Ctrl-C, checkpoints, and the limits on size."""

import gc
import signal
import subprocess
import sys
import threading
import time
import weakref
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ppl_models as ppl
from ppl_inference import laplace
from ppl_inference.gibbs.chain import Chain, Target
from ppl_inference.svi.loop import Trainer
from ppl_models.storage import files

TOPICS = ppl.MMSGTopicModel(6, 3)


def fail_after(monkeypatch, owner, name, calls, error):
    """Let `calls` calls of a method through, then raise. Returns the list that counts them."""
    original, made = getattr(owner, name), []

    def counted(*args, **kwargs):
        made.append(None)
        if len(made) > calls:
            raise error
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, counted)
    return made


@pytest.mark.parametrize("share", [0.1, 0.45, 0.9])
def test_svi_resumes_to_the_same_result(zie_svi, survey_split, tmp_path, monkeypatch, share):
    """The three shares fall in the first descent, the choice of scales, and the refit."""
    (train, test), total, path = survey_split, len(zie_svi.history), tmp_path / "run.npz"
    with monkeypatch.context() as patch:
        fail_after(patch, Trainer, "_train", int(total * share), KeyboardInterrupt)
        with pytest.raises(ppl.Interrupted) as stop:
            ppl.ZIE(4).fit(train, ppl.SVI(), checkpoint=path)
    assert stop.value.fit.stop_reason.startswith("interrupted")
    assert stop.value.fit.score(test).all > 1.15 * zie_svi.score(test).all

    made = fail_after(monkeypatch, Trainer, "_train", total, AssertionError)
    resumed = ppl.ZIE(4).fit(train, ppl.SVI(), checkpoint=path)
    assert len(made) == total - int(total * share)
    pd.testing.assert_frame_equal(resumed.history, zie_svi.history, check_exact=True)
    pd.testing.assert_frame_equal(resumed.log_prob(test), zie_svi.log_prob(test), check_exact=True)


@pytest.mark.parametrize("sampler", ["exact", "alias"])
@pytest.mark.parametrize("sweeps", [3, 21])
def test_gibbs_resumes_to_the_same_result(text, tmp_path, monkeypatch, sampler, sweeps):
    method, path = ppl.Gibbs(4, 6, 3, sampler), tmp_path / "run.npz"
    unbroken = TOPICS.fit(text.corpus, method)
    with monkeypatch.context() as patch:
        fail_after(patch, Chain, "sweep", sweeps, MemoryError)
        with pytest.raises(MemoryError):
            TOPICS.fit(text.corpus, method, checkpoint=path)
    made = fail_after(monkeypatch, Chain, "sweep", 34, AssertionError)
    resumed = TOPICS.fit(text.corpus, replace(method, progress=False), checkpoint=path)
    assert len(made) <= 34 - sweeps + 2  # the pilot's 4 and the chains' 30; a sweep on each thread may be lost
    pd.testing.assert_frame_equal(resumed.history, unbroken.history, check_exact=True)
    np.testing.assert_array_equal(resumed.chains.assignments, unbroken.chains.assignments)


def test_a_killed_process_resumes(text, tmp_path, monkeypatch):
    code = (
        "import sys, ppl_models as ppl;"
        "corpus = ppl.load(sys.argv[1]).corpus;"
        "ppl.MMSGTopicModel(6, 3, 0.1, 0.1, 1).fit(corpus, ppl.Gibbs(150, 2, 1), checkpoint=sys.argv[2])"
    )
    model, method, path = ppl.MMSGTopicModel(6, 3, 0.1, 0.1, 1), ppl.Gibbs(150, 2, 1), tmp_path / "run.npz"
    (unbroken := model.fit(text.corpus, method)).save(tmp_path / "fit.npz")
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "fit.npz", path]) as child:
        while child.poll() is None and (not path.exists() or path.stat().st_size < 10_000):
            time.sleep(0.01)
        child.kill()
    (saved,) = files.read(path)["states"].values()
    assert 0 < len(saved["statistics"]) < 152  # it died on the way
    made = fail_after(monkeypatch, Chain, "sweep", 152, AssertionError)
    resumed = model.fit(text.corpus, method, checkpoint=path)
    assert len(made) == 152 - len(saved["statistics"])
    np.testing.assert_array_equal(resumed.chains.assignments, unbroken.chains.assignments)


def test_a_checkpoint_of_something_else_is_refused_and_left_alone(text, text_split, tmp_path):
    method, path = ppl.Gibbs(1, 1, 1), tmp_path / "run.npz"
    TOPICS.fit(text.corpus, method, checkpoint=path)
    before = path.read_bytes()
    for model, *arguments in [
        (TOPICS, text_split[0], method),
        (TOPICS, text.corpus, ppl.Gibbs(2, 1, 1)),
        (TOPICS, text.corpus, method, 1),
        (ppl.MMSGTopicModel(7, 3), text.corpus, method),
    ]:
        with pytest.raises(ppl.DataError, match=r"run\.npz is not a checkpoint of this"):
            model.fit(*arguments, checkpoint=path)
    assert path.read_bytes() == before
    with pytest.raises(ppl.DataError, match="does not hold a fit"):
        ppl.load(path)


def test_ctrl_c_leaves_a_usable_topic_fit(text, monkeypatch, tmp_path):
    original, made = Chain.sweep, []

    def sweep(*args):
        made.append(threading.get_ident())
        if made.count(made[0]) == 20 and made[-1] == made[0]:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return original(*args)

    monkeypatch.setattr(Chain, "sweep", sweep)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(ppl.Interrupted, match="last_value") as stop:
            ppl.MMSG(6, 4, membership_prior=0.1, word_prior=0.1, context_weight=1).fit(text.corpus, ppl.Gibbs(10**5))
    finally:
        signal.signal(signal.SIGINT, previous)
    stop.value.fit.save(tmp_path / "fit.npz")
    fit = ppl.load(tmp_path / "fit.npz")
    assert fit.predict(["t2w0"]).iloc[0].idxmax().startswith("t2")
    assert "convergence" in fit.diagnose().flagged


def test_a_sweep_hears_the_stop_flag(text):
    chain = Chain(Target(TOPICS.program(text.corpus)[1][0], np.ones(6), np.ones(49)), np.zeros(20_000))
    chain.stop[0] = 1
    assert chain.sweep(5, np.random.default_rng(0)).move_rate == 0


def test_no_cache_keeps_a_fit_or_its_tables_alive(survey_split, text):
    fits = [ppl.ZIE(4).fit(survey_split[0], ppl.MAP(max_steps=20)), TOPICS.fit(text.corpus, ppl.Gibbs(1, 1, 1))]
    fits[0].score(survey_split[1])
    references = [weakref.ref(x) for x in (*fits, fits[0].vectors, fits[1].chains.assignments)]
    del fits
    gc.collect()
    assert [reference() for reference in references] == [None] * 4
    assert not any(type(thing) in (Chain, Trainer) for thing in gc.get_objects())


def test_work_that_cannot_fit_is_refused_at_once(text):
    wide = ppl.Interactions(sparse.eye_array(2, 500_000))
    for model, data, method, setting in [
        (ppl.ZIE(10**4), wide, None, "`dim`"),
        (ppl.MMSG(10, 10**8), text.corpus, None, "`dim`"),
        (ppl.SkipGram(10**8), text.corpus, None, "`dim`"),
        (ppl.MMSGTopicModel(2, 2, 1, 1, 1), text.corpus, ppl.Gibbs(0, 10**6, keep=10**6), "`keep`"),
    ]:
        with pytest.raises(ValueError, match=f"GB.*{setting}"):
            model.fit(data, method)


def test_a_count_beyond_float32_is_an_error_before_the_first_sweep():
    with pytest.raises(OverflowError, match="stop words"):
        ppl.MMSGTopicModel(1, 100, 0.1, 0.1, 1).fit(ppl.Corpus([["a"] * 90_000, ["b", "c"]]), ppl.Gibbs(1, 1, 1))


@pytest.mark.parametrize("dim", [0, 2])
def test_the_search_for_the_margins_resumes_to_the_same_result(survey_split, tmp_path, monkeypatch, dim):
    model = ppl.ZIE(dim, ppl.Poisson("log"), ppl.PerItem(), terms=[ppl.Effects()])
    data, method, path = survey_split[1], ppl.MAP(), tmp_path / "run.npz"
    whole = model.fit(data, method)
    with monkeypatch.context() as patch:
        fail_after(patch, laplace, "_round", 3, KeyboardInterrupt)
        with pytest.raises(ppl.Interrupted) as stop:
            model.fit(data, method, checkpoint=path)
    assert stop.value.fit.stop_reason.startswith("interrupted")
    assert len(stop.value.fit.history) == 3
    assert np.isfinite(stop.value.fit.score(data).all)

    fail_after(monkeypatch, laplace, "_round", len(whole.learnt.margins.approximation.losses) - 3, AssertionError)
    resumed = model.fit(data, method, checkpoint=path)
    pd.testing.assert_series_equal(resumed.params["intercept"], whole.params["intercept"], check_exact=True)


@pytest.mark.brief_chains
def test_an_answer_that_is_interrupted_in_that_search_carries_on_when_asked_again(survey_split, monkeypatch):
    model, data = ppl.ZIE(2, centre=False), survey_split[1]
    whole, fit = (model.fit(data, ppl.MAP(validation=0, max_steps=300)) for _ in range(2))
    expected = whole.predict(covariates=data.covariates)
    with monkeypatch.context() as patch:
        fail_after(patch, laplace, "_round", 3, KeyboardInterrupt)
        with pytest.raises(KeyboardInterrupt) as stop:
            fit.predict(covariates=data.covariates)
    assert not isinstance(stop.value, ppl.Interrupted)
    fail_after(monkeypatch, laplace, "_round", len(whole.margins.history) - 3, AssertionError)
    pd.testing.assert_frame_equal(fit.predict(covariates=data.covariates), expected)
