"""The same seed gives the same result wherever its jobs run."""

import _thread
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from copy import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest

import ppl_models as ppl
from ppl_inference.runtime.executors import run_all

TOPICS, CHAINS = ppl.MMSGTopicModel(6, 3), ppl.Gibbs(4, 3, 3)


class Counting(ThreadPoolExecutor):
    jobs = 0

    def submit(self, *args):
        self.jobs += 1
        return super().submit(*args)


def assert_same_chains(ours, theirs):
    np.testing.assert_array_equal(ours.chains.assignments, theirs.chains.assignments)
    pd.testing.assert_frame_equal(ours.history, theirs.history, check_exact=True)


def refits(fit, executor):
    fit = copy(fit)  # without the refits that it remembers
    table = fit.vectors.most_similar("item0", uncertainty=True, refits=2, executor=executor)
    return table, fit.diagnose(executor=executor)


def test_chains_on_threads_reach_the_checkpoint(text, tmp_path):
    with Counting(3) as pool:
        for _ in range(2):
            fit = TOPICS.fit(text.corpus, CHAINS, checkpoint=tmp_path / "run.npz", executor=pool)
            assert_same_chains(fit, TOPICS.fit(text.corpus, CHAINS))
            assert pool.jobs == 3


def test_threads_may_trace_programs_at_once_and_their_reports_come_back(text):
    corpus = ppl.Corpus([*list(text.corpus)[:19], ["bank", "hapax"]])
    run = partial(ppl.cross_validate, {"a": ppl.SkipGram(2), "b": ppl.SkipGram(3)}, corpus, 2)
    with Counting(2) as pool, pytest.warns(ppl.DataWarning, match="hapax"):
        table = run(executor=pool)
    with pytest.warns(ppl.DataWarning, match="hapax"):
        pd.testing.assert_frame_equal(table, run(), check_exact=True)
    assert pool.jobs == 2


def test_ctrl_c_is_heard_while_a_job_runs():
    """As on Windows, `interrupt_main` wakes no thread that waits."""
    heard = threading.Event()

    def job():
        time.sleep(0.2)  # for the caller to begin its wait
        _thread.interrupt_main()
        outcomes.append(heard.wait(20))

    outcomes, previous = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyboardInterrupt):
            run_all([job], pool)
        heard.set()
    signal.signal(signal.SIGINT, previous)
    assert outcomes == [True]


def test_what_is_no_executor_or_has_no_jobs_is_refused(text, survey):
    with pytest.raises(TypeError, match=r"get_executor\(\)"):
        TOPICS.fit(text.corpus, executor=4)
    with pytest.raises(ValueError, match="single job"):
        ppl.ZIE(2).fit(survey.data, executor=Executor())


@pytest.mark.slow
def test_chains_in_other_processes(text):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same_chains(TOPICS.fit(text.corpus, CHAINS, executor=pool), TOPICS.fit(text.corpus, CHAINS))


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options, worker_dashboard_address="127.0.0.1:0") as cluster, Client(cluster) as client:
        yield client


@pytest.mark.slow
def test_a_killed_dask_worker_loses_nothing(client, text, tmp_path):
    marker = tmp_path / "killed"

    def arm():
        """The first worker to be five sweeps into its work dies there."""
        from ppl_inference.gibbs.chain import Chain

        original, made = Chain.sweep, []

        def sweep(*args):
            made.append(None)
            if len(made) == 5 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return original(*args)

        Chain.sweep = sweep

    client.run(arm)
    fit = TOPICS.fit(text.corpus, CHAINS, executor=client.get_executor())
    assert marker.exists()
    assert_same_chains(fit, TOPICS.fit(text.corpus, CHAINS))


@pytest.mark.slow
def test_refits_and_folds_on_dask(client, zie, text):
    (table, diagnosis), (local_table, local_diagnosis) = refits(zie, client.get_executor()), refits(zie, None)
    pd.testing.assert_frame_equal(table, local_table, check_exact=True)
    assert str(diagnosis) == str(local_diagnosis)
    run = partial(ppl.cross_validate, {"topics": TOPICS}, text.corpus, 2, method=CHAINS)
    pd.testing.assert_frame_equal(run(executor=client.get_executor()), run(), check_exact=True)


@pytest.mark.slow
def test_nuts_chains_on_dask(client):
    data = ppl.simulate_interactions(40, 6, groups=2, covariates=1).data
    run = partial(ppl.ZIE(2).fit, data, ppl.NUTS(10, 5, 2, max_tree_depth=3))
    ours, theirs = (fit.learnt.posterior.draws for fit in (run(executor=client.get_executor()), run()))
    np.testing.assert_equal(ours, theirs)
    assert not np.array_equal(*ours["intercept"])


def test_folds_refuse_what_they_would_ignore(text):
    counts = ppl.SkipGramTopicModel(word_prior=0.1)
    run = partial(ppl.cross_validate, data=text.corpus, folds=2)
    assert list(run({"frequency": counts}, baseline=False).index) == ["frequency"]
    with pytest.raises(ValueError, match="baseline's name"):
        run({"frequency": counts})
    with pytest.raises(ValueError, match="`method` names 'T'"):
        run({"t": TOPICS}, method={"T": CHAINS})
    with pytest.raises(TypeError, match="not classes"):
        run({"t": ppl.MMSGTopicModel})
