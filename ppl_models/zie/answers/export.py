"""A zero-inflated embedding's draws, as ArviZ groups."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from ppl_inference.arguments import check_type
from ppl_inference.arviz import Export
from ppl_inference.posterior import Sites
from ppl_inference.runtime.progress import tracked
from ppl_models.core.errors import MAX_WORKING_CELLS, check_dense
from ppl_models.core.vectors import chosen_positions, similarity_draws
from ppl_models.zie.evaluate import Evaluator
from ppl_models.zie.parts.structures import BoundStructure
from ppl_models.zie.posterior import Estimate, aligned_draws, rotating_sites
from ppl_models.zie.replicates import PredictiveCheck


def check_size(estimate: Estimate, values_per_draw: int) -> None:
    advice = "Fit with fewer `draws`, or leave out `raw` and `log_likelihood`."
    check_dense((estimate.posterior.n_draws, values_per_draw), advice, most=MAX_WORKING_CELLS)


def invariants(estimate: Estimate, structure: BoundStructure, items: Iterable[Hashable] | None) -> Export:
    """Every site but the vectors, the similarity of each pair of items, and the sampler's statistics."""
    posterior, schema = estimate.posterior, estimate.schema
    sites = [site for site, value in posterior.point.items() if site not in rotating_sites(structure) and value.size]
    check_size(estimate, sum(posterior.point[site].size for site in sites))
    export = Export({"sample_stats": posterior.stats}, dict(estimate.coords))
    _add_sites(export, estimate, {site: posterior.stack(site) for site in sites})

    if not len(estimate.coords["dim"]):
        if items is not None:
            raise ValueError("A model with `dim=0` has no vectors, so items have no similarity. Leave `items` out.")
        return export
    check_type("items", items, Iterable | None, "a list of labels")
    chosen = chosen_positions(schema.items, schema.counts.frequency, items)
    pairs, cosines = similarity_draws(estimate.context_draws(structure), schema.items, chosen)
    export.add("posterior", "similarity", cosines.reshape(*posterior.shape, len(pairs)), pair=pairs)
    return export


def add_vectors(export: Export, estimate: Estimate, structure: BoundStructure) -> None:
    check_size(estimate, sum(estimate.vector_tables[name].size for name in ("embedding", "context")))
    _, sites = aligned_draws(structure, estimate.posterior)
    _add_sites(export, estimate, sites)


def add_log_likelihood(export: Export, estimate: Estimate, evaluator: Evaluator, data: Any) -> None:
    rows = evaluator.read(data)
    draws = tracked(estimate.posterior.thinned(), "Log-likelihood", "draws", estimate.posterior.n_draws)
    tables = [evaluator.score([draw], rows).by_row for draw in draws]
    if rows.unit is not None:  # LOO then leaves out a whole unit
        tables = [table.groupby("unit", sort=False).sum() for table in tables]
    is_scored = tables[0]["n_all"].to_numpy() > 0  # an empty row would be a constant, which `loo` refuses
    values = np.array([table["all"].to_numpy()[is_scored] for table in tables])
    values = values.reshape(*estimate.posterior.shape, -1)
    export.add("log_likelihood", "row_values", values, row=tables[0].index[is_scored])


def add_replicates(export: Export, estimate: Estimate, check: PredictiveCheck) -> None:
    axes = {"item_frequency": {"item": check.items}, "row_total": {"checked_row": check.rows}}
    for name, values in check.replicated.items():
        values = values.reshape(estimate.posterior.shape + values.shape[1:])
        export.add("posterior_predictive", name, values, **axes.get(name, {}))
        export.add("observed_data", name, check.observed[name], **axes.get(name, {}))


def _add_sites(export: Export, estimate: Estimate, draws: Sites) -> None:
    for site, values in draws.items():
        if site in estimate.dims:
            export.dims[site] = list(estimate.dims[site])
            values = values.reshape(*values.shape[:2], *(len(estimate.coords[axis]) for axis in estimate.dims[site]))
        export.groups.setdefault("posterior", {})[site] = values
