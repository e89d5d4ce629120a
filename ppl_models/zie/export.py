"""A zero-inflated embedding's draws, as ArviZ groups."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_inference.diagnostics import to_arviz
from ppl_inference.posterior import align
from ppl_models.data.interactions import check_dense
from ppl_models.vectors import chosen_positions, similarity_draws
from ppl_models.zie import checks
from ppl_models.zie.assembly import VECTORS

if TYPE_CHECKING:
    from ppl_models.zie.fit import ZIEFit


def invariants(fit: "ZIEFit", items: Iterable[Hashable] | None) -> tuple[dict[str, np.ndarray], list[str]]:
    """(chains, draws, ...) of all that a rotation leaves alone, and the names of the pairs in "similarity"."""
    posterior = fit._posterior
    sites = [site for site, value in posterior.point.items() if site not in VECTORS and value.size]
    _check_size(fit, sum(posterior.point[site].size for site in sites))
    chosen = chosen_positions(fit.items, fit._schema.frequency, items)
    pairs, cosines = similarity_draws(posterior.values("context"), fit.items, chosen)
    variables = {site: posterior.stack(site) for site in sites}
    return variables | {"similarity": cosines.reshape(*posterior.shape, len(pairs))}, pairs


def export(fit: "ZIEFit", items: Iterable[Hashable] | None, log_likelihood: bool, predictive: bool, raw: bool) -> Any:
    posterior = fit._posterior
    _check_size(fit, log_likelihood * len(fit.data) + raw * 2 * posterior.point["context"].size)
    variables, pairs = invariants(fit, items)
    groups = {"posterior": variables, "sample_stats": posterior.stats}
    coords: dict[str, Any] = {**fit._axes, "pair": pairs}
    dims = {site: list(dims) for site, dims in fit._dims.items()} | {"similarity": ["pair"]}
    if raw:
        variables |= align({site: posterior.stack(site) for site in VECTORS})
    if log_likelihood:
        rows = fit._read(fit.data)
        tables = [fit._by_row(fit.data, rows, [draw])[0] for draw in posterior.thinned()]
        scored = tables[0]["n_all"].to_numpy() > 0  # an empty row would be a constant, which `loo` refuses
        values = np.array([table["all"].to_numpy()[scored] for table in tables])
        groups["log_likelihood"] = {"row_values": values.reshape(*posterior.shape, -1)}
        coords["row"], dims["row_values"] = tables[0].index[scored], ["row"]
    if predictive:
        check = checks.run("posterior", fit._program, fit._schema, fit.data, posterior.thinned(), fit.seed)  # type: ignore[arg-type]
        groups["posterior_predictive"] = {
            name: values.reshape(posterior.shape + values.shape[1:]) for name, values in check.replicated.items()
        }
        groups["observed_data"] = check.observed
        coords["checked_row"] = check.rows
        dims |= {"item_frequency": ["item"], "row_total": ["checked_row"]}
    notes = {"method": type(fit.method).__name__, "note": "pseudo-likelihood; replicates are conditional"}
    return to_arviz(groups, coords, dims, notes)


def _check_size(fit: "ZIEFit", values: int) -> None:
    chains, draws = fit._posterior.shape
    check_dense((chains * draws, values), "Fit with fewer `draws`, or leave out `raw` and `log_likelihood`.")
