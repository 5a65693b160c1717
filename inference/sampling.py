"""`sample`: from a model and its data to a `Fit`."""

import copy
import functools
import inspect
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any, ParamSpec

import jax
import numpy as np
import numpyro.distributions as dist
import xarray as xr
from jax import Array

from latentzoo.gp.joint import Joint, is_latent, is_response
from latentzoo.gp.marginal import draw_fields
from latentzoo.gp.messages import Model, note, remember
from latentzoo.gp.structure import analyse
from latentzoo.gp.variants import unwrap

from . import machine, route
from .arviz_compat import assemble
from .convergence import Convergence
from .fit import Fit
from .layout import Layout
from .options import check_count
from .runner import Position, Runner, RunState, join

P = ParamSpec("P")
_RESERVED = ("checkpoint", "resume", "until_ess", "time_limit")


def bind(
    model: Model, args: tuple[Any, ...], kwargs: Mapping[str, Any], constants: dict[str, Any]
) -> Callable[[], Any]:
    """The model with its arguments supplied, and its `from_data` values kept in `constants`."""
    try:
        inspect.signature(model).bind(*args, **kwargs)
    except TypeError as error:
        accepted = ", ".join(inspect.signature(model).parameters)
        raise TypeError(f"{name_of(model)}: {error}. It takes {accepted}") from None

    def bound() -> Any:
        with remember(constants):
            return model(*args, **kwargs)

    return bound


def name_of(model: Model) -> str:
    return getattr(model, "__name__", type(model).__name__)


def _refusing_shared_keywords(runner: Callable[P, Fit]) -> Callable[P, Fit]:
    @functools.wraps(runner)
    def checked(*args: P.args, **kwargs: P.kwargs) -> Fit:
        model = args[0] if args else kwargs.get("model")
        if not callable(model):
            raise TypeError(f"the model must be a function, such as lz.models.gplvm, not {model!r}")
        own = inspect.signature(runner).parameters.keys() - {"model", "args", "model_options"}
        for name in kwargs:
            if name in _RESERVED or (name in own and name in inspect.signature(model).parameters):
                raise TypeError(
                    f"{name!r} is reserved for latentzoo.{runner.__name__}: to give it to the "
                    f"model, pass model_kwargs={{{name!r}: ...}}"
                )
        return runner(*args, **kwargs)

    return checked


