"""The topic model's draws: as ArviZ groups, and as a verdict on the chains."""

from collections.abc import Hashable, Iterable
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax, logsumexp

from ppl_inference.diagnostics import to_arviz
from ppl_inference.training import INTERRUPTED
from ppl_models import diagnosis
from ppl_models.data.interactions import check_dense
from ppl_models.diagnosis import Diagnosis, Finding
from ppl_models.labels import largest
from ppl_models.mmsg.mixture import TopicCounts
from ppl_models.mmsg.queries import Queries, token_queries
from ppl_models.vectors import chosen_positions

if TYPE_CHECKING:
    from ppl_models.mmsg.mixed_fits import MMSGTopicModelFit

_COMPARED_WORDS = 100
_LEAST_OVERLAP = 0.7


def renumbering(assignments: np.ndarray, reference: np.ndarray, n_topics: int) -> np.ndarray:
    """For each topic of `reference`, the topic of `assignments` that shares most tokens with it, one to one."""
    overlap = np.bincount(reference.astype(np.int64) * n_topics + assignments, minlength=n_topics**2)
    return linear_sum_assignment(overlap.reshape(n_topics, n_topics), maximize=True)[1]


def variables(fit: "MMSGTopicModelFit", words: np.ndarray, raw: bool = False) -> dict[str, np.ndarray]:
    """(chains, kept draws, ...) of what renumbering leaves alone. With `raw`, aligned topics as well."""
    text, n_topics, shape = fit._text, fit.model.topics, fit._assignments.shape[:2]
    check_dense((shape[0] * shape[1], len(words) * (len(words) + 2 * raw * n_topics)), "Ask for fewer `words`.")
    own = [np.flatnonzero(text.tokens == word) for word in words]
    near = [text.neighbours(positions) for positions in own]  # a window is symmetric
    sizes, beta = text.context_sizes(), fit._beta

    def one(z: np.ndarray) -> dict[str, np.ndarray]:
        theta = np.array([np.bincount(z[at], minlength=n_topics) for at in own]) + fit._alpha
        theta /= theta.sum(axis=1, keepdims=True)
        phi = np.array([np.bincount(z[at[at >= 0]], minlength=n_topics) for at in near]) + beta[words, None]
        phi /= np.bincount(z, sizes, n_topics) + beta.sum()
        found = {"probability": theta @ phi.T}
        if raw:
            order = renumbering(z, fit._assignments[0, -1], n_topics)
            share = np.bincount(z, minlength=n_topics) / len(z)
            found |= {"topic_share": share[order], "membership": theta[:, order], "topic_words": phi[:, order].T}
        return found

    each = [one(fit._assignments[index]) for index in np.ndindex(shape)]
    result = {name: fit._trace[name][:, fit._kept_sweeps] for name in ("log_joint", "topics_in_use")}
    return result | {name: np.reshape([x[name] for x in each], shape + value.shape) for name, value in each[0].items()}


def sampler_groups(fit: "MMSGTopicModelFit") -> dict[str, dict[str, np.ndarray]]:
    warmup = fit.method.warmup
    return {
        "sample_stats": {name: values[:, warmup:].copy() for name, values in fit._trace.items()},
        "warmup_sample_stats": {name: values[:, :warmup].copy() for name, values in fit._trace.items() if warmup},
    }


def export(
    fit: "MMSGTopicModelFit", words: Iterable[Hashable] | None, log_likelihood: bool, predictive: bool, raw: bool
) -> Any:
    chosen = chosen_positions(fit.vocabulary, fit._word_counts.to_numpy(), words)
    shape, scored = fit._assignments.shape[:2], np.diff(fit._text.offsets) > 1
    check_dense((shape[0] * shape[1], log_likelihood * len(scored) + predictive * len(fit.vocabulary)), "Lower `keep`.")
    groups = {"posterior": variables(fit, chosen, raw), **sampler_groups(fit)}
    labels = fit.vocabulary[chosen]
    coords = {"word": labels, "context_word": labels, "topic": fit._topic_index}
    coords |= {"document": fit.corpus.ids[scored], "vocabulary": fit.vocabulary}
    dims = {
        "probability": ["word", "context_word"],
        "topic_share": ["topic"],
        "membership": ["word", "topic"],
        "topic_words": ["topic", "context_word"],
        "context_words": ["document"],
        "context_count": ["vocabulary"],
    }
    rng, pointwise, replicates = np.random.default_rng(fit.seed), [], []
    for index in np.ndindex(shape) if log_likelihood or predictive else ():
        counts = TopicCounts.of(fit._text, fit._assignments[index], fit.model.topics)
        log_phi = _log_dirichlet(counts.contexts.toarray() + fit._beta, rng)
        if log_likelihood:
            log_theta = _log_dirichlet(counts.inputs.toarray() + fit._alpha, rng)
            pointwise.append(_document_log_likelihood(fit, log_theta, np.ascontiguousarray(log_phi.T))[scored])
        if predictive:
            replicates.append(rng.multinomial(counts.contexts.sum(axis=1).astype(int), np.exp(log_phi)).sum(axis=0))
    if log_likelihood:
        groups["log_likelihood"] = {"context_words": np.reshape(pointwise, (*shape, -1))}
    if predictive:
        groups["posterior_predictive"] = {"context_count": np.reshape(replicates, (*shape, -1))}
        groups["observed_data"] = {"context_count": counts.contexts.sum(axis=0).astype(int)}
    return to_arviz(groups, coords, dims, {"method": "Gibbs", "note": "replicates are conditional on the assignments"})


