"""A user's own code is compiled again when it has changed, and only then."""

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
        _, assembly, _ = model()._assemble(DATA)
        hash(assembly.program)
        return assembly.program, jax.tree.structure(as_arguments(assembly.priors.at({"vectors": 1}), assembly.shapes))

    before = what_compilations_are_kept_by()
    SETTINGS.update(change)
    assert (what_compilations_are_kept_by() == before) == (not change)
