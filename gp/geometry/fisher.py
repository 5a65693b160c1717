"""The Fisher metric of a model, over its latents and hyperparameters together.

Everything comes from pushing a direction through the model. A direction in a latent is cheap,
because no covariance changes. Any other direction may differentiate a Cholesky factorisation. So
the two kinds are kept apart, and no method makes more of the second kind than it must.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from ..conditioning.variants import unwrap
from ..jaxpr.dependence import dependence
from ..linalg.cholesky import product
from ..support.messages import Model
from ..support.threads import one_thread_at_a_time
from ..tracing.joint import Joint
from .fisher_terms import Terms, Values, marginal_reader, read_terms
from .metric import INSTEAD, Metric, require_small, sum_over

_MOST_DERIVATIVE_ENTRIES = 25_000_000  # in one stack of derivatives of a covariance


@one_thread_at_a_time
def fisher_metric(model: Model, *args: Any, **model_options: Any) -> "FisherMetric":
    """The metric of `model(*args, **model_options)`, in the coordinates of its variant.

    For a non-centered model it is AᵀRA + diag(I, -∂² log p(θ)), where A = ∂f/∂(ν, θ) and R is the
    likelihood's Fisher information.

    To use a likelihood that is not built in, give its distribution a method `fisher_information()`
    that returns a list of (parameter, information) pairs of arrays. Each pair adds Σ information
    ∇parameter ∇parameterᵀ to the metric.

    Args:
        model: a NumPyro model function, called as `model(*args, **model_options)`.
        args: the model's data.
        model_options: the model's own keywords.

    Returns:
        A function from a dict of unconstrained values, one for each sampled site, to a matrix in
        `ravel_pytree` order. It can be compiled and differentiated, and it needs float64.
    """
    require_small_model(partial(unwrap(model)[0], *args, **model_options))
    return FisherMetric.of(Joint(partial(model, *args, **model_options), fields_apart=False))


def require_small_model(model: Callable[[], Any]) -> None:
    """Give this the unwrapped model, so that it can refuse before a variant is fitted."""
    require_small(Joint(model, fields_apart=False).size)


def _along(function: Callable[[Values], Any], point: Values, direction: Values) -> tuple[Any, Any]:
    """A value and its derivative. Sites that `direction` leaves out cost nothing."""
    moving = {name: point[name] for name in direction}
    return jax.jvp(lambda moved: function(point | moved), (moving,), (direction,))


class FisherMetric(Metric):
    """Call it on a dict of values. The methods of `Metric` take them flattened."""

    @classmethod
    def of(cls, joint: Joint) -> "FisherMetric":
        """The metric on the joint's parameters, with any fields that it holds apart integrated."""
        require_small(joint.size)
        read = marginal_reader(joint) if joint.field_shapes else partial(read_terms, joint.model)
        return cls(read, joint.shapes)

    def __init__(
        self, read: Callable[[Values], Terms], shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        self._read, self._shapes = jax.jit(read), shapes
        if not shapes:
            raise ValueError("the model samples nothing, so it has no metric")
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
        self._indices = dict(zip(shapes, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        blank = {name: np.zeros(shape) for name, shape in shapes.items()}
        terms = jax.eval_shape(self._read, blank)

        def changing(sites: Sequence[str]) -> Any:
            """The terms, with each array replaced by its dependence on `sites`."""
            varied = {name: blank[name] for name in sites}
            return dependence(lambda rest, own: self._read(rest | own), blank, varied)

        def shapes_a_covariance(site: str) -> bool:
            found = changing([site])
            covariances = [*found.variances.values(), *(g.covariance for g in found.gaussians)]
            return any(covariance.degree for covariance in covariances)

        found = changing(list(shapes))
        self._varying_pairs = [
            i for i, (parameter, _) in enumerate(found.pairs) if parameter.degree
        ]
        self._varying_covariances = [
            i for i, g in enumerate(found.gaussians) if g.covariance.degree
        ]
        self._cheap = [n for n in shapes if n in terms.variances and not shapes_a_covariance(n)]
        self._costly = [name for name in shapes if name not in self._cheap]
        self._require_room(terms)

    def _require_room(self, terms: Terms) -> None:
        sizes = [variances.size**2 for variances in terms.variances.values()]
        entries = max([0, *sizes, *(gaussian.covariance.size for gaussian in terms.gaussians)])
        each = [set(terms.gaussians[index].slopes) for index in self._varying_covariances]
        closed_form = set.intersection(*each) if each else set()
        count = len(self._where([name for name in self._costly if name not in closed_form]))
        if count * entries > _MOST_DERIVATIVE_ENTRIES:
            raise ValueError(
                f"this problem is too large for a dense metric, which needs {count:,} "
                f"derivatives of a covariance with {entries:,} entries: {INSTEAD}"
            )

    def laid_out_as(self, values: Any) -> Metric:
        if not isinstance(values, Mapping):
            return self
        if (given := {name: np.shape(value) for name, value in values.items()}) != self._shapes:
            raise ValueError(
                f"this metric is for unconstrained values with shapes {self._shapes}, not {given}"
            )
        return self

    def __call__(self, values: Mapping[str, Any]) -> Array:
        if not isinstance(values, Mapping):
            raise TypeError(f"the metric takes a dict of the sites {', '.join(self._shapes)}")
        self.laid_out_as(values)
        parts = [jnp.asarray(values[name], float) for name in self._shapes]
        return self.matrix(jnp.concatenate(parts, axis=None))

    def _where(self, sites: Sequence[str]) -> np.ndarray:
        return np.concatenate([np.zeros(0, int), *(self._indices[name] for name in sites)])

    def _unflatten(self, flat: Array, sites: Sequence[str] | None = None) -> Values:
        """Values of `sites` (by default, all of them) from their entries, end to end."""
        sites = list(self._shapes) if sites is None else sites
        parts = jnp.split(flat, np.cumsum([len(self._indices[name]) for name in sites])[:-1])
        return {n: part.reshape(self._shapes[n]) for n, part in zip(sites, parts, strict=False)}

    def _push(self, point: Values, direction: Values) -> tuple[Array, Array]:
        """Rows b and weights w, where Σ w b² is the information in all but the covariances."""
        terms, change = _along(self._read, point, direction)
        rows = [(change.pairs[i][0], terms.pairs[i][1]) for i in self._varying_pairs]
        for gaussian, moved in zip(terms.gaussians, change.gaussians, strict=True):
            white = gaussian.whiten(moved.residual)
            rows.append((white, jnp.broadcast_to(gaussian.repeats[:, None], white.shape)))
        changes, weights = zip(*rows, strict=True)
        return jnp.concatenate(changes, axis=None), jnp.concatenate(weights, axis=None)

    def _relative(self, index: int, point: Values, direction: Values) -> Array:
        gaussian, change = _along(lambda at: self._read(at).gaussians[index], point, direction)
        return gaussian.relative(change.covariance)

    def _on_basis(self, function: Callable[[Values], Any], sites: Sequence[str]) -> Any:
        basis = jnp.eye(len(self._where(sites)))
        return jax.vmap(lambda row: function(self._unflatten(row, sites)))(basis)

    def matrix(self, q: Array) -> Array:
        point, kinds = self._unflatten(q), [sites for sites in (self._cheap, self._costly) if sites]
        pushed = [self._on_basis(partial(self._push, point), sites) for sites in kinds]
        order = np.argsort(self._where(self._cheap + self._costly))
        rows, weights = jnp.concatenate([rows for rows, _ in pushed])[order], pushed[0][1][0]
        matrix = product(rows * weights, rows.T)

        for index in self._varying_covariances:
            gaussian = self._read(point).gaussians[index]
            sites = [name for name in self._costly if name not in gaussian.slopes]
            relatives = self._on_basis(partial(self._relative, index, point), sites)
            block = jnp.einsum("kgij,lgij->kl", relatives * gaussian.covariance_weight, relatives)
            dense = self._where(sites)
            matrix = matrix.at[np.ix_(dense, dense)].add(block)
            for site in gaussian.slopes:
                (own, cross), inputs = gaussian.input_blocks(site, relatives), self._indices[site]
                matrix = matrix.at[np.ix_(inputs, inputs)].add(own)
                matrix = matrix.at[np.ix_(inputs, dense)].add(cross)
                matrix = matrix.at[np.ix_(dense, inputs)].add(cross.T)
        return matrix

    def _inner(self, point: Values, first: Values, second: Values) -> Array:
        """firstᵀ G second, without forming G."""

        def both(push: Callable[[Values], Any]) -> tuple[Any, Any]:
            pushed = push(first)
            return pushed, pushed if second is first else push(second)

        (left, weights), (right, _) = both(partial(self._push, point))
        total = jnp.sum(weights * left * right)
        for index in self._varying_covariances if second.keys() - set(self._cheap) else []:
            left, right = both(partial(self._relative, index, point))
            total += jnp.sum(self._read(point).gaussians[index].covariance_weight * left * right)
        return total

    def squared_length(self, q: Array, velocity: Array) -> Array:
        direction = self._unflatten(velocity)
        return self._inner(self._unflatten(q), direction, direction)

    def divergence(self, q: Array, inverse: Array) -> Array:
        """Σⱼ ∂ⱼG G⁻¹eⱼ. The many terms that move only latents cost O(n²) each."""
        point, everything = self._unflatten(q), list(self._shapes)
        cheap, costly = self._where(self._cheap), self._where(self._costly)

        def term(left: Array, moved: list[str], right: list[str], *rows: Array) -> Array:
            first, second = self._unflatten(left), self._unflatten(rows[1], right)
            along = self._unflatten(rows[0], moved)
            return _along(lambda at: self._inner(at, first, second), point, along)[1]

        def in_latents(left: Array) -> Array:
            each = jax.vmap(partial(term, left, self._cheap, self._cheap))
            return each(jnp.eye(len(cheap)), inverse[np.ix_(cheap, cheap)]).sum()

        def summed(moved: list[str], right: list[str], *rows: Array) -> Array:
            return sum_over(lambda *row: jax.grad(term)(q, moved, right, *row), *rows)

        # Each term is linear in `left`, so its gradient anywhere is the vector wanted.
        total, basis = jnp.zeros_like(q), jnp.eye(len(costly))
        if len(cheap):
            total += jax.grad(in_latents)(q)
        if len(costly):
            total += summed(self._costly, everything, basis, inverse[costly])
        if len(cheap) and len(costly):
            total += summed(self._cheap, self._costly, inverse[np.ix_(costly, cheap)], basis)
        return total
