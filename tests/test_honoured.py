"""What a user passes is honoured or refused, and never ignored."""

import os
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro import handlers
from numpyro.distributions.transforms import AffineTransform
from numpyro.infer import MCMC, autoguide

import ppl_models as ppl
from own_parts import Geometric, Trend

BRIEF = {"max_steps": 20, "validation": 0}


@pytest.fixture(scope="module")
def data():
    return ppl.simulate_interactions(400, 8, groups=2).data


@pytest.fixture(scope="module")
def plain(data):
    return ppl.ZIE(2, exposure=ppl.PerItem()).fit(data)


def firm_hierarchy():
    return dist.Normal(numpyro.sample("centre", dist.Normal(3, 0.005)), 0.005)


@pytest.mark.parametrize(
    ("prior", "method"),
    [
        (lambda: dist.Normal(3, 0.01), ppl.MAP()),
        (firm_hierarchy, ppl.SVI()),
        pytest.param(
            dist.TransformedDistribution(dist.Normal(), AffineTransform(3, 0.01)), ppl.MAP(), marks=pytest.mark.slow
        ),
        # A Cauchy's pull fades as 2 / distance, so it is firm only for steps that stay within its spike.
        pytest.param(dist.Cauchy(3, 0.001), ppl.MAP(learning_rate=0.001, max_steps=400), marks=pytest.mark.slow),
        pytest.param(dist.MultivariateNormal(np.full(8, 3.0), 1e-4 * np.eye(8)), ppl.EM(), marks=pytest.mark.slow),
        pytest.param(dist.TruncatedNormal(3, 0.01, low=0), ppl.MAP(), marks=pytest.mark.slow),
        pytest.param(dist.LogNormal(np.log(3), 0.003), ppl.MAP(), marks=pytest.mark.slow),
    ],
    ids=["function", "hierarchy", "no moments", "no variance", "multivariate", "truncated", "positive"],
)
def test_a_firm_prior_has_its_say(data, prior, method):
    fit = ppl.ZIE(2, exposure=ppl.PerItem(), priors={"intercept": prior}).fit(data, method)
    np.testing.assert_allclose(fit.params["intercept"], 3, atol=0.1)


def test_a_firm_prior_has_its_say_after_a_warm_start_too(data, plain):
    fit = ppl.ZIE(2, exposure=ppl.PerItem(), priors={"intercept": dist.Normal(3, 0.01)}).fit(data, init=plain)
    np.testing.assert_allclose(fit.params["intercept"], 3, atol=0.1)


def test_a_firm_function_prior_has_its_say_in_the_skip_gram(text):
    fit = ppl.SkipGram(2, priors={"input": lambda: dist.Normal(3, 0.001)}).fit(text.corpus, ppl.MAP(max_steps=60))
    np.testing.assert_allclose(fit.vectors.values, 3, atol=0.05)


class Scaled(Geometric):
    def __init__(self, factor):
        self.factor = factor

    def distribution(self, eta, item, p):
        return super().distribution(self.factor * eta, item, p)


def trend(scale=1.0, column="x0"):
    params = {"trend": ppl.Param(dist.Normal(0, scale), dims=("item",))}
    return type("Trend", (Trend,), {"params": params, "columns": [column]})()


