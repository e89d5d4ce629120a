"""A linear regression of the documents' topic shares on a formula, with errors that are robust by unit.

The variance is the jackknife's over the units (CR3), read against Student's t at Satterthwaite's degrees of freedom.
The columns of a smooth or a group have a ridge penalty, which is learnt by Fellner and Schall's iteration.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from ppl_models.core.errors import DataError, preview, report
from ppl_models.data.design import Design
from ppl_models.data.formulas import columns_of, is_formula, parse, require_formula_columns
from ppl_models.data.identification import Identification
from ppl_models.mmsg.answers.jackknife import jackknife_influence, pseudo_inverse
from ppl_models.mmsg.answers.topic_refits import ErrorOf

_PENALTY_ROUNDS = 30


class _Regression(NamedTuple):
    """The least-squares fit of every topic's shares."""

    weights: np.ndarray  # (documents, terms): an effect is its weights times the shares
    effect: np.ndarray  # (terms, topics)
    variance: np.ndarray  # likewise, from the sample of units


def effect_table(
    shares: pd.DataFrame,
    topic_error: ErrorOf | None,
    formula: str,
    metadata: pd.DataFrame,
    groups: list[np.ndarray],
    prob: float,
) -> pd.DataFrame:
    """See `topic_effects`. Without `topic_error`, the topics are held fixed. The coarsest group is the unit."""
    _check_formula(formula, metadata)
    unit = min(groups, key=np.max)
    is_complete = metadata[columns_of(formula)].notna().all(axis=1).to_numpy() & (unit >= 0)
    if not is_complete.all():
        report(f"Documents with a gap in the formula or the unit are left out: {preview(shares.index[~is_complete])}.")
    is_kept = is_complete & shares.notna().all(axis=1).to_numpy()
    _, unit = np.unique(unit[is_kept], return_inverse=True)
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

    regression = _regress(shares.to_numpy()[is_kept], design, encoded, is_slope, unit)
    has_interval = ~terms.isin(identification.aliased + identification.of_one_unit)
    effective_units = np.full(len(terms), np.nan)
    effective_units[has_interval] = _effective_units(regression.weights[:, has_interval], unit)
    freedom = np.maximum(effective_units - 1, 0.5)[:, None]
    variance = regression.variance
    if topic_error is not None:
        of_topics = topic_error(lambda changes: regression.weights.T @ changes[is_kept])
        variance, freedom = of_topics.added_to(variance, freedom)

    effect = np.where(terms.isin(identification.aliased)[:, None], np.nan, regression.effect)
    columns = _t_tests(effect, np.sqrt(variance), freedom, prob)
    for name in ("effect", "lower", "upper"):
        columns[name] = columns[name] / design.unit_scales[is_slope, None]
    index = pd.MultiIndex.from_product([shares.columns, terms], names=["topic", "term"])
    return pd.DataFrame({name: values.T.ravel() for name, values in columns.items()}, index)


def _regress(y: np.ndarray, design: Design, encoded: np.ndarray, is_slope: np.ndarray, unit: np.ndarray) -> _Regression:
    """`y` is (documents, topics). The intercept is the last column, and has no effect to report."""
    means = encoded.mean(axis=0)
    x = np.column_stack([encoded - means, np.ones(len(y))])
    contrasts = np.pad(design.contrasts(means)[is_slope], [(0, 0), (0, 1)]).T
    penalty = _learn_penalty(x, y, [*design.blocks, None])
    inverse = pseudo_inverse(x.T @ x + penalty)
    weights = x @ inverse @ contrasts
    residuals = y - x @ (inverse @ (x.T @ y))

    squares = []
    for influence in jackknife_influence(x, np.ones(len(x)), unit, contrasts, penalty).T:
        shifts = _sum_by_unit(residuals * influence[:, None], unit)  # of the term's effects, without each unit
        squares.append(np.sum(shifts**2, axis=0))
    n_units = unit.max() + 1
    variance = np.array(squares) * (n_units - 1) / n_units
    return _Regression(weights, weights.T @ y, variance)


