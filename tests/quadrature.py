"""The posterior of the zoo's RBF hyperparameters by quadrature, in NumPy and with no sampler.

Everything is in logarithms, where the default priors are normal.
"""

import itertools

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import logsumexp, softmax
from scipy.stats import norm

_COARSE, _SPLIT, _DEPTH = 0.25, 5, 30


def _correlation(x, log_lengthscale):
    gaps = (x[:, None] - x) / np.exp(log_lengthscale)
    return np.exp(-np.sum(gaps**2, -1) / 2) + 1e-6 * np.eye(len(x))


def gaussian(x, y, log_lengthscale):
    """The log evidence, and the mean of the log noise, over a grid of amplitude and noise."""
    values, vectors = np.linalg.eigh(_correlation(x, log_lengthscale))
    squares, size = (vectors.T @ (y - y.mean())) ** 2, np.log(y.std())
    amplitude, noise = np.meshgrid(size + np.arange(-4, 4, 0.12), size + np.arange(-7, 1, 0.06))
    variances = np.exp(2 * amplitude[..., None]) * values + np.exp(2 * noise[..., None])
    density = -np.sum(squares / variances + np.log(variances), -1) / 2
    density += norm.logpdf(amplitude, size, 1) + norm.logpdf(noise, size - np.log(4), 1.5)
    return logsumexp(density), np.sum(softmax(density) * noise)


def poisson(x, y, log_lengthscale):
    """The same for the log amplitude, by Laplace's method in f, so counts must be large."""
    correlation, level = _correlation(x, log_lengthscale), np.log(y.mean())
    amplitudes, density, f = np.arange(-2.5, 2.5, 0.12), [], np.log(y + 0.5)
    for amplitude in amplitudes:
        covariance, moved = np.exp(2 * amplitude) * correlation + 4, 1  # 4 for the intercept
        while moved > 1e-3:
            rate = np.exp(f)
            factor = cho_factor(covariance + np.diag(1 / rate))
            weights = cho_solve(factor, f - level + y / rate - 1)
            new = level + covariance @ weights
            moved, f = np.abs(new - f).max(), new
        volume = np.log(np.diag(factor[0])).sum() + np.log(rate).sum() / 2
        density.append(y @ f - np.exp(f).sum() - weights @ (f - level) / 2 - volume)
    density = density + norm.logpdf(amplitudes)
    return logsumexp(density), softmax(density) @ amplitudes


def posterior(evidence, x, y):
    """Nodes of the log lengthscales, their weights, and the other mean that `evidence` gives."""
    x = np.reshape(x, (len(y), -1))
    middle = np.log(x.std(0) * np.sqrt(x.shape[1]))

    def evaluate(nodes):
        density, other = np.transpose([evidence(x, y, node) for node in nodes])
        return density + norm.logpdf(nodes, middle).sum(1), other

    def grid(steps):
        return np.array(list(itertools.product(steps, repeat=x.shape[1])))

    coarse = middle + grid(np.arange(-8, 4.5, _COARSE))
    density = evaluate(coarse)[0]
    inside = grid((np.arange(_SPLIT) - _SPLIT // 2) * _COARSE / _SPLIT)
    depth = _DEPTH / x.shape[1] ** 2
    nodes = np.concatenate([node + inside for node in coarse[density > density.max() - depth]])
    density, other = evaluate(nodes)
    return nodes, softmax(density), other
