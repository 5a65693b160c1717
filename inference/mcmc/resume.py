"""The sampler's state as stored with a `Fit`, and the checks that a run is continued unchanged."""

import hashlib
import inspect
import io
import json
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from latentzoo.gp.priors.defaults import defaults_of_run
from latentzoo.gp.support.data import FORMAT_1

from ..core.draws import Draws
from ..core.problem import Problem, name_of
from ..results.fit import Fit
from ..results.groups import draw_count, group, thinning_of, with_role
from ..storage.encoding import FORMAT_VERSION, as_json
from .runner import Position, Runner, RunState, Tree, join

_SETTINGS = ("sampler", "variant", "chains", "warmup", "seed", "init", "sampler_options")


def _digest(value: Any, version: int) -> str:
    return hashlib.sha256(as_json(value, version).encode()).hexdigest()[:16]


def argument_digests(problem: Problem, version: int = FORMAT_VERSION) -> dict[str, str]:
    call = inspect.signature(problem.model).bind(*problem.args, **problem.kwargs)
    call.apply_defaults()
    return {name: _digest(value, version) for name, value in call.arguments.items()}


def defaults_as_before(earlier: Fit | None) -> dict[str, Any]:
    """The constants that keep a run's model as it continues, though defaults may have changed."""
    if earlier and earlier.constants.get(FORMAT_1):  # it keeps its class order and units of time
        return dict(earlier.constants)
    return (
        defaults_of_run(with_role(earlier, "latent", "term"), earlier.constants) if earlier else {}
    )


def thinning_as_before(earlier: Fit | None, asked: int | None) -> int | None:
    if earlier is None:
        return asked
    if asked not in (None, before := thinning_of(earlier)):
        raise ValueError(f"cannot resume: thin_latents was {before}, and is now {asked!r}")
    return before


def _named(tree: Tree) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path): np.asarray(leaf) for path, leaf in leaves}


def _filled(template: Tree, stored: Mapping[str, np.ndarray]) -> Tree:
    """Adaptation may turn a leaf to None or back, so every place is looked up by its name."""
    return jax.tree.map_with_path(
        lambda path, _: stored.get(jax.tree_util.keystr(path)),
        template,
        is_leaf=lambda node: node is None,
    )


class Continuation:
    def __init__(self, problem: Problem, settings: Mapping[str, Any], earlier: Fit | None) -> None:
        """Refuses an `earlier` run of other data or settings, before anything compiles."""
        plain = {name: _plain(settings[name]) for name in _SETTINGS}
        digests = argument_digests(problem)
        self.attrs = {"settings": json.dumps(plain), "argument_digests": json.dumps(digests)}
        self.earlier = earlier
        if earlier is None:
            return
        if earlier._sampler_state is None:
            raise ValueError("cannot resume: that fit holds no sampler's state")
        attrs = earlier.idata.attrs
        before = {"model": attrs["model"], **json.loads(attrs["settings"])}
        for name, value in {"model": name_of(problem.model), **plain}.items():
            if before[name] != value:
                raise ValueError(
                    f"cannot resume: {name} was {before[name]!r}, and is now {value!r}"
                )
        released = argument_digests(problem, 1) if earlier.constants.get(FORMAT_1) else digests
        for name, digest in json.loads(attrs["argument_digests"]).items():
            if digest not in (digests.get(name), released.get(name)):
                raise ValueError(f"cannot resume: the model's data or option {name!r} has changed")

    def pack(self, runner: Runner, run: RunState) -> np.ndarray:
        state = {
            "chains": [runner.shrink(chain) for chain in run.chains],
            "iteration": run.iteration,
            "visited": join(run.visited) if run.visited else None,
            "preview": runner.preview(run),
        }
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, **_named(state))
        return np.frombuffer(archive.getbuffer(), np.uint8)

    def unpack(self, runner: Runner) -> RunState:
        earlier = self.earlier
        assert earlier is not None and earlier._sampler_state is not None
        stored = dict(np.load(io.BytesIO(earlier._sampler_state.tobytes()), allow_pickle=False))
        count = json.loads(self.attrs["settings"])["chains"]
        blank = {"chains": [runner.sampler.blank()] * count}
        restorer = runner.restorer(stored)
        position = runner.for_adapting(runner.position_shapes)
        places = {"iteration": None, "preview": None, "visited": position}
        state = _filled(places | blank, restorer.arrays(_named(blank)))
        iteration = int(state["iteration"])
        seconds = {phase: earlier.seconds[phase] for phase in ("warmup", "sampling")}
        warming = 0 < iteration < runner.warmup
        if draw_count(earlier) != max(iteration - runner.warmup, 0):
            raise ValueError("cannot resume: draws have been removed from that fit")
        changed = ValueError(
            "cannot resume: the next draw would not be that of the unbroken run, so the model's "
            "code, its priors or the sampler's version has changed"
        )
        try:
            groups = {name: group(earlier, name) for name in Draws._fields}
            groups["sample_stats"] = restorer.statistics(groups["sample_stats"])
            shapes = runner.draw_shapes._asdict().items()
            kept = Draws(*({site: groups[n][site].values for site in sites} for n, sites in shapes))
            chains = [runner.regrow(chain) for chain in state["chains"]]
            visited: tuple[Position, ...] = (state["visited"],) if warming else ()
            run = RunState(chains, kept, iteration, visited, seconds)
            same = restorer.model_is_unchanged(run, state["preview"])
        except (KeyError, TypeError, ValueError) as error:  # the sites or their shapes differ
            raise changed from error
        if not same:
            raise changed
        return run


def _plain(setting: Any) -> Any:
    """A setting as readable JSON, in which a function or other object is only its type's name."""

    def convert(value: Any) -> Any:
        return np.asarray(value).tolist() if hasattr(value, "__array__") else type(value).__name__

    return json.loads(json.dumps(setting, default=convert, skipkeys=True))
