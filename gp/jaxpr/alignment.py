"""Which input entry each entry of an array reads, followed through JAX's changes of shape."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

MOVES = {
    "broadcast_in_dim", "dynamic_slice", "gather", "reshape", "rev", "slice", "split", "squeeze",
    "tile", "transpose", "unstack",
}  # fmt: skip


class Alignment(NamedTuple):
    """Each entry reads at most one input entry. Under equal alignments, it is the same one."""

    source: int  # the number of the input array
    moves: Hashable  # the rearrangements of that array which `axes` cannot express
    axes: tuple[int | None, ...]  # each axis's place in the result, or None if the entry is one

    @classmethod
    def of(cls, source: int, shape: Sequence[int], moves: Hashable = ()) -> "Alignment":
        return cls(source, moves, tuple(None if size == 1 else i for i, size in enumerate(shape)))

    def along(self, axes: Iterable[int | None]) -> "Alignment":
        """With these of its axes, where None is a new axis of copies."""
        return self._replace(axes=tuple(None if i is None else self.axes[i] for i in axes))

    def without(self, axes: Sequence[int]) -> "Alignment | None":
        """After a reduction, which mixes entries unless it runs along copies."""
        if any(self.axes[axis] is not None for axis in axes):
            return None
        return self.along(axis for axis in range(len(self.axes)) if axis not in axes)


def common(alignments: Iterable[Alignment | None], rank: int) -> Alignment | None:
    """The alignment that all operands share, if any. A scalar is broadcast to the `rank`."""
    found = {a if a is None or a.axes else a.along([None] * rank) for a in alignments}
    return found.pop() if len(found) == 1 else None


def joined(alignment: Alignment, equation: Any) -> Alignment | None:
    """After arrays of this alignment are stacked or concatenated."""
    axes: list[int | None] = list(range(len(alignment.axes)))
    if equation.primitive.name == "stack":
        axes.insert(equation.params["axis"], None)
        return alignment.along(axes)
    return alignment if alignment.axes[equation.params["dimension"]] is None else None


def moved(alignment: Alignment, equation: Any, output: int) -> Alignment:
    """After one of the `MOVES`."""
    name, params = equation.primitive.name, equation.params
    before, after = equation.invars[0].aval.shape, equation.outvars[output].aval.shape
    if name == "broadcast_in_dim":
        places = {new: old for old, new in enumerate(params["broadcast_dimensions"])}
        return alignment.along(places.get(axis) for axis in range(len(after)))
    if name == "transpose":
        return alignment.along(params["permutation"])
    if name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
        long = [axis for axis, size in enumerate(before) if size != 1]
        if [before[axis] for axis in long] == [size for size in after if size != 1]:
            return alignment.along([None if size == 1 else long.pop(0) for size in after])
    if name in ("slice", "split"):
        cut = [axis for axis, size in enumerate(before) if size != after[axis]]
        if alignment.without(cut) is not None:
            return alignment
    # Indices are not compared, so two gathers never count as the same move.
    how = object() if len(equation.invars) > 1 else repr(params)
    return Alignment.of(alignment.source, after, (alignment, name, how, output, before))
