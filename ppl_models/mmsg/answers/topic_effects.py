"""A linear regression of the documents' topic shares on a formula, with errors that are robust by unit.

The variance is the jackknife's over the units (CR3), read against Student's t at Satterthwaite's degrees of freedom.
The columns of a smooth or a group have a ridge penalty, which is learnt by Fellner and Schall's iteration.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from ppl_models.core.errors import DataError, preview, report
from ppl_models.data.design import Design
from ppl_models.data.formulas import columns_of, is_formula, parse, require_formula_columns
from ppl_models.data.identification import Identification
from ppl_models.mmsg.answers.prevalence import jackknife_influence, pseudo_inverse

_PENALTY_ROUNDS = 30
_FEWEST_UNITS = 5  # effective ones, for a term


def effect_table(
    shares: pd.DataFrame,
    by_chain: Iterable[np.ndarray],
    formula: str,
    metadata: pd.DataFrame,
    unit: np.ndarray | None,
    prob: float,
) -> pd.DataFrame:
    """See `topic_effects`. `by_chain` has tables whose scatter around `shares` is its Monte Carlo error."""
    from scipy.stats import false_discovery_control  # slow to import

    if not is_formula(formula):
        raise ValueError(
            f'`formula` must be a string that starts with ~, as in "~ party + s(year)", not {formula!r:.60}.'
        )
    require_formula_columns(formula, metadata, "the metadata")
    groups = _groups(formula, metadata) if unit is None else [unit]
    unit = min(groups, key=np.max)
    is_complete = metadata[columns_of(formula)].notna().all(axis=1).to_numpy() & (unit >= 0)
    if not is_complete.all():
        report(f"Documents with a gap in the formula or the unit are left out: {preview(shares.index[~is_complete])}.")
    is_kept = is_complete & shares.notna().all(axis=1).to_numpy()
    unit = np.unique(unit[is_kept], return_inverse=True)[1]
    y = shares.to_numpy()[is_kept]
    if unit.max(initial=0) < 2:
        raise DataError("A regression needs at least three documents or units that have words and metadata.")

    table = metadata[is_kept]
    design = Design.learn(parse(formula), table, fill_gaps=False)
    is_slope = pd.isna(design.blocks)
    terms = pd.Index(design.names)[is_slope]
    if terms.empty:
        raise DataError("This formula has no term to report. Add a column of the metadata.")
    encoded = design.encode(table, float)
    identification = _identified(design, table, encoded, [codes[is_kept] for codes in groups])

    means = encoded.mean(axis=0)
    x = np.column_stack([encoded - means, np.ones(len(y))])
    contrasts = np.pad(design.contrasts(means)[is_slope], [(0, 0), (0, 1)]).T
    penalty = _learn_penalty(x, y, [*design.blocks, None])
    inverse = pseudo_inverse(x.T @ x + penalty)
    weights = x @ inverse @ contrasts  # an effect is its weights times the shares
    residuals = y - x @ (inverse @ (x.T @ y))

    influence = jackknife_influence(x, np.ones(len(x)), unit, contrasts, penalty)
    variance = np.array([pd.DataFrame(residuals * a[:, None]).groupby(unit).sum().pow(2).sum() for a in influence.T])
    n_units = unit.max() + 1
    variance *= (n_units - 1) / n_units
    if len(of_chains := [weights.T @ of_chain[is_kept] for of_chain in by_chain]) > 1:
        variance += np.var(of_chains, axis=0, ddof=1)

    has_interval = ~terms.isin(identification.aliased + identification.of_one_unit)
    loads = pd.DataFrame(weights[:, has_interval] ** 2).groupby(unit).sum().to_numpy()
    effective = np.full(len(terms), np.nan)
    effective[has_interval] = loads.sum(axis=0) ** 2 / np.sum(loads**2, axis=0)
    if len(few := terms[effective < _FEWEST_UNITS]):
        report(f"Under {_FEWEST_UNITS} documents or units decide the effects of {preview(few)}, so those are rough.")

    effect = weights.T @ y
    effect[terms.isin(identification.aliased)] = np.nan
    error = np.sqrt(variance)
    freedom = np.maximum(effective - 1, 0.5)[:, None]
    reach = stdtrit(freedom, (1 + prob) / 2) * error
    p_value = 2 * stdtr(freedom, -np.abs(effect) / np.maximum(error, 1e-12))
    q_value = np.full(p_value.shape, np.nan)
    q_value[has_interval] = false_discovery_control(p_value[has_interval], axis=1)

    per_unit = design.unit_scales[is_slope, None]
    columns = {"effect": effect / per_unit, "lower": (effect - reach) / per_unit, "upper": (effect + reach) / per_unit}
    columns |= {"p_value": p_value, "q_value": q_value}
    index = pd.MultiIndex.from_product([shares.columns, terms], names=["topic", "term"])
    return pd.DataFrame({name: values.T.ravel() for name, values in columns.items()}, index)


def _identified(design: Design, table: pd.DataFrame, encoded: np.ndarray, units: list[np.ndarray]) -> Identification:
    """An empty cell leaves the other effects standing. A needless term is refused, as the call is quick to repeat."""
    by_unit = [Identification.of(design, table, encoded, unit) for unit in units]
    of_one_unit = dict.fromkeys(name for found in by_unit for name in found.of_one_unit)
    identification = replace(by_unit[0], of_one_unit=tuple(of_one_unit))
    needless = pd.Index(design.names)[np.isinf(design.unit_scales)].tolist()
    needless += [] if identification.empty_cells else identification.aliased
    if needless:
        raise DataError(
            f"{preview(needless)} is constant, or follows from the other terms. Take one of those out of the formula."
        )
    identification.report_aliased()
    identification.report_single_units()
    return identification


def _groups(formula: str, metadata: pd.DataFrame) -> list[np.ndarray]:
    """A group of three levels or more, such as `(1|speaker)`, says that documents belong together."""
    names = [factor.variables[0].column for term in parse(formula) for factor in term if factor.kind == "group"]
    groups = [pd.factorize(metadata[name])[0] for name in names]
    return [codes for codes in groups if codes.max() >= 2] or [np.arange(len(metadata))]


def _learn_penalty(x: np.ndarray, y: np.ndarray, blocks: list[str | None]) -> np.ndarray:
    """Each block's ratio of the noise's variance to its coefficients'. The topics share it, and count alike."""
    members = [np.array([x == block for x in blocks]) for block in dict.fromkeys(blocks) if block]
    y = (y - y.mean(axis=0)) / y.std(axis=0).clip(1e-12)
    gram = x.T @ x
    ridge = np.sum(members or [0 * x[0]], 0, float)
    for _ in range(_PENALTY_ROUNDS if members else 0):
        inverse = pseudo_inverse(gram + np.diag(ridge))
        coefficients = inverse @ (x.T @ y)
        freedom = np.sum(inverse * gram, axis=1)
        noise = np.sum((y - x @ coefficients) ** 2) / max(len(y) - freedom.sum(), 1)
        for member in members:
            ratio = noise * freedom[member].sum() / max(np.sum(coefficients[member] ** 2), 1e-12)
            ridge[member] = np.clip(ratio, 1e-3, 1e3 * len(y))
    return np.diag(ridge)
