"""The time of a second fit in one process, to other data of the same shape.

Usage: python benchmarks/second_fit.py PROBLEM ...    (poisson-100, pima or volatility-1000)
"""

import numpy as np
import problems
import records
import with_latentzoo

import latentzoo as lz


def measure(name: str) -> dict[str, float | str]:
    """Each later fit has the rows in another order: reversed, and then turned by a few."""
    problem, times = problems.load(name), []
    for turn in range(4):
        fit = lz.sample(with_latentzoo.model(problem), seed=turn, progress=False)
        times.append(fit.seconds)
        by_row = {field: getattr(problem, field) for field in ("x", "y") if hasattr(problem, field)}
        problem = problem._replace(**{n: np.roll(v[::-1], turn, 0) for n, v in by_row.items()})
    later = {phase: np.median([each[phase] for each in times[1:]]) for phase in times[0]}
    return {"problem": name, "first_compile": times[0]["compile"], **later}


if __name__ == "__main__":
    records.measure_each("second_fit", ["poisson-100", "pima", "volatility-1000"], measure, __doc__)
