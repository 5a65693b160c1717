"""`check_model`: whether a model keeps the contract, and which samplers can run it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.conditioning.variants import VARIANTS
from latentzoo.gp.conditioning.verification import require_repeatable
from latentzoo.gp.priors.base import HasDensity
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.messages import Model
from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.support.validation import check_count
from latentzoo.gp.tracing.joint import Joint
from latentzoo.inference.core.layout import Layout
from latentzoo.inference.core.problem import Problem, bind, name_of, refusing_shared_keywords
from latentzoo.inference.mcmc import route

from ..predictive.simulate import require_data, simulate

_SIMULATIONS, _POINTS = 50, 3
_STEPS = (1e-4, 1e-5, 1e-6, 1e-7)  # one of which should suit both curvature and rounding
_GRADIENT_TOLERANCE, _DENSITY_TOLERANCE = 1e-3, 1e-5
_MOST_FOR_DETERMINANT = 1000


@dataclass(frozen=True, repr=False)
class ModelCheck:
    """`problems` is by check, `samplers` says if each applies, and `reasons` says why."""

    model: str
    passed: list[str]
    problems: dict[str, str]
    samplers: dict[str, bool]
    reasons: dict[str, str]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        lines = [f"{self.model} {'passes every check' if self.ok else 'has problems'}."]
        lines += [f"  ok      {check}" for check in self.passed]
        lines += [f"  FAILED  {check}: {problem}" for check, problem in self.problems.items()]
        lines += ["Samplers:"] if self.samplers else []
        for name, applies in self.samplers.items():
            lines.append(f"  {name:<7} {'yes' if applies else 'no':<4}{self.reasons[name]}")
        return "\n".join(lines)


@one_thread_at_a_time
@refusing_shared_keywords
def check_model(
    model: Model,
    *args: Any,
    seed: int = 0,
    model_kwargs: Mapping[str, Any] | None = None,
    **model_options: Any,
) -> ModelCheck:
    """Test a model in seconds, without sampling it. This switches JAX to float64.

    It checks the shapes of the data, that the prior simulates finite data, that the model runs
    without its response, that the density depends on nothing but the sites, that gradients match
    finite differences, and that the three variants define one posterior.

    Args:
        model: a NumPyro model function, called as `model(*args, **model_options)`.
        args: a few rows of data.
        seed: one seed gives one result.
        model_kwargs: model options whose names are also keywords of this function.
        model_options: the model's own keywords.

    Returns:
        A result with `.ok`, which prints what failed and which samplers apply.
    """
    check_count("seed", seed, 0)
    passed, problems = list[str](), dict[str, str]()

    def attempt(check: str, run: Callable[[], Any]) -> Any:
        try:
            result = run()
        except Exception as error:  # whatever the user's code raises is a finding
            problems[check] = _explain(error)
            return None
        passed.append(check)
        return result

    problem = attempt("shapes", lambda: _read(model, args, model_options, model_kwargs))
    if problem is None:
        return ModelCheck(name_of(model), passed, problems, {}, {})
    key = jax.random.PRNGKey(seed)
    attempt("simulation", partial(_check_simulation, problem, key))
    attempt("prediction", partial(_check_prediction, problem))
    attempt("repeatability", partial(require_repeatable, problem.joint))
    for name, variant in VARIANTS.items() if problem.joint.field_shapes else ():
        attempt(f"{name} variant", partial(_check_variant, problem, variant, key))
    if not problem.joint.field_shapes:
        attempt("gradient", lambda: _check_gradient(problem.joint, _points(problem.joint, key)))
    verdicts = {name: _applies(problem, name) for name in route.SAMPLERS}
    samplers, reasons = ({name: pair[i] for name, pair in verdicts.items()} for i in range(2))
    return ModelCheck(name_of(model), passed, problems, samplers, reasons)  # type: ignore[arg-type]


def _explain(error: Exception) -> str:
    first = str(error).strip().partition("\n")[0]
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return f"a sampled value reached NumPy or an `if`, so use jax.numpy there ({first})"
    return first if isinstance(error, ValueError) else f"{type(error).__name__}: {first}"


def _read(*call: Any) -> Problem:
    problem = Problem(*call)
    require_data(problem.layout)
    return problem


def _check_simulation(problem: Problem, key: Array) -> None:
    drawn = simulate(problem.layout, key, _SIMULATIONS)[0]
    for name, shape in problem.layout.shapes.items():
        if drawn[name].shape[1:] != shape:
            raise ValueError(
                f"site {name!r} simulates shape {drawn[name].shape[1:]}, but its data has {shape}: "
                "expand its distribution, or put it in a plate"
            )
        finite = np.isfinite(np.asarray(drawn[name])).reshape(_SIMULATIONS, -1).all(1)
        if finite.mean() < 0.9:  # a heavy-tailed prior may overflow now and then
            raise ValueError(
                f"site {name!r} is NaN or infinite in {np.sum(~finite)} of {_SIMULATIONS} draws "
                "from the prior"
            )


def _check_prediction(problem: Problem) -> None:
    """One of the arguments that default to None must be a response that can be left out."""
    signature, failure = inspect.signature(problem.model), ""
    call = signature.bind(*problem.args, **problem.kwargs)
    for name, value in dict(call.arguments).items():
        if signature.parameters[name].default is None and not problem.joint.embedding:
            call.arguments[name] = None
            try:
                model = bind(problem.model, call.args, call.kwargs, dict(problem.constants))
                if len(Layout(model).observed) < len(problem.layout.observed):
                    return
            except (TypeError, ValueError, AttributeError) as error:
                failure = failure or f"the model fails with {name}=None ({_explain(error)})"
            call.arguments[name] = value
    if failure:
        raise ValueError(f"{failure}: read the response only in obs= and from_data")


def _points(joint: Joint, key: Array) -> list[np.ndarray]:
    start = jit_lightly(joint.start)
    return [np.asarray(start(each)) for each in jax.random.split(key, _POINTS)]


def _check_gradient(joint: Joint, points: list[np.ndarray]) -> None:
    """Along one random direction in each site."""
    density, rng = jit_lightly(jax.value_and_grad(joint.log_density)), np.random.default_rng(0)
    for point in points:
        value, grad = jax.device_get(density(point))
        if not np.isfinite(value):
            raise ValueError(f"the log density is {value} near the middle of the prior")
        for name in joint.shapes:
            direction, entries = np.zeros_like(point), joint.entries(name)
            direction[entries] = rng.normal(size=len(entries)) / np.sqrt(len(entries))
            claimed = grad[entries] @ direction[entries]
            if not np.isfinite(claimed):
                raise ValueError(
                    f"the gradient in {name!r} is not finite: look for a root or logarithm of "
                    "zero, even in the unused branch of a `where`"
                )
            ends = [[density(point + h * direction * s)[0] for s in (-1, 1)] for h in _STEPS]
            found = np.diff(ends)[:, 0] / 2 / _STEPS
            if not (abs(found - claimed) <= _GRADIENT_TOLERANCE * max(abs(claimed), 1)).any():
                raise ValueError(
                    f"the gradient in {name!r} is {claimed:.4g}, but finite differences give "
                    f"{found[1]:.4g}"
                )


def _check_variant(problem: Problem, variant: Callable[[Model], Model], key: Array) -> None:
    """Its density must be the model's, times the Jacobian from its own sites to the fields.

    Where that is too large to build, it is constant in the latents, so only those are varied. A sum
    need have no such Jacobian, so its own sites' densities are taken on trust.
    """
    joint, own = problem.joint, Joint(variant(problem.joint.model), fields_apart=False)
    _check_gradient(own, points := _points(own, key))
    shared = own.entries(*joint.shapes)
    plain = joint.field_shapes.keys() - joint.sums
    sites = {f"{name}{ending}" for name in plain for ending in ("", "_white", "_distinct")}
    latent, of_sums = own.entries(*sites), own.shapes.keys() - sites - joint.shapes.keys()
    small = len(latent) <= _MOST_FOR_DETERMINANT

    def excess(point: Array) -> tuple[Array, Array]:
        def fields_at(values: Array) -> tuple[Array, Any]:
            density, trace, marks = own.run(point.at[latent].set(values))
            fields = {name: mark.field_of(trace[name]["value"]) for name, mark in marks.items()}
            density -= sum(trace[name]["fn"].log_prob(trace[name]["value"]) for name in of_sums)
            stacked = jnp.concatenate([jnp.zeros(0), *(fields[n].ravel() for n in sorted(plain))])
            return stacked, (density, fields)

        volume = jnp.zeros(())
        if small:
            jacobian, (density, fields) = jax.jacfwd(fields_at, has_aux=True)(point[latent])
            volume = jnp.linalg.slogdet(jacobian)[1]
        else:
            density, fields = fields_at(point[latent])[1]
        rest, _, marks = joint.run(point[shared], fields)
        priors = sum(marks[n].prior_as(HasDensity, "a check").log_density(fields[n]) for n in plain)
        return density - volume - rest - priors, density

    if not small:
        points = [np.where(np.isin(np.arange(own.size), shared), points[0], p) for p in points]
    gaps, densities = np.array(list(map(jit_lightly(excess), points))).T
    gap = np.abs(gaps).max() if small else np.ptp(gaps)
    if not gap <= _DENSITY_TOLERANCE * max(np.abs(densities).max(), 100):
        barrier = route.why_not_apart(joint, problem.structure)
        because = f", perhaps because {barrier}" if barrier else ""
        raise ValueError(f"its log density differs from the model's by {gap:.3g}{because}")


def _applies(problem: Problem, sampler: str) -> tuple[bool, str]:
    joint, structure = problem.joint, problem.structure
    try:
        chosen = route.choose(joint, structure, sampler, "auto")
        route.build(chosen, joint, structure, 0, None, {})
    except ValueError as refusal:
        return False, str(refusal)
    if sampler == "auto":
        return True, f"takes {chosen.sampler} ({chosen.variant}): {chosen.reason}"
    if sampler == "block":
        slow = route.why_block_is_slow(joint, structure)
        if not slow and route.scale_is_loose(structure):
            slow = "few rows may not rule out a tiny scale"
        return True, f"exact, but slow, because {slow}" if slow else "Gaussian sites suit the model"
    if sampler in route.MANIFOLD_KERNELS:
        return True, "every likelihood's Fisher information is known, and the metric is small"
    return True, "every unobserved site is continuous"
