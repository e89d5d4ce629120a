"""The collapsed sampler against the Dirichlet program and against brute force."""

import itertools
from collections import Counter
from dataclasses import replace

import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer import MCMC
from numpyro.infer.util import log_density
from scipy import sparse, stats
from scipy.special import gammaln, softmax

import ppl_models as ppl
from ppl_inference.gibbs import envelope
from ppl_inference.gibbs.alias import build_alias, draw_experts, expert_weight
from ppl_inference.gibbs.chain import Chain, Target
from ppl_inference.gibbs.counts import MIN_PRIOR, empty_slots, read_context
from ppl_inference.gibbs.lanes import ONE
from ppl_inference.gibbs.start import topics_by_word
from ppl_inference.windows import Windows

TINY = ppl.Corpus([list("abaab"), list("cac")])  # contexts repeat words, and are cut short by both documents
ALPHA, BETA = np.array([0.3, 0.5, 0.9]), np.array([0.4, 0.2, 0.7])
MODEL = ppl.MMSGTopicModel(3, window=2, membership_prior=ALPHA, word_prior=BETA, context_weight=1)
TEXT = MODEL.program(TINY)[1][0]


def tables(text, z, n_topics):
    n, m = np.zeros((2, text.n_words, n_topics))
    for word, topic, slots in zip(text.tokens, z, text.contexts(), strict=True):
        n[word, topic] += 1
        np.add.at(m[:, topic], slots[slots >= 0], 1)
    return n, m.T


def evidence(counts, prior):
    total = prior.sum(axis=-1)
    return np.sum(gammaln(counts + prior) - gammaln(prior)) + np.sum(gammaln(total) - gammaln(counts.sum(1) + total))


def log_joint(text, z, alpha=ALPHA, beta=BETA, power=1):
    n, m = tables(text, z, len(alpha))
    return evidence(n, alpha) + evidence(power * m, beta)


@pytest.fixture(scope="module")
def posterior():
    states = list(itertools.product(range(3), repeat=8))
    values = np.array([log_joint(TEXT, z) for z in states])
    return states, values, softmax(values)


def cdf_gap(draws, posterior):
    _, values, probabilities = posterior
    edges = np.unique(values.round(3)) + 6e-4
    exact = (values[:, None] <= edges).T @ probabilities
    return np.abs(np.searchsorted(np.sort(np.ravel(draws)), edges) / np.size(draws) - exact).max()


@pytest.mark.parametrize("seed", range(3))
def test_the_kernels_log_joint_is_the_programs_with_its_parameters_integrated_out(seed):
    """p(z, w) = p(theta, phi, z, w) / p(theta, phi | z, w), at any theta and phi."""
    program, args = MODEL.program(TINY)
    kernel, rng = ppl.CollapsedGibbs(program), np.random.default_rng(seed)
    state = kernel.sample(kernel.init(jax.random.key(seed), 0, None, args, {}), args, {})
    theta, phi = rng.dirichlet(np.ones(3), (2, 3))
    joint, _ = log_density(program, args, {}, {"membership": theta, "topic_words": phi, **state.z})
    n, m = tables(TEXT, np.asarray(state.z["assignment"]), 3)
    conditional = dist.Dirichlet(n + ALPHA).log_prob(theta).sum() + dist.Dirichlet(m + BETA).log_prob(phi).sum()
    assert state.log_joint == pytest.approx(float(joint - conditional), abs=1e-3)


@pytest.mark.parametrize("sampler", ["exact", "alias"])
def test_fit_matches_the_enumerated_posterior(sampler, posterior):
    fit = MODEL.fit(TINY, ppl.Gibbs(50, 10_000, 4, sampler, keep=500))
    assert cdf_gap(fit.history["log_joint"].unstack().to_numpy()[:, 50:], posterior) < 0.025

    expected = 0
    for z, probability in zip(posterior[0], posterior[2], strict=True):
        n, m = tables(TEXT, z, 3)
        phi = (m + BETA) / (m + BETA).sum(axis=1, keepdims=True)
        weights = (n[0] + ALPHA) * phi[:, 1]
        expected += probability * weights @ phi / weights.sum()
    # 2,000 draws of probabilities whose standard deviation is below 0.15
    np.testing.assert_allclose(fit.predict(["a"], [[TINY.vocabulary[1]]]).iloc[0], expected, atol=0.015)