def prior_around(centre):
    return lambda: dist.Normal(np.full(8, centre), 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: (ppl.ZIE(1, exposure=ppl.Always(), priors={"intercept": prior_around(x)}), ppl.MAP(**BRIEF)),
        lambda x: (ppl.ZIE(1, exposure=ppl.Always()), ppl.MAP(optimizer=optax.adam(0.01 * x), **BRIEF)),
        lambda x: (ppl.ZIE(1, terms=[trend(scale=x)]), ppl.MAP(**BRIEF)),
        pytest.param(
            lambda x: (ppl.ZIE(1, terms=[trend(column=f"x{x - 1:.0f}")]), ppl.MAP(**BRIEF)), marks=pytest.mark.slow
        ),
        pytest.param(lambda x: (ppl.ZIE(1, Scaled(x), ppl.Always()), ppl.MAP(**BRIEF)), marks=pytest.mark.slow),
        pytest.param(
            lambda x: (ppl.ZIE(1), ppl.MAP(optimizer=optax.inject_hyperparams(optax.adam)(0.01 * x), **BRIEF)),
            marks=pytest.mark.slow,
        ),
        pytest.param(
            lambda x: (ppl.ZIE(1), ppl.SVI(guide=partial(autoguide.AutoNormal, init_scale=0.1 * x), **BRIEF)),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["prior", "optimiser", "part's prior", "part's columns", "part", "optimiser's state", "guide"],
)
def test_a_checkpoint_notices_a_change_inside_the_users_code(data, tmp_path, call):
    def fit(setting):
        model, method = call(setting)
        return model.fit(data, method, checkpoint=tmp_path / "run.npz")

    first = fit(1.0)
    with pytest.raises(ppl.DataError, match="not a checkpoint of this"):
        fit(2.0)
    np.testing.assert_array_equal(fit(1.0).vectors.values, first.vectors.values)


@pytest.mark.slow
def test_a_checkpoint_of_the_users_code_is_taken_up_by_another_process(tmp_path):
    code = (
        "import optax, ppl_models as ppl; from own_parts import *;"
        "data = ppl.simulate_interactions(100, 6).data;"
        "model = ppl.ZIE(2, Geometric(), SharedEffort(), {'context': horseshoe});"
        f"model.fit(data, ppl.SVI(optimizer=optax.adagrad(0.1), max_steps=40), checkpoint={str(tmp_path / 'run')!r})"
    )
    written = []
    for hash_seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        subprocess.run([sys.executable, "-c", code], cwd=os.path.dirname(__file__), env=environment, check=True)
        written.append((tmp_path / "run").stat().st_mtime_ns)
    assert written[0] == written[1]


@pytest.mark.parametrize(
    "optimizer",
    [optax.MultiSteps(optax.adam(0.05), 2), pytest.param(optax.lbfgs(), marks=pytest.mark.slow)],
    ids=["MultiSteps", "lbfgs"],
)
def test_optimisers_with_other_conventions_reach_the_same_fit(data, plain, optimizer):
    """Each runs for a fixed number of steps, on all the rows."""
    method = partial(ppl.MAP, batch_size=400, validation=0, max_steps=1000, patience=99)
    ours, adams = (plain.model.fit(data, method(optimizer=x)).score(data).all for x in (optimizer, None))
    assert ours == pytest.approx(adams, abs=0.01)


def test_an_optimiser_with_a_random_key_resumes(data, tmp_path):
    method = ppl.MAP(optimizer=optax.noisy_sgd(1e-3, key=0), **BRIEF)
    first, second = (ppl.ZIE(1).fit(data, method, checkpoint=tmp_path / "run.npz") for _ in range(2))
    np.testing.assert_array_equal(first.vectors.values, second.vectors.values)


def without_intercept(program, init_loc_fn):
    return autoguide.AutoNormal(handlers.block(handlers.seed(program, 0), hide=["intercept"]), init_loc_fn=init_loc_fn)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda: ppl.MAP(optimizer=optax.lookahead(optax.adam(0.1), 5, 0.5)), "Pass its inner optimiser"),
        (lambda: ppl.MAP(optimizer=optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.1), opaque_mode=True)), "a step"),
        (lambda: ppl.MAP(optimizer=numpyro.optim.Adam(0.1)), "made by optax"),
        (lambda: ppl.SVI(guide=without_intercept), "leaves out the sites"),
        (lambda: ppl.SVI(guide=autoguide.AutoLaplaceApproximation), "its spread would be the prior's"),
        (lambda: ppl.SVI(guide=partial(autoguide.AutoDAIS, K=2)), "its spread would be the prior's"),
    ],
)
def test_a_method_that_cannot_be_honoured_is_refused(data, method, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ppl.ZIE(1).fit(data, method())


@pytest.mark.slow
def test_a_flow_gives_a_fit_with_the_datas_spread(data, plain):
    fit = plain.model.fit(data, ppl.SVI(guide=autoguide.AutoIAFNormal, learning_rate=0.003))
    assert fit.score(data).all == pytest.approx(plain.score(data).all, abs=0.03)
    assert float(fit.to_arviz()["posterior"]["intercept"].std("draw").mean()) < 1  # the prior's is 3


def edited(program, text):
    program(text)
    numpyro.factor("penalty", 1.0)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda program: partial(edited, program), "a site 'penalty'"),
        (lambda program: handlers.condition(program, {"membership": np.full((2, 2), 0.5)}), "fixes the value of"),
        (lambda program: handlers.substitute(program, {"assignment": np.zeros(4, int)}), "fixes the value of"),
        (lambda program: handlers.condition(program, {"context": np.zeros((2, 4), int)}), "'context' has another"),
        (lambda program: handlers.scale(program, 0.5), "another density"),
        (lambda program: handlers.mask(program, False), "leaves 'context' unobserved"),
        (lambda program: handlers.block(program, hide=["context"]), "lacks the site 'context'"),
        (lambda program: handlers.block(handlers.seed(program, 0), hide=["membership"]), "lacks the site"),
    ],
)
def test_the_kernel_refuses_an_edited_program(edit, message):
    program, args = ppl.MMSGTopicModel(2, 1).program(ppl.Corpus([list("abab")]))
    with pytest.raises(ValueError, match=message):
        MCMC(ppl.CollapsedGibbs(edit(program)), num_warmup=1, num_samples=1).run(jax.random.key(0), *args)


def test_the_kernel_follows_its_arguments_when_they_are_compiled_too():
    model = ppl.MMSGTopicModel(3, 1)
    program, first = model.program(ppl.Corpus([list("aabbab")]))
    _, second = model.program(ppl.Corpus([list("ababab")]))

    def log_joints(**options):
        mcmc = MCMC(ppl.CollapsedGibbs(program), num_warmup=2, num_samples=9, progress_bar=False, **options)
        for args in (first, second):
            mcmc.run(jax.random.key(0), *args)
            yield mcmc.get_extra_fields()["log_joint"]

    compiled, plain = list(log_joints(jit_model_args=True)), list(log_joints())
    np.testing.assert_array_equal(compiled, plain)
    assert not np.array_equal(*plain)


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("before", ["", pytest.param("import numpyro.distributions;", marks=pytest.mark.slow)])
def test_arviz_may_be_imported_first(before):
    code = (
        "import ppl_models as ppl; print(ppl.ZIE(1).fit(ppl.Interactions([[1, 2]]), ppl.MAP(max_steps=1)).stop_reason)"
    )
    assert run_python(f"import arviz; {before} {code}").startswith("max_steps")


def test_the_sweeps_give_the_same_chains_as_plain_python():
    code = (
        "import ppl_models as ppl; corpus = ppl.simulate_corpus(2, 30).corpus\n"
        "for sampler in ('exact', 'alias'):\n"
        "    fit = ppl.MMSGTopicModel(70, 3).fit(corpus, ppl.Gibbs(2, 1, 1, sampler, annealing=ppl.Annealing(0.02)))\n"
        "    print(fit.history['log_joint'].round(2).tolist(), fit.top_words(0, 1).index[0])"
    )
    assert run_python(code, NUMBA_DISABLE_JIT="1") == run_python(code, NUMBA_DISABLE_JIT="0")
