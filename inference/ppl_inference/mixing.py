"""How well some chains have mixed. It is quick enough to ask as they run, and needs no ArviZ."""

import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

DISAGREEMENT = 1.5  # an R-hat at which the error of a mean is about a tenth of a 90% interval's width
_USUAL_ESS = 100  # of all but a few numbers. The error of a mean is then 3% of a 90% interval's width.
_FEW = 0.2
_LEAST_ESS = 60
_MOST_R_HAT = 1.08
_FEW_ITEMS = 24
_SPARED = 0.15  # of the numbers of the items beyond those
_NUMBERS_AT_ONCE = 4096


def r_hat_and_ess(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The split R-hat and the effective sample size of (chains, draws, ...). A constant has nothing to mix."""
    flat = draws.reshape(*draws.shape[:2], -1)
    r_hat = np.ones(flat.shape[2])
    ess = np.full(flat.shape[2], np.inf)
    varying = np.flatnonzero(np.ptp(flat, axis=(0, 1)) > 0)
    for start in range(0, len(varying), _NUMBERS_AT_ONCE):
        chosen = varying[start : start + _NUMBERS_AT_ONCE]
        values = flat[..., chosen].astype(float)
        with np.errstate(divide="ignore", invalid="ignore"):
            r_hat[chosen] = split_gelman_rubin(values)
            ess[chosen] = np.abs(effective_sample_size(values))  # it overshoots to below 0 for antithetic draws
    return r_hat.reshape(draws.shape[2:]), ess.reshape(draws.shape[2:])


def disagree(draws: np.ndarray) -> np.ndarray:
    """Whether the chains of (chains, draws, ...) are too far apart for their mean to be an answer."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return (split_gelman_rubin(draws - draws[:1, :1]) > DISAGREEMENT) & (np.ptp(draws, axis=(0, 1)) > 0)


def judge(draws: np.ndarray) -> tuple[bool, bool]:
    """Two verdicts on (chains, draws, items, numbers).

    Returns:
        Whether the Monte Carlo error is small beside the intervals, but for a few among many items. And whether the
        chains agree even on those.
    """
    r_hat, ess = r_hat_and_ess(draws)
    is_slow = (r_hat > _MOST_R_HAT) | (ess < _LEAST_ESS)
    n_spared = is_slow[_FEW_ITEMS:].size * _SPARED
    is_precise = is_slow.sum() <= n_spared and np.mean(ess[~is_slow] < _USUAL_ESS) <= _FEW
    return bool(is_precise), bool(np.all(r_hat <= DISAGREEMENT))


def sweeps_to_forget(draws: np.ndarray) -> np.ndarray:
    """The autocorrelation time of (chains, draws, ...), from the means of four stretches of each chain."""
    length = draws.shape[1] // 4
    means = draws[:, -4 * length :].reshape(4 * len(draws), length, *draws.shape[2:]).mean(axis=1, dtype=float)
    between = means.var(axis=0, ddof=1)
    return length * between / np.maximum(draws.var(axis=(0, 1), dtype=float) - between * 0.9, 1e-30)
