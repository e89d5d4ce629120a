"""How well some chains have mixed. It is quick enough to ask as they run, and needs no ArviZ."""

import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

_USUAL_ESS = 150  # of all but a few numbers. The error of a mean is then 2.5% of a 90% interval's width.
_FEW = 0.05
_LEAST_ESS = 60
_MOST_R_HAT = 1.08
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


def is_precise(draws: np.ndarray) -> bool:
    """Whether the Monte Carlo error of (chains, draws, ...) is small beside their intervals."""
    r_hat, ess = r_hat_and_ess(draws)
    return bool(r_hat.max() <= _MOST_R_HAT and ess.min() >= _LEAST_ESS and np.mean(ess < _USUAL_ESS) <= _FEW)


def sweeps_to_forget(draws: np.ndarray) -> np.ndarray:
    """The autocorrelation time of (chains, draws, ...), from the jumps between neighbours. That needs few draws."""
    jumps = np.mean(np.diff(draws, axis=1).astype(float) ** 2, axis=(0, 1))
    return 4 * draws.var(axis=(0, 1), dtype=float) / (jumps + 1e-30) - 1
