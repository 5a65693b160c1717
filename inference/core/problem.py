"""What every kind of inference starts from: a model with its data bound and checked."""

import copy
import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import jax
from numpyro.handlers import Messenger, block
from scipy import sparse

from latentzoo.gp.conditioning.structure import analyse, prove
from latentzoo.gp.conditioning.variants import unwrap
from latentzoo.gp.priors.approximation import (
    FULL_RANK,
    automatic_constant,
    basis_constant,
    inducing_constant,
    series_constant,
    vecchia_constant,
)
from latentzoo.gp.support.data import as_array, blank_masked, note_unaligned, shape_of
from latentzoo.gp.support.declaration import Declaration, Picture, declaration_of
from latentzoo.gp.support.messages import Model, remember, statically
from latentzoo.gp.support.notes import ApproximationWarning, holding_notes
from latentzoo.gp.tracing.joint import Joint, is_response, starting_trace, supplying
from latentzoo.gp.tracing.mark import collecting_marks

from . import runtime
from .layout import Layout

P = ParamSpec("P")
R = TypeVar("R")


def name_of(model: Model) -> str:
    return getattr(model, "__name__", type(model).__name__)


class _ObservedAsArrays(Messenger):
    """NumPyro's distributions take only plain arrays and numbers."""

    def process_message(self, site: dict[str, Any]) -> None:
        if not is_response(site) or isinstance(site["value"], jax.Array):
            return
        if shape_of(site["value"]) or hasattr(site["value"], "__array__"):
            values = as_array(site["value"])
            if values.dtype.kind not in "biufc":
                raise ValueError(f"the data of site {site['name']!r} must hold numbers")
            site["value"] = values


def source_digest(model: Model) -> str:
    """Empty where the source cannot be read, as at Python's prompt."""
    try:
        return hashlib.sha256(inspect.getsource(model).encode()).hexdigest()[:16]
    except (OSError, TypeError):
        return ""


def bind(
    model: Model, args: tuple[Any, ...], kwargs: Mapping[str, Any], constants: dict[str, Any]
) -> Callable[[], Any]:
    """The model with its arguments supplied, and its `from_data` values kept in `constants`."""
    try:
        inspect.signature(model).bind(*args, **kwargs)
    except TypeError as error:
        accepted = ", ".join(inspect.signature(model).parameters)
        raise TypeError(f"{name_of(model)}: {error}. It takes {accepted}") from None

    args, kwargs = _map_data(blank_masked, (args, dict(kwargs)))

    def bound() -> Any:
        with remember(constants), _ObservedAsArrays():
            declaration_of(model).announce()
            return model(*args, **kwargs)

    return bound


def refusing_shared_keywords(runner: Callable[P, R]) -> Callable[P, R]:
    """Decorates a function of `(model, *args, ..., **model_options)`."""

    @functools.wraps(runner)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        model = args[0] if args else kwargs.get("model")
        if not callable(model):
            raise TypeError(f"the model must be a function, such as lz.models.gplvm, not {model!r}")
        own = inspect.signature(runner).parameters.keys() - {"model", "args", "model_options"}
        for name in kwargs:
            if name in own and name in inspect.signature(model).parameters:
                raise TypeError(
                    f"{name!r} is reserved for latentzoo.{runner.__name__}: to give it to the "
                    f"model, pass model_kwargs={{{name!r}: ...}}"
                )
        return runner(*args, **kwargs)

    return checked


def _map_data(change: Callable[[Any], Any], arguments: Any) -> Any:
    """Apply `change` to each array and table among the arguments."""
    if isinstance(arguments, dict):
        return {name: _map_data(change, value) for name, value in arguments.items()}
    if type(arguments) in (tuple, list):
        return type(arguments)(_map_data(change, value) for value in arguments)
    is_data = hasattr(arguments, "__array__") or sparse.issparse(arguments)
    return change(arguments) if is_data else arguments