@pytest.mark.parametrize("sampler", ["exact", "alias"])
@pytest.mark.slow
def test_the_kernel_under_mcmc_matches_the_enumerated_posterior(sampler, posterior):
    program, args = MODEL.program(TINY)
    mcmc = MCMC(
        ppl.CollapsedGibbs(program, sampler, proposals=8), num_warmup=50, num_samples=20_000, progress_bar=False
    )
    mcmc.run(jax.random.key(0), *args)
    values = mcmc.get_extra_fields()["log_joint"]
    assert cdf_gap(values, posterior) < 0.025
    assert values[-1] == pytest.approx(log_joint(TEXT, np.asarray(mcmc.get_samples()["assignment"][-1])), abs=1e-4)


@pytest.mark.parametrize("sampler", ["exact", "alias"])
@pytest.mark.parametrize("through", ["fit", pytest.param("mcmc", marks=pytest.mark.slow)])
def test_a_power_and_keywords_match_the_enumerated_posterior(sampler, through):
    model, alpha = replace(MODEL, power=0.4, keywords={"first": ["c"]}), np.tile(ALPHA, (3, 1))
    alpha[TINY.vocabulary.get_loc("c"), 0] += 5 * 2
    alpha[TINY.vocabulary.get_loc("a"), 0] = alpha[TINY.vocabulary.get_loc("b"), 0] = MIN_PRIOR  # they are kept out
    values = []
    for z in itertools.product(range(3), repeat=8):
        n, m = tables(TEXT, z, 3)
        values.append(evidence(n, alpha) + evidence(0.4 * m, BETA))
    if through == "fit":
        draws = model.fit(TINY, ppl.Gibbs(50, 10_000, 4, sampler, keep=1)).history["log_joint"]
    else:
        program, args = model.program(TINY)
        kernel = ppl.CollapsedGibbs(program, sampler, proposals=8)
        mcmc = MCMC(kernel, num_warmup=50, num_samples=20_000, progress_bar=False)
        mcmc.run(jax.random.key(0), *args)
        draws = mcmc.get_extra_fields()["log_joint"]
    assert cdf_gap(draws, (None, np.array(values), softmax(values))) < 0.025


def test_chain_methods_agree_and_chains_differ():
    program, args = MODEL.program(TINY)

    def run(chain_method):
        kernel = ppl.CollapsedGibbs(program, "alias")
        mcmc = MCMC(kernel, num_warmup=3, num_samples=20, num_chains=2, chain_method=chain_method, progress_bar=False)
        mcmc.run(jax.random.key(0), *args)
        return np.asarray(mcmc.get_samples(group_by_chain=True)["assignment"])

    draws = run("sequential")
    np.testing.assert_array_equal(run("vectorized"), draws)
    assert not np.array_equal(*draws)


def test_the_kernel_refuses_another_prior():
    def program(text):
        numpyro.sample("membership", dist.Normal())

    with pytest.raises(ValueError, match="Dirichlet"):
        ppl.CollapsedGibbs(program).init(jax.random.key(0), 0, None, (TEXT,), {})


@pytest.mark.parametrize(("temperature", "power"), [(0.05, 1), (0.2, 1), (1, 1), (3, 1), (0.05, 0.35), (1, 0.1)])
def test_a_tempered_draw_follows_the_conditional(temperature, power):
    """The first token's draw, from a fixed state, among more topics than there are lanes."""
    rng = np.random.default_rng(0)
    text = Windows(rng.integers(4, size=30, dtype=np.int32), np.array([0, 30]), 7, 4)
    target, z = Target(text, rng.uniform(0.5, 1, 70), np.full(4, 5.0), power), rng.integers(70, size=30)
    values = [log_joint(text, [k, *z[1:]], target.alpha, target.beta, power) for k in range(70)]
    expected = softmax(np.array(values) / temperature)
    draws = Counter()
    for _ in range(20_000):
        chain = Chain(target, z)
        chain.sweep(temperature, rng)
        draws[chain.assignments[0]] += 1
    found = np.array([draws[k] for k in range(70)])
    assert (
        np.minimum(stats.binom.cdf(found, 20_000, expected), stats.binom.sf(found - 1, 20_000, expected)) > 1e-5
    ).all()


