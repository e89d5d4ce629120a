import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

import ppl_models as ppl

os.environ["MPLBACKEND"] = "Agg"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # for xdist's workers, which would fight over the cores
gc.set_threshold(100_000)  # tracing makes millions of short-lived objects
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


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
