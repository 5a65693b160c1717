"""A GPLVM's variational bound under any pointwise likelihood, as a sum over its rows.

The inducing values keep a distribution of their own (Hensman et al. 2015), so a batch of rows gives
an unbiased estimate of it. A model allows batches by passing its rows through `numpyro.subsample`.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from numpyro.handlers import Messenger

from latentzoo.gp.linalg.low_rank import SharedAxes
from latentzoo.gp.priors.inducing import InducingPrior
from latentzoo.gp.support.messages import Listener, statically
from latentzoo.gp.tracing.ima import Penalties
from latentzoo.gp.tracing.joint import Fields, Joint, Site, is_response, site_log_density

from .objectives import Evaluation, Parameters, ThroughInducingPoints
from .uncertain_inputs import uncertain_inputs
from .variational import DRAWS, fields_at

_USUAL_BATCH = 256
_FIRST_WEIGHT_SD = 0.3
_NODES, _WEIGHTS = np.sqrt([0, 3, 3]) * [1, 1, -1], np.array([4, 1, 1]) / 6  # Gauss-Hermite's
_THINNINGS, _MOST_VALUES_KEPT = (1, 2, 5, 10, 25), 2**25  # each step keeps the draws in pairs


class _in_batch(Messenger):
    """The model sees only these rows of its embedding, and of whatever it subsamples."""

    def __init__(self, site: str, rows: Array) -> None:
        super().__init__()
        self.site, self.rows = site, rows

    def postprocess_message(self, message: Site) -> None:
        if message["type"] == "subsample" or message.get("name") == self.site:
            message["value"] = jnp.asarray(message["value"])[self.rows]


class Stochastic(ThroughInducingPoints):
    def __init__(self, joint: Joint, ima_weights: Penalties, batch: int | None) -> None:
        self.inputs, self.distributed = uncertain_inputs(joint), joint.latent_inputs
        if others := [name for name in joint.field_shapes if name not in self.inputs.decoders]:
            raise ValueError(
                f"with this likelihood, the variational method needs {others[0]!r} to take the "
                'embedding as its inputs: use method="map"'
            )
        super().__init__(joint, ima_weights, always_bound=True)
        self.rows = joint.field_shapes[self.inputs.decoders[0]][0]
        obstacle = self._why_not_in_batches()
        if obstacle and batch is not None and batch < self.rows:
            raise ValueError(f"minibatch_rows does not apply, because {obstacle}")
        self.batch = self.rows if obstacle else min(batch or _USUAL_BATCH, self.rows)
        values = DRAWS * sum(map(math.prod, joint.field_shapes.values()))
        fitting = (step for step in _THINNINGS if values / step <= _MOST_VALUES_KEPT)
        self.thinning = next(fitting, _THINNINGS[-1])

    def _why_not_in_batches(self) -> str | None:
        if self.joint.stand_ins:
            return "the embedding's prior ties the rows together"

        def subsampled(theta: Array) -> list[tuple[int, ...]]:
            listener = Listener("subsample", lambda message: np.shape(message["value"])[:1])
            self.joint.under(lambda: listener).run(theta)
            return listener.heard

        if set(statically(subsampled, np.zeros(self.joint.size))) != {(self.rows,)}:
            return "the model does not pass its rows of data through numpyro.subsample"
        return None

    def begin(self, theta: np.ndarray) -> Parameters:
        point, weights = super().begin(theta), {}
        for name, locations in point.locations.items():
            count, outputs = len(locations), self.joint.field_shapes[name][1]
            log_sds = np.full((count, outputs), np.log(_FIRST_WEIGHT_SD))
            weights[name] = SharedAxes(0 * log_sds, np.zeros((count, count)), log_sds)  # type: ignore[arg-type]
        return point._replace(log_sd=self.inputs.first_log_sd(), weights=weights)

    def on_rows(self, point: Parameters, rows: Array | None, white: Array) -> Evaluation:
        """The bound, as these rows estimate it, with their latents `white` sds from their means."""
        joint = self.joint
        if rows is not None:
            joint = joint.under(partial(_in_batch, self.inputs.site, rows))
        _, trace, marks = joint.run(point.theta)
        mean, variance, divergence = self.inputs.moments(point, trace[self.inputs.site], rows)
        moments, places = {}, mean + jnp.sqrt(variance) * white
        for name, mark in marks.items():
            own: Any = mark.prior
            prior = InducingPrior(own.kernel, mean, point.locations[name], own.jitter)
            marks[name] = replace(mark, prior=prior)
            moments[name] = point.weights[name].moments(prior.covariance_at(places))

        def log_likelihood(node: Any) -> Array:
            fields = {name: m + node * jnp.sqrt(v) for name, (m, v) in moments.items()}
            return _summed(filter(is_response, joint.run(point.theta, fields).trace.values()))

        by_row = _WEIGHTS @ jax.vmap(log_likelihood)(_NODES) - divergence
        samples = (site for site in trace.values() if site["type"] == "sample")
        shared = _summed(s for s in samples if not is_response(s) and s["name"] != self.inputs.site)
        shared -= sum(each.divergence() for each in point.weights.values())
        return Evaluation(shared + by_row * self.rows / len(mean), marks, point.weights)

    def value_on(self, point: Parameters, rows: Array | None, white: Array) -> Array:
        evaluation = self.on_rows(point, rows, white)
        return evaluation.log_density - self.penalty(evaluation) * self.rows / len(white)

    def evaluate(self, point: Parameters, prepared: Any) -> Evaluation:
        """On every row, by the symmetric cubature rule for the latents."""
        size = math.prod(point.log_sd.shape[1:])
        nodes = jnp.sqrt(size) * jnp.vstack([np.eye(size), -np.eye(size)])
        bounds = jax.lax.map(lambda node: self.on_rows(point, None, node).log_density, nodes)
        return self.on_rows(point, None, nodes[0])._replace(log_density=bounds.mean())

    def draws(self, point: Parameters, prepared: Any, key: Array) -> tuple[Array, Fields]:
        keys, evaluation = jax.random.split(key), self.evaluate(point, prepared)
        thetas = self.inputs.thetas(point, keys[0], DRAWS)
        return thetas, fields_at(self.joint, thetas[:: self.thinning], evaluation, keys[1])


def _summed(sites: Any) -> Array:
    return sum((jnp.sum(site_log_density(site)) for site in sites), jnp.zeros(()))
