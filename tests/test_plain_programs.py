"""The plain programs are the definitions: every faster form equals them, and NumPyro's own tools take them."""

import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib import funsor
from numpyro.infer import Predictive
from numpyro.infer.util import log_density

import ppl_models as ppl
from own_parts import Geometric, SharedEffort
from ppl_models.zie.regressions.density import ItemLikelihood
from ppl_models.zie.training.layouts.batches import whole_batch
from ppl_models.zie.training.layouts.encoder import layout_for
from simulated_surveys import assert_same_table, survey, with_everything
from test_zie_program import assert_same_value_and_gradient

BRIEF = ppl.MAP(max_steps=5, validation=0)
TERMS = [ppl.Effects(["x", "price", "kind"], traits=["size"]), ppl.Offset("area")]
CORPUS = ppl.Corpus([list("abcadbe"), list("edcab"), list("aab")], {"era": ["old", "new", "old"]})
pytestmark = [pytest.mark.filterwarnings("ignore::ppl_models.DataWarning"), pytest.mark.brief_chains]


class ByGroup:
    def __init__(self, by):
        self.by = by
        self.params = {"embedding": ppl.Param(dims=(by, "item", "dim")), "context": ppl.Param(dims=(by, "item", "dim"))}

    def vectors(self, p):
        return p["embedding"], p["context"]


def somewhere(program):
    """A value for every site."""
    near_the_middle = partial(numpyro.infer.init_to_uniform, radius=0.5)
    trace = handlers.trace(handlers.substitute(handlers.seed(program, 0), substitute_fn=near_the_middle)).get_trace()
    return {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}


def log_likelihood(program, args):
    """As NumPyro sees it, with any indicator enumerated."""

    def at(p):
        joint, prior = (funsor.log_density(funsor.enum(program, -3), x, {}, p)[0] for x in (args, ()))
        return joint - prior

    return at


def baskets():
    bought = np.random.default_rng(0).random((400, 5)) < 0.2
    return ppl.Interactions(bought[bought.any(axis=1)])


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (ppl.ZIE(2, ppl.NegativeBinomial("log"), ppl.Covariates(["price", "x"]), terms=TERMS), with_everything),
        (ppl.ZIE(2, ppl.Poisson("log"), ppl.Always(), terms=TERMS, margins_first=False), with_everything),
        (
            ppl.ZIE(1, ppl.Binomial(4), ppl.PerItem(), structure=ppl.ItemFeatures(), margins_first=False),
            with_everything,
        ),
        (ppl.ZIE(2, ppl.Ordinal(4), zero_weight=0.3, pooling="mean", margins_first=False), with_everything),
        (ppl.ZIE(2, ppl.HurdleGamma(), ppl.PerItem(), intercept=False, margins_first=False), with_everything),
        (ppl.ZIE(2, Geometric(), SharedEffort(), structure=ByGroup("kind"), margins_first=False), with_everything),
        (ppl.ZIE(2, ppl.Bernoulli()), baskets),
        (ppl.ZIE(2, exposure=ppl.Covariates(["era"]), terms=[ppl.Effects(["era"])], zero_weight=0.4), lambda: CORPUS),
        (ppl.ZIE(2, ppl.Poisson(), ppl.Always(), structure=ByGroup("era")), lambda: CORPUS),
        (ppl.ZIE(2, ppl.Multinomial(3), ppl.PerItem()), lambda: CORPUS),
        (ppl.ZIE(2, ppl.Multinomial(3), ppl.Always()), lambda: CORPUS),
    ],
    ids=[
        "centred",
        "linear",
        "features",
        "weighted",
        "hurdle",
        "own",
        "baskets",
        "text",
        "groups",
        "multinomial",
        "softmax",
    ],
)
def test_the_batched_form_is_the_program_in_value_and_gradient(model, data):
    _, bound, rows, _ = model._bind(layout_for(data(), 2).recorded(data()))
    batch = whole_batch(bound.evaluator.complete(rows), bound.program.zero_sampler)
    for is_enumerated in (True, False):
        program, args = model.program(data(), enumerate=is_enumerated)
        batched = partial(bound.program.log_likelihood, batch=batch)
        assert_same_value_and_gradient(log_likelihood(program, args), batched, somewhere(program), atol=5e-4)


