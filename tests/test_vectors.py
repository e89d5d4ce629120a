import numpy as np
import pandas as pd
import pytest
from gensim.models import KeyedVectors
from scipy import stats

import ppl_models as ppl
from ppl_models.core.vectors import Vectors

LABELS = pd.Index(["hot dog", "NA", "007", "crème", "=1+1", 41481282915])
VECTORS = Vectors(LABELS, np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32))


def test_gensim_reads_the_export_and_agrees(tmp_path):
    with pytest.warns(ppl.DataWarning, match="'hot dog'"):
        VECTORS.save_word2vec(tmp_path / "vectors.txt")
    peer = KeyedVectors.load_word2vec_format(tmp_path / "vectors.txt")
    assert peer.index_to_key == ["hot_dog", "NA", "007", "crème", "=1+1", "41481282915"]
    np.testing.assert_array_equal(peer.vectors, VECTORS.values)
    np.testing.assert_allclose(VECTORS.most_similar("NA"), [x for _, x in peer.most_similar("NA")], atol=1e-6)
    theirs = peer.most_similar(["007", "crème"], ["NA"])
    np.testing.assert_allclose(VECTORS.analogy("NA", "007", "crème"), [x for _, x in theirs], atol=1e-6)


def test_labels_are_never_positions():
    vectors = Vectors(pd.Index([2, 0, 7]), np.eye(3))
    assert vectors[0].tolist() == [0, 1, 0]
    with pytest.raises(KeyError, match="Unknown label 1"):
        vectors.most_similar(1)


def test_correlate():
    pairs = [("NA", other, rating) for rating, other in enumerate(LABELS[2:])]
    expected = stats.spearmanr([VECTORS.similarity(a, b) for a, b, _ in pairs], range(4)).statistic
    assert VECTORS.correlate([*pairs, ("NA", "zz", 1)]) == (pytest.approx(expected), 4, 1)