def _effective_units(weights: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """For each term, Satterthwaite's number of equal units that would decide its effect as evenly."""
    loads = _sum_by_unit(weights**2, unit)
    return loads.sum(axis=0) ** 2 / np.sum(loads**2, axis=0)


def _sum_by_unit(values: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return pd.DataFrame(values).groupby(unit).sum().to_numpy()


def _t_tests(effect: np.ndarray, error: np.ndarray, freedom: np.ndarray, prob: float) -> dict[str, np.ndarray]:
    """The columns of the table, each as (terms, topics). Where `freedom` is NaN, it has only an effect."""
    from scipy.stats import false_discovery_control  # slow to import

    margin = stdtrit(freedom, (1 + prob) / 2) * error
    t = effect / np.maximum(error, 1e-12)
    p_value = 2 * stdtr(freedom, -np.abs(t))
    q_value = np.full(p_value.shape, np.nan)
    for of_term, p_values in zip(q_value, p_value, strict=True):
        is_tested = ~np.isnan(p_values)
        of_term[is_tested] = false_discovery_control(p_values[is_tested])
    bounds = {"lower": effect - margin, "upper": effect + margin}
    return {"effect": effect, **bounds, "p_value": p_value, "q_value": q_value}


def _identified(design: Design, table: pd.DataFrame, encoded: np.ndarray, units: list[np.ndarray]) -> Identification:
    """An empty cell leaves the other effects standing. A needless term is refused, as the call is quick to repeat."""
    by_unit = [Identification.of(design, table, encoded, unit) for unit in units]
    of_one_unit = dict.fromkeys(name for found in by_unit for name in found.of_one_unit)
    identification = replace(by_unit[0], of_one_unit=tuple(of_one_unit))
    needless = pd.Index(design.names)[np.isinf(design.unit_scales)].tolist()
    if not identification.empty_cells:
        needless += identification.aliased
    if needless:
        raise DataError(
            f"{preview(needless)} is constant, or follows from the other terms. Take one of those out of the formula."
        )
    identification.report_aliased()
    identification.report_single_units()
    return identification


def formula_groups(formula: str, metadata: pd.DataFrame) -> list[np.ndarray]:
    """A group of three levels or more, such as `(1|speaker)`, says that documents belong together."""
    _check_formula(formula, metadata)
    names = [factor.variables[0].column for term in parse(formula) for factor in term if factor.kind == "group"]
    groups = [pd.factorize(metadata[name])[0] for name in names]
    return [codes for codes in groups if codes.max() >= 2]


def _check_formula(formula: str, metadata: pd.DataFrame) -> None:
    if not is_formula(formula):
        raise ValueError(
            f'`formula` must be a string that starts with ~, as in "~ party + s(year)", not {formula!r:.60}.'
        )
    require_formula_columns(formula, metadata, "the metadata")


def _learn_penalty(x: np.ndarray, y: np.ndarray, blocks: list[str | None]) -> np.ndarray:
    """Each block's ratio of the noise's variance to its coefficients'. The topics share it, and count alike."""
    names = [name for name in dict.fromkeys(blocks) if name]
    members = [np.array([block == name for block in blocks]) for name in names]
    ridge = np.array([1.0 if block else 0.0 for block in blocks])
    if not members:
        return np.diag(ridge)

    y = (y - y.mean(axis=0)) / y.std(axis=0).clip(1e-12)
    gram = x.T @ x
    for _ in range(_PENALTY_ROUNDS):
        inverse = pseudo_inverse(gram + np.diag(ridge))
        coefficients = inverse @ (x.T @ y)
        freedom = np.sum(inverse * gram, axis=1)  # that each column uses
        noise = np.sum((y - x @ coefficients) ** 2) / max(len(y) - freedom.sum(), 1)
        for member in members:
            ratio = noise * freedom[member].sum() / max(np.sum(coefficients[member] ** 2), 1e-12)
            ridge[member] = np.clip(ratio, 1e-3, 1e3 * len(y))
    return np.diag(ridge)
