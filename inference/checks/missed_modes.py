"""Checks, after a run, that its draws reached every known peak that matters."""

from typing import Any

import jax
import numpy as np
from jax import Array

from latentzoo.gp.support.advice import Advice
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.tracing.joint import Joint

from ..modes.landscape import Landscape
from ..modes.peaks import Peak
from ..results.fit import Fit
from ..results.groups import MISSED_MODE, record_flaws
from .coordinates import over_draws

_MOST_DRAWS = 2000
_LEAST_SHARE = 0.1  # of the mass that the run found, for a missed peak to fail it
_MOST_SHOWN = 6


def _field_gaps(peak: Peak, fields: dict[str, np.ndarray]) -> Any:
    anchor = peak.place.expansion.anchor if peak.place.expansion else {}
    return sum(np.sum((fields[name] - each) ** 2, (1, 2)) for name, each in anchor.items())


def check_modes(landscape: Landscape | None, fit: Fit, began_at_peaks: bool) -> None:
    """Chains that began at the only peak need no check."""
    peaks = landscape.peaks if landscape else []
    if landscape and len(peaks) > (1 if began_at_peaks else 0):
        rivals = [p for p in peaks if p.overlaps(peaks[0]) and p.matters_beside(peaks[0])]
        fit.idata.attrs["latent_modes"] = len(rivals)
        missed = _missed_peak(landscape, fit)
        record_flaws(fit, MISSED_MODE, [Advice(missed)] if missed else [])


def _missed_peak(landscape: Landscape, fit: Fit) -> str | None:
    """Words on the best peak that no draw reached, if it has mass enough to matter."""
    joint, peaks = landscape.joint, landscape.peaks
    thetas, fields = over_draws(joint, fit, _MOST_DRAWS, lambda *coordinates: coordinates)

    def visits(peak: Peak) -> np.ndarray:
        near = peak.reaches(thetas)
        for rival in peaks:
            if rival is not peak and rival.overlaps(peak):
                near &= _field_gaps(peak, fields) <= _field_gaps(rival, fields)
        return near

    visited = [bool(visits(peak).any()) for peak in peaks]
    if all(visited):
        return None
    missed = peaks[visited.index(False)]
    if any(visited):
        found = peaks[visited.index(True)].log_mass
    else:
        # The draws' own peak was not found, or was dropped as negligible.
        top = landscape.ascend(landscape.at(thetas[len(thetas) // 2], None), peaks)
        if missed.covers(top.theta):
            return None  # they lie on its flank, where a skewed posterior has its bulk
        found = landscape.peak(top).log_mass
    if (ratio := missed.log_mass - found) < np.log(_LEAST_SHARE):
        return None
    size = f"{np.exp(ratio):.2g} times" if ratio < 5 else f"exp({ratio:.0f}) times"
    if any(seen and peak.overlaps(missed) for peak, seen in zip(peaks, visited, strict=True)):
        return (
            f"The latent has another mode that no chain visited, with about {size} the mass of the "
            "one found. Change the model so that the data identify the latent, as by fixing a sign."
        )
    crosses = fit.variant in ("block", "marginal")
    cure = "Take more draws" if crosses else "Take the default route, which crosses between modes"
    return (
        f"No chain visited a mode with about {size} the mass of the one found, at "
        f"{_described(joint, missed.place.theta)}. {cure}, or start there with init."
    )


def _described(joint: Joint, theta: np.ndarray) -> str:
    def values(theta: Array) -> dict[str, Array]:
        trace = joint.run(theta).trace
        return {name: trace[name]["value"] for name in joint.shapes}

    style: Any = {"formatter": {"float": "{:.3g}".format}, "threshold": _MOST_SHOWN}
    sites = jax.device_get(jit_lightly(values)(theta)).items()
    return ", ".join(f"{name} {np.array2string(value, **style)}" for name, value in sites)