def _log_dirichlet(concentration: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """In logs throughout, as Gamma(a) = Gamma(a + 1) U ** (1 / a) underflows for small a."""
    log_gamma = np.log(rng.gamma(concentration + 1)) - rng.exponential(size=concentration.shape) / concentration
    return log_softmax(log_gamma, axis=1)


def _document_log_likelihood(fit: "MMSGTopicModelFit", log_theta: np.ndarray, log_phi: np.ndarray) -> np.ndarray:
    total = np.zeros(len(fit.corpus))
    for positions, queries in token_queries(fit._text):
        values = logsumexp(log_theta[queries.words] + queries.contexts @ log_phi, axis=1)
        total += np.bincount(fit._text.documents(positions), values, len(total))
    return total


def diagnose(fit: "MMSGTopicModelFit") -> Diagnosis:
    trace = sampler_groups(fit)["sample_stats"]
    frequency = fit._word_counts.to_numpy()
    advice = (
        "On real text, chains usually settle in different modes and never meet. Topic numbers and intervals then hold "
        "only within a chain, while predictions, which average the chains, gain from it. See below for what agrees."
    )
    findings = {
        "warm-up": _warm_up(trace["log_joint"]),
        "movement": _movement(trace["move_rate"], fit.model.topics),
        "mixing": diagnosis.chain_mixing(variables(fit, largest(frequency, 5)), advice),
    }
    if fit.method.chains > 1:
        words = largest(frequency, _COMPARED_WORDS)
        queries = Queries.from_labels(fit.vocabulary, fit.vocabulary[words], None)
        tables = [fit._mixture(chain).predict(queries, 1) for chain in range(fit.method.chains)]
        overlap = min(np.minimum(a, b).sum(axis=1).mean() for a, b in combinations(tables, 2))
        figure = (
            f"For the {len(words)} most frequent words, any two chains' predictions overlap by {overlap:.0%} or more."
        )
        enough = bool(overlap >= _LEAST_OVERLAP)
        findings["predictions"] = Finding(enough, figure if enough else f"{figure} Run more `chains`.")
        runs = [fit._shares(chain)[words].toarray() for chain in range(fit.method.chains)]
        findings["similarities"] = diagnosis.agreement(runs, frequency[words], "chains", "Run more `chains`.")
    if fit.stop_reason == INTERRUPTED:
        findings["convergence"] = diagnosis.convergence(fit.stop_reason)
    return Diagnosis(findings)


def _warm_up(log_joint: np.ndarray) -> Finding:
    """A chain in equilibrium wanders. One that is still climbing gains far more than its steps' own noise."""
    if log_joint.shape[1] < 4:
        return Finding(None, "A trend takes at least 4 draws to see.")
    first, *_, last = np.array_split(log_joint, 2 if log_joint.shape[1] < 8 else 4, axis=1)
    rise, steps = last.mean(axis=1) - first.mean(axis=1), np.diff(log_joint, axis=1)
    late = steps[:, steps.shape[1] // 2 :]
    noise = np.maximum(1.5 * np.median(np.abs(late - np.median(late, axis=1, keepdims=True)), axis=1), 1)
    if np.median(rise / noise) > 3:
        return Finding(
            False,
            f"The log joint rose by {np.median(rise):,.0f} during the draws. Raise `warmup`, to hundreds on real text, "
            "before reading them as a posterior. Predictions need far less, and the default is meant for those.",
        )
    return Finding(True, "The log joint has no upward trend over the draws.")


def _movement(move_rate: np.ndarray, n_topics: int) -> Finding:
    rates = move_rate.mean(axis=1)
    stuck = np.flatnonzero((rates <= 0.1 * np.median(rates)) & (n_topics > 1))
    if len(stuck):
        return Finding(
            False,
            f"Chain {', '.join(map(str, stuck))} is stuck: its tokens hardly change topic. "
            "Use larger priors, or `sampler='exact'`.",
        )
    return Finding(True, f"In a sweep, {rates.min():.1%} to {rates.max():.1%} of tokens change topic.")
