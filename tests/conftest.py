import gc
import importlib
import os
from collections import Counter
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

import ppl_models as ppl
from ppl_inference.chains import Chains

os.environ["MPLBACKEND"] = "Agg"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # for xdist's workers, which would fight over the cores
gc.set_threshold(100_000)  # tracing makes millions of short-lived objects
UNTIMED = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("quick", derandomize=True, max_examples=30, database=None, **UNTIMED)
settings.load_profile("quick")


def pytest_configure():
    """ArviZ 0.23 writes a file at its first import of the day, and fails if two workers do that at once."""
    importlib.import_module("arviz")


def pytest_collection_modifyitems(items):
    """Files of slow tests go first, so that no worker is left with a long test at the end."""
    tests = Counter(item.path for item in items)
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -slow[item.path] / tests[item.path])


def pytest_sessionfinish():
    gc.freeze()  # or pytest and Python would search all of JAX's caches for garbage, several times


@pytest.fixture(autouse=True)
def optimised(request):
    """Honour the marker of this name."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", before and not request.node.get_closest_marker("optimised"))
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(autouse=True)
def chains_stop_early(request, monkeypatch):
    """Degenerate little data sets would run the chains to their limit. So outside the tests marked `long_chains`, they
    stop at their first check. Under `brief_chains`, where nothing is read from their distribution, they hardly start.
    """
    if request.node.get_closest_marker("longest_chains"):
        monkeypatch.setattr("ppl_inference.chains._CHECKS", (1084,))
        return
    if request.node.get_closest_marker("long_chains"):
        return

    def until_precise(chains):
        marker = request.node.get_closest_marker("brief_chains")
        may_be_shared = chains._problem.n_units > 1000 and chains._target.mover is not None  # as `zie` is
        is_brief = marker and (marker.kwargs.get("at_any_size") or not may_be_shared)
        if chains._outcome is None:
            with chains._running() as run_to:
                chains._outcome = run_to(20 if is_brief else 184).draws, True
        return chains._outcome

    monkeypatch.setattr(Chains, "until_precise", until_precise)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that docs/benchmarks.md describes."""
    folder = Path(os.environ.get("PPL_MODELS_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set PPL_MODELS_DATA to the folder of real data sets")
    return folder


@pytest.fixture(scope="session")
def survey():
    return ppl.simulate_interactions(3000, 24, groups=3, seed=1)


@pytest.fixture(scope="session")
def survey_split(survey):
    return survey.data.split(test=0.2)


@pytest.fixture(scope="session")
def zie(survey_split):
    return ppl.ZIE(dim=4).fit(survey_split[0])


@pytest.fixture(scope="session")
def zie_svi(survey_split):
    return ppl.ZIE(dim=4).fit(survey_split[0], ppl.SVI())


@pytest.fixture(scope="session")
def text():
    return ppl.simulate_corpus(200, 100, topics=4, words_per_topic=12, shift=0.6, seed=1)


@pytest.fixture(scope="session")
def text_split(text):
    return text.corpus.split(test=0.2)


@pytest.fixture(scope="session")
def topic_fit(text_split):
    return ppl.MMSGTopicModel(topics=10, window=3).fit(text_split[0], ppl.Gibbs(15, 6, 2))


@pytest.fixture(scope="session")
def grid(text_split, topic_fit):
    """A fit of each of the four skip-gram models."""
    train = text_split[0]
    return {
        "MMSGTopicModel": topic_fit,
        "MMSG": ppl.MMSG(dim=8).fit(train, topic_fit=topic_fit),
        "SkipGram": ppl.SkipGram(dim=8, window=3).fit(train),
        "SkipGramTopicModel": ppl.SkipGramTopicModel(window=3).fit(train),
    }
