"""The peer that an ecologist would try first: a regression for each species, written with SciPy alone."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import digamma, expit, log_expit
from scipy.stats import nbinom

_RIDGE = 0.5  # as in scikit-learn's logistic regression, on standardised predictors


def standardised(train: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With a first column of ones."""
    mean, sd = train.mean(axis=0), train.std(axis=0).clip(1e-9)
    first, second = (np.column_stack([np.ones(len(x)), (x - mean) / sd]) for x in (train, test))
    return first, second


def principal_components(train: np.ndarray, test: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    mean = train.mean(axis=0)
    axes = np.linalg.svd(train - mean, full_matrices=False)[2][:n].T
    return (train - mean) @ axes, (test - mean) @ axes


def logistic(design: np.ndarray, present: np.ndarray, new_design: np.ndarray, ridge: float = _RIDGE) -> np.ndarray:
    """P(present) in the new rows."""
    penalty = np.r_[0, np.full(design.shape[1] - 1, ridge)]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design @ weights
        value = -log_expit(np.where(present, logits, -logits)).sum() + penalty @ weights**2
        return value, design.T @ (expit(logits) - present) + 2 * penalty * weights

    return expit(new_design @ minimize(loss, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B").x)


def negative_binomial(design: np.ndarray, counts: np.ndarray, new_design: np.ndarray) -> "nbinom":
    """The distribution of the new rows' counts, under a log link."""
    penalty = np.r_[0, np.full(design.shape[1] - 1, _RIDGE)]

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, shape = parameters[:-1], np.exp(parameters[-1])
        mean = np.exp((design @ weights).clip(-30, 12))
        share = shape / (shape + mean)
        value = -nbinom.logpmf(counts, shape, share.clip(max=1 - 1e-15)).sum() + penalty @ weights**2
        of_shape = digamma(counts + shape) - digamma(shape) + np.log(share) + (mean - counts) / (shape + mean)
        return value, np.r_[design.T @ ((mean - counts) * share) + 2 * penalty * weights, -shape * of_shape.sum()]

    start = np.r_[np.log(counts.mean() + 1e-3), np.zeros(design.shape[1])]
    bounds = [(None, None)] * design.shape[1] + [(-6, 6)]
    *weights, log_shape = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    shape, mean = np.exp(log_shape), np.exp((new_design @ weights).clip(-30, 12))
    return nbinom(shape, (shape / (shape + mean)).clip(max=1 - 1e-15))
