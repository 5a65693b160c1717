"""A prior with no kernel and no square root is enough for the mark, and for the samplers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import assert_mean
from jax import numpy as jnp
from scipy.special import softmax
from scipy.stats import norm

import latentzoo as lz
from latentzoo.gp.priors.base import HasDensity
from latentzoo.gp.tracing.mark import Mark, latent

STEPS = np.diff(np.eye(6), axis=0)
Y = np.array([9.0, 10.5, 10.2, 12, 11.4, 13])


class Given(NamedTuple):
    mean: Any
    root: Any
    evidence: Any

    def log_evidence(self):
        return self.evidence

    def field(self, white):
        return self.mean + self.root @ white


@dataclass
class RandomWalk(HasDensity):
    """Flat in its level."""

    sd: Any
    rows = 6

    def variances(self):
        return self.sd**2 * np.diag(np.linalg.pinv(STEPS.T @ STEPS))

    def log_density(self, field):
        return dist.Normal(0, self.sd).log_prob(STEPS @ field).sum()

    def draw(self, white):
        return self.sd * np.linalg.pinv(STEPS) @ white[1:]

    def condition(self, sites):
        precision = STEPS.T @ STEPS / self.sd**2 + jnp.diag(sites.precision[:, 0])
        mean = jnp.linalg.solve(precision, sites.precision * sites.target)
        root = jnp.linalg.inv(jnp.linalg.cholesky(precision)).T
        volume = jnp.log(jnp.diag(root)).sum()
        return Given(mean, root, sites.log_density(mean) + self.log_density(mean) + volume)


def walk(family):
    f = latent(Mark("f", RandomWalk(numpyro.sample("sd", dist.LogNormal(0, 0.5)))))
    # Student's t with so many degrees of freedom is normal, but nothing is integrated out.
    numpyro.sample(
        "y", dist.Normal(f, 0.5) if family == "normal" else dist.StudentT(1e6, f, 0.5), obs=Y
    )


@pytest.mark.parametrize(
    ("family", "sampler", "variant"),
    [
        ("normal", "auto", "block"),
        pytest.param("student", "auto", "block", marks=pytest.mark.slow),
        pytest.param("normal", "nuts", "centered", marks=pytest.mark.slow),
    ],
)
def test_its_posterior_is_that_of_the_differences(family, sampler, variant):
    logs = np.linspace(-3, 3, 200)
    covariances = np.exp(2 * logs)[:, None, None] * np.eye(5) + 0.25 * STEPS @ STEPS.T
    pulls = np.linalg.solve(covariances, STEPS @ Y)
    evidence = -(pulls @ STEPS @ Y + np.linalg.slogdet(covariances)[1]) / 2
    weights = softmax(evidence + norm.logpdf(logs, 0, 0.5))

    fit = lz.sample(walk, family, sampler=sampler, progress=False)
    assert fit.variant == variant and lz.diagnose(fit).ok
    assert_mean(np.log(fit.idata.posterior["sd"]), weights @ logs)
    assert_mean(fit.idata.posterior["f"], Y - 0.25 * weights @ pulls @ STEPS)
    with pytest.raises(ValueError, match="RandomWalk, which cannot give a prediction"):
        lz.predict(fit, progress=False)


def test_it_has_no_non_centered_form():
    with pytest.raises(ValueError, match="cannot give a non-centered form"):
        lz.sample(walk, "normal", variant="noncentered")