@pytest.mark.parametrize(
    "model",
    [
        ppl.ZIE(0, ppl.NegativeBinomial("log"), ppl.Covariates(["price", "x"], row_size=False), terms=TERMS),
        ppl.ZIE(0, ppl.Binomial(4), ppl.Occupancy([]), terms=[ppl.Effects(["x"])]),
        ppl.ZIE(0, ppl.Ordinal(4), ppl.Always()),
    ],
    ids=["by cell", "occupancy", "ordinal"],
)
def test_the_regressions_and_their_kernel_are_the_program_in_value_and_gradient(model):
    fit = model.fit(with_everything())
    margins = fit.models.margins
    program, args = fit.program()
    points = [somewhere(program), fit.models.margins.fitted.mode]
    assert set(points[0]) == set(points[1])
    expected = [jax.jit(jax.value_and_grad(log_likelihood(program, args)))(p) for p in points]
    target = margins._target()
    both = {site: np.float32([p[site] for p in points]) for site in target.read}
    for faster in (target.likelihood, ItemLikelihood(margins.program, margins._blocks)):
        values, gradient = faster(both, np.ones((2, 5), bool), True)
        assert np.diff(values.sum(axis=1))[0] == pytest.approx(float(expected[1][0] - expected[0][0]), abs=0.01)
        for site in both:
            np.testing.assert_allclose(gradient[site], [x[site] for _, x in expected], rtol=2e-3, atol=2e-3)


def test_a_fits_program_has_the_scales_that_were_chosen_and_the_margins_their_hierarchy(zie):
    def sites(fit):
        program, args = fit.program(enumerate=False)
        return handlers.trace(handlers.seed(program, 0)).get_trace(*args)

    trace = sites(zie)
    for site, scale in zie.prior_scales.items():
        np.testing.assert_allclose(trace[site]["fn"].variance, scale**2, rtol=1e-5)
    np.testing.assert_array_equal(trace["counts"]["value"], zie.data.to_frame())
    assert [plate.name for plate in trace["counts"]["cond_indep_stack"]] == ["items", "rows"]
    latent = {name for name, site in sites(zie.margins).items() if site["type"] == "sample"} - {"counts"}
    assert latent == {site for site, values in zie.margins.params.items() if np.size(values)}
    assert latent == set(somewhere(zie.margins.model.program(zie.data)[0])) > {"intercept_scale"}


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.long_chains
def test_numpyros_nuts_on_the_margins_program_gives_the_effects():
    data = survey(0, rows=150, species=5)[0]
    model = ppl.ZIE(1, ppl.NegativeBinomial("log"), ppl.Covariates(["effort"]), terms=[ppl.Effects(["height"])])
    fit = model.fit(data, BRIEF)
    program, args = fit.margins.program(enumerate=False)
    mcmc = numpyro.infer.MCMC(numpyro.infer.NUTS(program), num_warmup=300, num_samples=600, progress_bar=False)
    mcmc.run(jax.random.key(0), *args)
    draws = mcmc.get_samples()
    table = fit.effects()
    theirs = np.ravel(draws["shared_effects"].mean(axis=0) + draws["effect_deviations"].mean(axis=0))
    assert np.all(np.abs(theirs - table["effect"]) < 4 * 0.043 * (table["upper"] - table["lower"]))
    assert_same_table(fit.margins.model.from_draws(data, mcmc).effects(), table)


