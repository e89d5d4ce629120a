import pandas as pd
import pytest

import ppl_models as ppl

pytestmark = pytest.mark.slow


def test_zero_inflation_beats_the_plain_embedding_on_birds(real_data):
    birds = real_data / "birds"
    data = ppl.read_interactions(birds / "counts.csv", "checklist_id", "species", "count", birds / "checklists.csv")
    train, test = data.drop_rare(20).split(1 / 3)
    exposures = {"EFE": ppl.Always(), "ZIE-0": ppl.PerItem()}
    table = ppl.compare({name: ppl.ZIE(exposure=exposure).fit(train) for name, exposure in exposures.items()}, test)
    assert list(table.index) == ["ZIE-0", "EFE", "popularity"]
    assert table.loc["EFE", "difference"] < -4 * table.loc["EFE", "difference_se"]


def test_the_topic_model_ranks_context_words(real_data):
    corpus = ppl.read_corpus(real_data / "sotu" / "train.txt.gz", min_count=1)
    queries = pd.read_csv(real_data / "sotu" / "queries.tsv.gz", sep="\t", na_filter=False)
    score = ppl.MMSGTopicModel(topics=500).fit(corpus, ppl.Gibbs(draws=1, chains=2)).score(queries)
    assert score.n_unknown == 0
    assert score.mrr >= 0.046
