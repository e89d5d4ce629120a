"""The zero-inflated embedding as plain NumPyro programs. Equation numbers are Liu and Blei's.

These are the definitions. Training, the kernels and the items' regressions are faster forms, which tests hold equal to
them. A copy of a program can import the names that it needs from here.
"""

from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from ppl_inference.arguments import check_flag
from ppl_models.core.priors import Prior, is_predicting, observed, sample_sites
from ppl_models.zie.parts.counts import LogitBernoulli
from ppl_models.zie.parts.exposure import Always
from ppl_models.zie.parts.indicator import Gated, Visits, summed_out
from ppl_models.zie.parts.likelihoods import Multinomial
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.dense import BoundParts, CountTable, TextTable
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.multinomial import multinomial_bound

UNEXPOSED = -1e4  # added to a word's logit. It is finite, so that a word is picked even if none is exposed.


def zero_inflated_embedding(table: CountTable, *, priors: Mapping[str, Prior], parts: BoundParts) -> Any:
    """Each count given the rest of its row, if its item was exposed there at all."""
    p = sample_sites(priors, parts.shapes)
    n_rows, n_items = table.counts.shape
    item = jnp.arange(n_items)[None]

    # eta[i, j] = embedding[j] . pool(context vectors of row i, without j) + intercept[j] + the terms
    embedding, context = parts.vectors(p, item, item, table.group)
    weight = table.context_weights(p)
    pooled = jnp.einsum("...j,...jd->...d", weight, context)
    own_share = weight * jnp.sum(embedding * context, axis=-1)
    products = jnp.einsum("...d,...jd->...j", pooled, embedding) - own_share
    covariates = parts.pooling.covariates(table.covariates, table.cell_covariates, table.size, table.expected_size)
    eta = parts.pooling.divide(products, table.size) + p.get("intercept", 0)
    for role, term in parts.terms.items():
        eta += term(item, covariates[role], p)

    likelihood = parts.likelihood(eta, item, covariates, p)
    logits = parts.exposure_logits(eta.shape, item, covariates, p)
    items = numpyro.plate("items", n_items, dim=-1)

    if parts.has_occupancy:  # the rows of a unit are visits, which share its indicators
        logits = logits[table.units.first_rows]
        with numpyro.plate("units", len(logits), dim=-2), items:
            exposed = numpyro.sample("unit_exposed", LogitBernoulli(logits), infer={"enumerate": "parallel"})
            visits = Gated(Visits(likelihood, table.units, table.is_counted), exposed, logits)
            counts = numpyro.sample("counts", visits, obs=observed(table.units.by_visit(table.counts)))
        return table.units.by_row(counts)

    with numpyro.plate("rows", n_rows, dim=-2), items:
        exposed = numpyro.sample("exposed", LogitBernoulli(logits), infer={"enumerate": "parallel"})  # Eq. 5
        cell = Gated(likelihood, exposed, logits, parts.zero_weight)  # Eq. 7
        return numpyro.sample("counts", cell.mask(table.is_counted), obs=observed(table.counts))


def embedding_of_text(text: TextTable, *, priors: Mapping[str, Prior], parts: BoundParts) -> Any:
    """At each position, the word that stands there has a count of 1, and every other word a count of 0."""
    p = sample_sites(priors, parts.shapes)
    word = jnp.arange(parts.n_items)[None]

    # eta[i, j] = embedding[j] . pool(context vectors of the words around position i) + intercept[j] + the terms
    embedding, context = parts.vectors(p, word, text.window, text.group)
    pooled = jnp.sum(context, axis=1, where=text.window[..., None] >= 0)
    products = jnp.einsum("...d,...jd->...j", pooled, embedding)
    eta = parts.pooling.divide(products, text.size) + p.get("intercept", 0)
    for role, term in parts.terms.items():
        eta += term(word, text.covariates[role], p)

    likelihood = parts.likelihood(eta, word, text.covariates, p)
    logits = parts.exposure_logits(eta.shape, word, text.covariates, p)
    counts = jax.nn.one_hot(text.tokens, parts.n_items, dtype=int)

    with numpyro.plate("positions", len(text.tokens), dim=-2), numpyro.plate("words", parts.n_items, dim=-1):
        exposed = numpyro.sample("exposed", LogitBernoulli(logits), infer={"enumerate": "parallel"})
        return numpyro.sample("counts", Gated(likelihood, exposed, logits, parts.zero_weight), obs=observed(counts))


def multinomial_embedding(text: TextTable, *, priors: Mapping[str, Prior], parts: BoundParts) -> Any:
    """At each position, one word is picked from those that are exposed.

    The likelihood sums over every pattern of exposure. So Eq. 20 stands in for it, which sets the true word against a
    few random others.
    """
    p = sample_sites(priors, parts.shapes)
    word = jnp.arange(parts.n_items)[None] if is_predicting() else text.candidates

    embedding, context = parts.vectors(p, word, text.window, text.group)
    pooled = jnp.sum(context, axis=1, where=text.window[..., None] >= 0)
    products = jnp.einsum("...d,...jd->...j", pooled, embedding)
    eta = parts.pooling.divide(products, text.size) + p.get("intercept", jnp.zeros(parts.n_items))[word]
    for role, term in parts.terms.items():
        eta += term(word, text.covariates[role], p)
    logits = parts.exposure_logits(eta.shape, word, text.covariates, p)

    with numpyro.plate("positions", len(text.tokens)):
        if not is_predicting():
            return numpyro.factor("word", multinomial_bound(eta, logits, parts.n_items))
        exposed = numpyro.sample("exposed_words", LogitBernoulli(logits).to_event(1))
        picked = numpyro.sample("word", dist.Categorical(logits=eta + UNEXPOSED * (1 - exposed)))
    return jax.nn.one_hot(picked, parts.n_items, dtype=int)


def plain_program(
    bound: BoundModel, priors: Mapping[str, Prior], rows: Rows, is_enumerated: bool
) -> tuple[Callable[..., None], tuple[Any]]:
    """The one that suits a model, and its argument for all these rows. `inspect.getsource` shows the definition."""
    check_flag("enumerate", is_enumerated)
    definition: Callable[..., Any]
    table: CountTable | TextTable
    if bound.encoder.layout.zeros_are_data:
        definition = zero_inflated_embedding
        table = CountTable.of(bound, rows)
    else:
        definition = multinomial_embedding if isinstance(bound.parts.likelihood, Multinomial) else embedding_of_text
        table = TextTable.of(bound, rows)
    has_indicator = is_enumerated and not isinstance(bound.parts.exposure, Always)
    program = partial(_run, definition, has_indicator, priors=dict(priors), parts=BoundParts(bound))
    return update_wrapper(program, definition), (table,)


def _run(
    definition: Callable[..., Any],
    has_indicator: bool,
    table: Any = None,
    *,
    priors: Mapping[str, Prior],
    parts: BoundParts,
) -> None:
    """Without data it samples only the parameters, which is what an autoguide is built on."""
    if table is None:
        sample_sites(priors, parts.shapes)
        return
    counts = (definition if has_indicator else summed_out(definition))(table, priors=priors, parts=parts)
    if is_predicting():
        numpyro.deterministic("replicate", counts)