@_refusing_shared_keywords
def sample(
    model: Model,
    *args: Any,
    sampler: str = "auto",
    variant: str = "auto",
    chains: int = 4,
    warmup: int | None = None,
    draws: int = 1000,
    seed: int = 0,
    progress: bool = True,
    init: Mapping[str, Any] | None = None,
    sampler_options: Mapping[str, Any] | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    **model_options: Any,
) -> Fit:
    """Draw from a model's posterior, and warn if the run has not converged.

    This switches JAX to float64 for the whole process. Chains run in parallel on its cores.

    Args:
        model: a NumPyro model function, called as `model(*args, **model_options)`.
        sampler: "nuts", "hmc", "mala", "block", or a manifold sampler: "smmala" (simplified
            manifold MALA), "mmala" or "rmhmc". "auto" takes the fastest exact route that
            provably applies, and records its choice in `fit.sampler` and `fit.reason`.
        variant: "centered", "noncentered", "riemannian", or "marginal" to integrate out a latent
            with a Gaussian likelihood. "auto" respects a wrapper such as `centered(model)`.
        chains: how many chains to run.
        warmup: iterations of tuning in each chain. The default depends on the sampler.
        draws: iterations kept from each chain.
        seed: one seed gives one result.
        progress: whether to show a progress bar.
        init: starting values for any sampled sites, in the model's units.
        sampler_options: keywords of the sampler's kernel, such as `target_accept_prob`.
        model_kwargs: model options whose names are also keywords of this function.
    """
    began = time.perf_counter()
    model, wrapper = unwrap(model)
    variant = wrapper if wrapper and variant == "auto" else variant
    route.check_names(sampler, variant)
    for name, value, least in (("chains", chains, 1), ("draws", draws, 1), ("seed", seed, 0)):
        check_count(name, value, least)
    check_count("warmup", 0 if warmup is None else warmup, 0)
    if twice := model_options.keys() & (model_kwargs or {}).keys():
        raise TypeError(f"{twice.pop()!r} was given both as a keyword and in model_kwargs")
    machine.enable_float64()

    args, kwargs = _snapshot(args), _snapshot({**model_options, **(model_kwargs or {})})
    constants: dict[str, Any] = {}
    bound = bind(model, args, kwargs, constants)
    layout, joint = Layout(bound), Joint(bound)
    structure = analyse(joint)
    chosen = route.choose(joint, structure, sampler, variant)
    warmup = chosen.default_warmup(joint.size) if warmup is None else warmup

    with machine.workers() as pool, machine.progress_bar(progress) as bar:
        task = bar.add_task(f"{chosen.sampler}: preparing", total=warmup + draws)
        options = sampler_options or {}
        transition, density = route.build(chosen, joint, structure, warmup, init, options)
        runner = Runner(transition, functools.partial(_record, density), seed, pool)
        run = runner.start(chains)
        for _ in runner.run(run, warmup, warmup + draws):
            phase = "warming up" if run.iteration < warmup else "sampling"
            bar.update(task, completed=run.iteration, description=f"{chosen.sampler}: {phase}")

    run.seconds["compile"] = time.perf_counter() - began - sum(run.seconds.values())
    attrs = {
        "model": name_of(model),
        **chosen._asdict(),
        "seed": seed,
        "warmup": warmup,
        **{f"{phase}_seconds": seconds for phase, seconds in run.seconds.items()},
        **{f"{package}_version": version(package) for package in ("latentzoo", "numpyro", "jax")},
    }
    roles = dict.fromkeys(density.shapes, "auxiliary") | dict.fromkeys(joint.shapes, "parameter")
    roles |= dict.fromkeys(layout.latents, "latent") | {structure.latent_inputs or "": "embedding"}
    fit = Fit(model, args, kwargs, _idata(layout, run, roles, attrs), constants)
    if faults := Convergence.of(fit).faults:
        note(f"this run has not converged ({'; '.join(faults)}): see latentzoo.diagnose(fit)")
    return fit


def _snapshot(arguments: Any) -> Any:
    """Copy the arrays and tables, so that the caller's later edits do not reach the fit."""
    if isinstance(arguments, dict):
        return {name: _snapshot(value) for name, value in arguments.items()}
    if type(arguments) in (tuple, list):
        return type(arguments)(map(_snapshot, arguments))
    return copy.copy(arguments) if hasattr(arguments, "__array__") else arguments


def _record(joint: Joint, key: Array, position: Position) -> tuple[dict[str, Array], ...]:
    """One draw of every site, and the pointwise log likelihood."""
    fields = position.fields
    if joint.field_shapes and not fields:
        fields = draw_fields(joint, position.theta, key)
    sites, log_likelihood = {}, {}
    for name, site in joint.run(position.theta, fields).trace.items():
        if is_latent(site) or site["type"] == "deterministic":
            sites[name] = jax.numpy.asarray(site["value"])
        elif is_response(site):
            law = site["fn"]
            while isinstance(law, dist.Independent):
                law = law.base_dist
            log_likelihood[name] = law.log_prob(site["value"])
    return sites, log_likelihood


def _idata(layout: Layout, run: RunState, roles: dict[str, str], attrs: dict[str, Any]) -> Any:
    (sites, log_likelihood), stats = join(run.kept)
    posterior = layout.dataset(sites).assign_attrs(attrs)
    for name, site in posterior.items():
        site.attrs["role"] = roles.get(str(name), "derived")
    groups: dict[str, xr.Dataset] = {
        "posterior": posterior,
        "sample_stats": layout.dataset({name: np.asarray(stat) for name, stat in stats.items()}),
        "log_likelihood": layout.dataset(log_likelihood),
        "observed_data": layout.observed_data(),
    }
    return assemble({name: data for name, data in groups.items() if data}, attrs)
