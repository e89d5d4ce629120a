"""Code is compiled again, and a checkpoint refused, when what it computes has changed, and only then."""

import os
import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import ppl_models as ppl
from ppl_models.core.priors import as_arguments

DATA = ppl.simulate_interactions(60, 6).data
SETTINGS = {}
COMPILATIONS = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: COMPILATIONS.append(event) if "backend_compile" in event else None
)


@pytest.fixture(autouse=True)
def _settings():
    SETTINGS.update(shift=np.zeros(6, np.float32), spread=1.0, name="scale", rate=1.0)


class Shift:
    def __init__(self):
        self.params, self.columns = {"slope": ppl.Param(dist.Normal(0, 1))}, ["x0"]

    def eta(self, item, covariates, p):
        return p["slope"] * covariates[..., 0] + jax.jit(lambda i: jnp.asarray(SETTINGS["shift"])[i])(item)


class Counts:
    def __init__(self):
        self.params = {}

    def distribution(self, eta, item, p):
        return dist.Poisson(SETTINGS["rate"] * jnp.exp(eta))


def prior():
    return dist.Normal(0, numpyro.sample(SETTINGS["name"], dist.HalfNormal(SETTINGS["spread"])))


def model():
    return ppl.ZIE(2, Counts(), ppl.Always(), terms=[Shift()], priors={"intercept": prior})


def test_another_seed_compiles_nothing():
    method = ppl.MAP(max_steps=20, validation=0)
    model().fit(DATA, method).score(DATA)
    assert COMPILATIONS
    COMPILATIONS.clear()
    model().fit(DATA, method, seed=1).score(DATA)
    assert COMPILATIONS == []


@pytest.mark.parametrize(
    "change", [{}, {"shift": np.eye(6, dtype=np.float32)[5]}, {"spread": 2.0}, {"name": "other"}, {"rate": 2.0}]
)
def test_a_change_to_a_global_is_noticed(change):
    def what_compilations_are_kept_by():
        _, bound, _, _ = model()._bind(DATA)
        hash(bound.program)
        return bound.program, jax.tree.structure(as_arguments(bound.priors.at({"vectors": 1}), bound.shapes))

    before = what_compilations_are_kept_by()
    SETTINGS.update(change)
    assert (what_compilations_are_kept_by() == before) == (not change)


WIDE = ppl.simulate_interactions(40, 300).data
TABLE = np.linspace(-2, 2, 300, dtype=np.float32)  # over 1,024 bytes, which JAX 0.12 keeps out of a program's text


class Tabled:
    columns = ()

    def __init__(self, table):
        self.params, self.table = {}, table

    def eta(self, item, covariates, p):
        return jnp.asarray(self.table)[item]


def with_term(table):
    return ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), terms=[Tabled(-table)])


def with_prior(table):
    return ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), priors={"intercept": lambda: dist.Normal(table, 0.05)})


@pytest.mark.filterwarnings("ignore::ppl_models.DataWarning")
@pytest.mark.parametrize("model_with", [with_term, with_prior])
def test_a_change_to_a_large_table_is_noticed(model_with, tmp_path):
    method, path = ppl.MAP(max_steps=60, validation=0, learning_rate=0.1), tmp_path / "run.npz"
    for table in (TABLE, -TABLE):
        assert np.corrcoef(model_with(table).fit(WIDE).params["intercept"], table)[0, 1] > 0.5  # by Newton's method

    def by_steps(table, checkpoint=None):
        return replace(model_with(table), margins_first=False).fit(WIDE, method, checkpoint=checkpoint)

    assert np.corrcoef(by_steps(TABLE, path).params["intercept"], TABLE)[0, 1] > 0.5
    assert np.corrcoef(by_steps(-TABLE).params["intercept"], TABLE)[0, 1] < -0.5
    with pytest.raises(ppl.DataError, match="is not a checkpoint of this"):
        by_steps(-TABLE, path)


RESUME = """
import sys, numpyro.distributions as dist, ppl_models as ppl
from ppl_inference.svi.loop import Trainer

if sys.argv[1] == "resume":
    Trainer._train = None
data = ppl.simulate_interactions(60, 6).data
for name, prior in {"by hand": dist.Normal(0.5, 2), "compiled": dist.StudentT(3, 0.5, 2)}.items():
    model = ppl.ZIE(2, ppl.Poisson(), ppl.Always(), priors={"intercept": prior})
    print(model.fit(data, ppl.MAP(max_steps=20, validation=0), checkpoint=name).params["intercept"].tolist())
"""


def test_a_checkpoint_is_taken_up_whatever_the_hash_seed(tmp_path):
    """NumPyro lists a normal's fields in one order under seed 1, and in the other under 6."""
    written, resumed = (
        subprocess.check_output([sys.executable, "-c", RESUME, step], cwd=tmp_path, env=os.environ | seed)
        for step, seed in (("write", {"PYTHONHASHSEED": "1"}), ("resume", {"PYTHONHASHSEED": "6"}))
    )
    assert written == resumed