def _check_declaration(model: Model, layout: Layout) -> None:
    Declaration(layout.declared.arguments).require_arguments_of(model)
    for site, dims in declaration_of(model).sites.items():
        if site not in layout.shapes or len(dims) != len(layout.shapes[site]):
            has = f"has shape {layout.shapes[site]}" if site in layout.shapes else "does not exist"
            raise ValueError(f"site {site!r} is declared over {list(dims)}, but {has}")
    for site, shape in layout.shapes.items():
        named = layout.dims[site] if len(layout.dims[site]) == len(shape) else []
        for dim, size in zip(named, shape, strict=False):
            if dim in layout.coords and len(layout.coords[dim]) != size:
                raise ValueError(f"site {site!r} needs {size} labels in the coords of {dim!r}")
    if layout.declared.picture == Picture.INTENSITY and not layout.declared.edges:
        raise ValueError('the picture "intensity" needs the cells\' edges: declare edges= too')


class Problem:
    """A model with its data bound, checked and analysed. This switches JAX to float64."""

    def __init__(
        self,
        model: Model,
        args: tuple[Any, ...],
        model_options: Mapping[str, Any],
        model_kwargs: Mapping[str, Any] | None,
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        """Any `constants` replace the `from_data` values that the model would compute."""
        if twice := model_options.keys() & (model_kwargs or {}).keys():
            raise TypeError(f"{twice.pop()!r} was given both as a keyword and in model_kwargs")
        runtime.enable_float64()
        self.model = unwrap(model)[0]
        options = {**model_options, **(model_kwargs or {})}
        # The caller's later edits must not reach the fit.
        self.args, self.kwargs = _map_data(copy.deepcopy, (args, options))
        self.constants: dict[str, Any] = dict(constants or {})
        self._bound = bind(self.model, self.args, self.kwargs, self.constants)
        with holding_notes() as notes:
            self.layout = Layout(self._bound)
            if FULL_RANK not in (constants or {}) and not self._affords_full_rank():
                notes[:] = [each for each in notes if each[1] is not ApproximationWarning]
                self._keep_to_low_rank()
        self.joint = Joint(self._bound)
        _check_declaration(self.model, self.layout)
        call = inspect.signature(self.model).bind(*self.args, **self.kwargs)
        note_unaligned(call.arguments, self.layout.row_counts)
        self.structure = analyse(self.joint)

    def rebuild(self) -> None:
        """After a prior's constants have changed."""
        self.layout, self.joint = Layout(self._bound), Joint(self._bound)
        self.structure = analyse(self.joint)

    def with_neighbours(self, counts: Mapping[str, int]) -> Joint | None:
        """The density, were these Vecchia priors to have other counts. None if it is too large."""
        constants = dict(self.constants)
        for name, count in counts.items():
            constants[vecchia_constant(name)] = constants[vecchia_constant(name)] | {
                "neighbours": count
            }
        try:
            return Joint(bind(self.model, self.args, self.kwargs, constants))
        except ValueError:  # nothing else has changed, so it is one of the checks on room
            return None

    def _automatic(self) -> list[str]:
        return [n for n in self.layout.smooths if automatic_constant(n) in self.constants]

    def _affords_full_rank(self) -> bool:
        """A process that chose its own prior could not see the rest of its model."""
        keys = vecchia_constant, series_constant
        names = [n for n in self._automatic() if any(self.constants.get(key(n)) for key in keys)]

        def have_room() -> bool:
            with block(), collecting_marks() as marks, supplying({}):
                starting_trace(self._bound, jax.random.PRNGKey(0))
            return all(m.has_room_for(n) for m in marks for n in names if n in m.smooths())

        return not names or (statically(have_room) and prove(Joint(self._bound)).orthogonal)

    def _keep_to_low_rank(self) -> None:
        for name in self._automatic():
            for key in (basis_constant, inducing_constant, vecchia_constant, series_constant):
                self.constants.pop(key(name), None)
        self.constants[FULL_RANK] = False
        self.layout = Layout(self._bound)