@given(
    st.integers(0, 99), st.sampled_from([1, 3, 20]), st.sampled_from([MIN_PRIOR, 0.1, 1e6]), st.sampled_from([1, 1e6])
)
def test_the_envelope_bounds_the_conditional_and_cannot_underflow(seed, radius, prior, scale):
    rng = np.random.default_rng(seed)
    tokens, alpha, beta = rng.integers(30, size=41, dtype=np.int32), np.full(9, prior), np.full(30, prior)
    counts = Chain(Target(Windows(tokens, np.array([0, 41]), radius, 30), alpha, beta), np.zeros(41)).counts
    n, m = counts.inputs[:, :9], counts.contexts[:, :9]
    m[:] = rng.integers(16, size=(30, 9)) * (rng.random(9) < 0.7) * scale
    counts.totals[:] = m.sum(axis=0, dtype=float)
    bound, slots = envelope.envelope_for(counts, radius), empty_slots(counts, radius)
    size = read_context(counts, tokens, 0, 41, 20, slots)
    top, slack = envelope.score(bound, counts, 0, slots, size, 8, (0, 0))

    words = np.delete(tokens[20 - radius : 21 + radius], radius)
    repeats = np.tril(words[:, None] == words, -1).sum(axis=1, keepdims=True)
    factors = (m[words].astype(float) + prior + repeats) / (counts.totals + beta.sum() + np.arange(size)[:, None])
    exact, scores = (np.log2(n[0] + alpha) + np.log2(factors).sum(axis=0))[:8], bound.scores[:8]
    assert ((scores / ONE >= exact) & (scores / ONE <= exact + slack / ONE)).all()
    assert top == scores.max()
    for lead, power in itertools.product([0, 7 * ONE // 2, 500 * ONE], [0.3, 1.0, 20.0]):
        assert envelope.weigh(bound, top + lead, power) <= envelope.most_weight(bound, top, top + lead, power)


def test_a_kept_logarithm_is_never_too_low():
    for x in np.r_[np.linspace(1, 2, 20_001), MIN_PRIOR, 2**24 + 1e6]:
        assert 0 <= envelope.short_log2(x) / 64 - np.log2(x) < 2.05 / 64


@given(st.integers(0, 99), st.integers(1, 14), st.integers(1, 70))
def test_a_sweep_keeps_its_envelope_up_to_date(seed, radius, n_topics):
    rng = np.random.default_rng(seed)
    text = Windows(rng.integers(9, size=40, dtype=np.int32), np.array([0, 1, 25, 40]), radius, 9)
    chain = Chain(Target(text, np.full(n_topics, 0.5), np.full(9, 0.5)), rng.integers(n_topics, size=40))
    chain.sweep(2, rng)
    np.testing.assert_equal(chain.envelope[:3], envelope.envelope_for(chain.counts, radius)[:3])


def test_the_alias_sampler_handles_tokens_without_a_context():
    model = ppl.MMSGTopicModel(3, window=2, membership_prior=ALPHA, word_prior=BETA, context_weight=1)
    corpus = ppl.Corpus([["a"], list("abc"), ["a"], ["b"]])
    values = np.array([log_joint(model.program(corpus)[1][0], z) for z in itertools.product(range(3), repeat=6)])
    history = model.fit(corpus, ppl.Gibbs(20, 20_000, 1, "alias", proposals=4, keep=1)).history
    assert cdf_gap(history["log_joint"], (None, values, softmax(values))) < 0.025


@given(st.integers(0, 99), st.integers(1, 14), st.integers(1, 70), st.sampled_from([1e-4, 1, 5]), st.booleans())
def test_the_running_log_joint_stays_exact(seed, radius, n_topics, temperature, alias):
    rng = np.random.default_rng(seed)
    text = Windows(rng.integers(5, size=40, dtype=np.int32), np.array([0, 1, 1, 25, 40]), radius, 5)
    target = Target(text, rng.uniform(0.01, 1, n_topics), rng.uniform(0.001, 1, 5), power := rng.choice([0.2, 0.7, 1]))
    chain = Chain(target, rng.integers(n_topics, size=40))
    before = chain.assignments.copy()
    info = chain.sweep(temperature, rng, chain.experts() if alias else None)
    expected = log_joint(text, chain.assignments, target.alpha, target.beta, power)
    assert info.log_joint == pytest.approx(expected, abs=1e-6)
    assert info.move_rate == np.mean(before != chain.assignments)


@given(st.lists(st.floats(1e-6, 1e3), min_size=1, max_size=20))
def test_an_alias_table_holds_its_weights(weights):
    table = build_alias(np.array(weights))
    mass = table.keep + np.bincount(table.other, 1 - table.keep, len(weights))
    np.testing.assert_allclose(mass / len(weights), np.array(weights) / sum(weights), atol=1e-6)


def test_an_expert_draws_by_the_weights_that_correct_for_it():
    rng, z = np.random.default_rng(0), [0, 0, 1, 0, 1, 2, 2, 2]
    experts, (_, m) = Chain(Target(TEXT, ALPHA, BETA), z).experts(), tables(TEXT, z, 3)
    for word in range(3):
        q = ALPHA * (m[:, word] + BETA[word]) / (m.sum(axis=1) + BETA.sum())
        np.testing.assert_allclose([expert_weight(experts, word, BETA[word], k) for k in range(3)], q)
        draws = np.bincount(draw_experts(experts, np.full(20_000, word), rng))
        assert stats.chisquare(draws, q / q.sum() * 20_000).pvalue > 1e-4


@given(st.integers(0, 99), st.integers(1, 70))
def test_a_chain_starts_from_equal_topics_that_keep_words_together(seed, n_topics):
    rng = np.random.default_rng(seed)
    text = Windows(rng.integers(9, size=60, dtype=np.int32), np.array([0, 60]), 2, 9)
    topics = topics_by_word(text, sparse.csr_array((9, n_topics)), rng)
    assert np.ptp(np.bincount(topics, minlength=n_topics)) <= 1
    assert len(set(zip(text.tokens, topics, strict=True))) < 9 + n_topics


def test_schedules():
    np.testing.assert_allclose(ppl.Annealing(8).temperatures(3), [8, 4, 2])
    np.testing.assert_allclose(ppl.Annealing.paper().temperatures(1000), 1e-4 + 10 * 0.99 ** np.arange(1000))
    assert (ppl.Annealing().temperatures(200) > 1).tolist() == [True] * 100 + [False] * 100
    history = MODEL.fit(TINY, ppl.Gibbs(3, 2, 1, annealing=ppl.Annealing(8))).history
    np.testing.assert_allclose(history["temperature"], [8, 4, 2, 1, 1])


def test_a_fits_log_joint_is_that_of_its_programs_priors():
    fit = MODEL.fit(TINY, ppl.Gibbs(3, 4, 2))
    expected = [[log_joint(TEXT, z) for z in chain] for chain in fit.chains.assignments]
    np.testing.assert_allclose(fit.history["log_joint"].unstack().iloc[:, 3:], expected)


def test_enumerating_the_program_sums_over_every_assignment():
    program, args = MODEL.program(TINY)
    theta, phi = np.random.default_rng(0).dirichlet(np.ones(3), (2, 3))
    by_topic = np.where(TEXT.contexts() >= 0, phi[:, TEXT.contexts()], 1).prod(axis=-1)
    expected = np.log((theta[TEXT.tokens] * by_topic.T).sum(axis=1)).sum()
    expected += dist.Dirichlet(ALPHA).log_prob(theta).sum() + dist.Dirichlet(BETA).log_prob(phi).sum()
    given = numpyro.handlers.condition(program, {"membership": theta, "topic_words": phi})
    loss = numpyro.infer.TraceEnum_ELBO(max_plate_nesting=2).loss(jax.random.key(0), {}, given, lambda _: None, *args)
    assert -loss == pytest.approx(float(expected), rel=1e-5)


def test_arviz_reads_the_kernels_draws_and_each_contexts_likelihood_given_the_rest():
    program, args = MODEL.program(TINY)
    mcmc = MCMC(ppl.CollapsedGibbs(program), num_warmup=2, num_samples=5, progress_bar=False)
    mcmc.run(jax.random.key(0), *args)
    data = az.from_numpyro(mcmc, log_likelihood=True)
    z = data["posterior"]["assignment"].isel(chain=0, draw=-1).values
    _, m = tables(TEXT, z, 3)
    for token, (topic, words) in enumerate(zip(z, TEXT.contexts(), strict=True)):
        own = np.bincount(words[words >= 0], minlength=3)
        orders = gammaln(own.sum() + 1) - gammaln(own + 1).sum()
        expected = stats.dirichlet_multinomial.logpmf(own, m[topic] - own + BETA, own.sum()) - orders
        assert data["log_likelihood"]["context"][0, -1, token] == pytest.approx(expected, abs=1e-4)
