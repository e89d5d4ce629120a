"""A linear regression of the documents' topic shares on a formula, with errors that are robust by unit.

The variance is the jackknife's over the units (CR3), read against Student's t at Satterthwaite's degrees of freedom.
The columns of a smooth or a group have a ridge penalty, which is learnt by Fellner and Schall's iteration.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from ppl_models.core.errors import DataError, preview, report
from ppl_models.data.design import Design
from ppl_models.data.formulas import columns_of, is_formula, parse, require_formula_columns
from ppl_models.meaning.prevalence import jackknife_influence, pseudo_inverse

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
    unit = _default_unit(formula, metadata) if unit is None else unit
    is_complete = metadata[columns_of(formula)].notna().all(axis=1).to_numpy() & (unit >= 0)
    if not is_complete.all():
        report(f"Documents with a gap in the formula or the unit are left out: {preview(shares.index[~is_complete])}.")
    is_kept = is_complete & shares.notna().all(axis=1).to_numpy()
    unit, y = np.unique(unit[is_kept], return_inverse=True)[1], shares.to_numpy()[is_kept]
    if unit.max(initial=0) < 2:
        raise DataError("A regression needs at least three documents or units that have words and metadata.")

    design = Design.learn(parse(formula), metadata[is_kept], fill_gaps=False, standardize=False)
    terms = [name for name, block in zip(design.names, design.blocks, strict=True) if block is None]
    if not terms:
        raise DataError("This formula has no term to report. Add a column of the metadata.")
    x = np.column_stack([design.encode(metadata[is_kept], float), np.ones(len(y))])
    x[:, :-1] -= x[:, :-1].mean(axis=0)
    lengths = np.r_[np.maximum(x[:, : len(terms)].std(axis=0), 1e-300), np.ones(x.shape[1] - len(terms))]
    x /= lengths  # so that no unit of measurement can pass for collinearity
    penalty = _learn_penalty(x, y, [*design.blocks, None])
    information, contrasts = x.T @ x + penalty, np.eye(x.shape[1], len(terms))
    inverse = pseudo_inverse(information)
    if (is_lost := ~np.isclose(np.diag(information @ inverse)[: len(terms)], 1, atol=1e-4)).any():
        lost = preview(pd.Index(terms)[is_lost])
        raise DataError(f"{lost} is constant, or follows from the other terms. Take one of those out of the formula.")

    weights, residuals = (x @ inverse)[:, : len(terms)], y - x @ (inverse @ (x.T @ y))
    influence, n_units = jackknife_influence(x, np.ones(len(x)), unit, contrasts, penalty), unit.max() + 1
    variance = np.array([pd.DataFrame(residuals * a[:, None]).groupby(unit).sum().pow(2).sum() for a in influence.T])
    variance *= (n_units - 1) / n_units
    if len(of_chains := [weights.T @ table[is_kept] for table in by_chain]) > 1:
        variance += np.var(of_chains, axis=0, ddof=1)
    loads = pd.DataFrame(weights**2).groupby(unit).sum().to_numpy()
    effective = loads.sum(axis=0) ** 2 / np.sum(loads**2, axis=0)
    if len(few := pd.Index(terms)[effective < _FEWEST_UNITS]):
        report(f"Under {_FEWEST_UNITS} documents or units decide the effects of {preview(few)}, so those are rough.")

    per_unit = (lengths * np.r_[design.unit_scales, 1])[: len(terms), None]
    effect, error = weights.T @ y / per_unit, np.sqrt(variance) / per_unit
    freedom = np.maximum(effective - 1, 0.5)[:, None]
    reach = stdtrit(freedom, (1 + prob) / 2) * error
    p_value = 2 * stdtr(freedom, -np.abs(effect) / np.maximum(error, 1e-12 / per_unit))
    columns = {"effect": effect, "lower": effect - reach, "upper": effect + reach, "p_value": p_value}
    columns["q_value"] = false_discovery_control(p_value, axis=1)
    index = pd.MultiIndex.from_product([shares.columns, terms], names=["topic", "term"])
    return pd.DataFrame({name: values.T.ravel() for name, values in columns.items()}, index)


def _default_unit(formula: str, metadata: pd.DataFrame) -> np.ndarray:
    """A group such as `(1|speaker)` says that documents belong together. The coarsest that has three levels decides."""
    names = [factor.variables[0].column for term in parse(formula) for factor in term if factor.kind == "group"]
    groups = [pd.factorize(metadata[name])[0] for name in names]
    return min((codes for codes in groups if codes.max() >= 2), key=np.max, default=np.arange(len(metadata)))


def _learn_penalty(x: np.ndarray, y: np.ndarray, blocks: list[str | None]) -> np.ndarray:
    """Each block's ratio of the noise's variance to its coefficients'. The topics share it, and count alike."""
    members = [np.array([x == block for x in blocks]) for block in dict.fromkeys(blocks) if block]
    y, gram, ridge = (y - y.mean(axis=0)) / y.std(axis=0).clip(1e-12), x.T @ x, np.sum(members or [0 * x[0]], 0, float)
    for _ in range(_PENALTY_ROUNDS if members else 0):
        inverse = pseudo_inverse(gram + np.diag(ridge))
        coefficients, freedom = inverse @ (x.T @ y), np.sum(inverse * gram, axis=1)
        noise = np.sum((y - x @ coefficients) ** 2) / max(len(y) - freedom.sum(), 1)
        for member in members:
            ratio = noise * freedom[member].sum() / max(np.sum(coefficients[member] ** 2), 1e-12)
            ridge[member] = np.clip(ratio, 1e-3, 1e3 * len(y))
    return np.diag(ridge)