def test_text_fits_programs_have_what_was_chosen(text):
    corpus = text.corpus.select(range(60))
    topics = ppl.MMSGTopicModel(4, 3, keywords={"first": ["t0w0"]}).fit(corpus, ppl.Gibbs(2, 2, 1), seed=3)
    settings = topics.program()[0].keywords
    assert settings["power"] == topics.power < 1
    np.testing.assert_array_equal(settings["beta"], topics.word_prior)
    assert (settings["alpha"][:, 1:] == topics.membership_prior).all()
    assert settings["alpha"][:, 0].min() < topics.membership_prior < settings["alpha"][:, 0].max()

    fit = ppl.MMSG(dim=3).fit(corpus, ppl.MAP(), topic_fit=topics)
    of_vectors = fit.program()[0].keywords
    np.testing.assert_array_equal(of_vectors["alpha"], settings["alpha"])
    assert of_vectors["priors"]["input"].scale == fit.prior_scale != 0.2
    with pytest.raises(ppl.DataError, match="saved with `data=False`"):
        fit.without_data().program()


def test_a_prior_of_the_users_own_takes_the_dirichlets_place():
    prior = dist.TransformedDistribution(
        dist.Normal().expand([1]).to_event(1), dist.transforms.StickBreakingTransform()
    )
    program, args = ppl.MMSGTopicModel(2, 1, prior, 0.5).program(CORPUS)
    p = {"membership": jnp.full((5, 2), 0.5), "topic_words": jnp.full((2, 5), 0.2), "assignment": jnp.zeros(15, int)}
    plain, _ = ppl.MMSGTopicModel(2, 1, 1.0, 0.5).program(CORPUS)
    gain = log_density(program, args, {}, p)[0] - log_density(plain, args, {}, p)[0]
    assert float(gain) == pytest.approx(5 * float(prior.log_prob(p["membership"][0])), abs=1e-3)


def programs(grid):
    data = with_everything()
    yield ppl.ZIE(2, margins_first=False).program(data), "exposed", "counts"
    yield ppl.ZIE(0, exposure=ppl.Occupancy([])).program(data), "unit_exposed", "counts"
    yield ppl.ZIE(2, exposure=ppl.PerItem()).program(CORPUS), "exposed", "counts"
    yield ppl.ZIE(2, ppl.Multinomial(2)).program(CORPUS), "embedding", "word"
    parents = {"MMSGTopicModel": "assignment", "MMSG": "assignment", "SkipGram": "input"}
    for name, fit in grid.items():
        yield fit.program(), parents.get(name, "topic_words"), "context"


def test_every_program_can_be_read_and_drawn(grid, request):
    manual = (request.config.rootpath / "docs" / "programs.md").read_text(encoding="utf-8")
    for (program, args), parent, observed in programs(grid):
        source = inspect.getsource(program)
        assert len(source.splitlines()) <= 40
        assert source in manual, "run docs/site/draw_programs.py"
        assert f'("{observed}", ' in source
        assert f"{parent} -> {observed}" in numpyro.render_model(program, args, render_distributions=True).source


@pytest.mark.parametrize("is_enumerated", [True, False])
def test_predictive_draws_the_counts_anew(is_enumerated):
    data = ppl.Interactions(np.ones((600, 2)), unit=np.arange(600) // 2)
    p = {"intercept": np.log([[50.0, 50]]), "exposure_intercept": np.array([[0.0, 2]])}
    for exposure in (ppl.PerItem(), ppl.Occupancy([])):
        program, args = ppl.ZIE(0, ppl.Poisson("log"), exposure).program(data, enumerate=is_enumerated)
        is_seen = Predictive(program, p)(jax.random.key(0), *args)["replicate"][0] > 0
        np.testing.assert_allclose(is_seen.mean(axis=0), [0.5, 0.88], atol=0.1)  # an error is up to 0.03
        assert np.array_equal(is_seen[::2], is_seen[1::2]) == isinstance(exposure, ppl.Occupancy)
