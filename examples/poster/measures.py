"""What the study measures in its runs: efficiency, and the coupling of latents and θ."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from cells import Cell, logistic_regression, simulate
from numpyro.infer.util import potential_energy

import latentzoo as lz

HYPERPARAMETERS = ["lengthscale 1", "lengthscale 2", "amplitude"]
SCORED_DRAWS = 2000


def load(cell: Cell, folder: Path) -> lz.Fit:
    return lz.load(cell.path(folder, ".nc"), logistic_regression)


def factorisations(cell: Cell, stats) -> float:
    """The Cholesky factorisations, of order about n, that the kept draws need.

    A density needs that of K, and in the Riemannian variant that of I + LᵀRL too. A new point of a
    manifold sampler adds that of the metric. Differentiating a factorisation is not counted.
    """
    if cell.sampler == "block":
        return 2 * float(stats["sweeps"].sum())
    per_density = 2 if cell.variant == "riemannian" else 1
    per_point = per_density + (cell.sampler in ("smmala", "mmala", "rmhmc"))
    points = float(stats["n_steps"].sum()) if "n_steps" in stats else cell.draws
    return per_point * points + per_density * float(np.sum(stats.get("solver_iterations", 0)))


def efficiency(fits: dict[Cell, lz.Fit], folder: Path) -> pd.DataFrame:
    """`max_z` is the largest gap from the best run on the same data, in Monte Carlo errors."""
    sizes = dict.fromkeys(cell.rows for cell in fits)
    comparison = pd.concat(
        lz.compare({str(c): fit for c, fit in fits.items() if c.rows == n}) for n in sizes
    )
    rows = []
    for cell, fit in fits.items():
        compared = comparison.loc[str(cell)]
        ess, stats = lz.diagnose(fit).table["ess_bulk"], fit.idata.sample_stats
        cost = json.loads(cell.path(folder, ".json").read_text())
        count = factorisations(cell, stats)
        failures = ("diverging", "failed_solver", "failed_reversal", "failed_density")
        rows.append(
            cell._asdict()
            | {"ess_theta": ess[["lengthscale", "amplitude"]].min(), "ess_f": ess["f"]}
            | {"ess_per_second": compared["ess_bulk"] / cost["cpu_seconds"]}
            | {"ess_per_1000_factorisations": 1000 * compared["ess_bulk"] / count}
            | {name: compared[name] for name in ("r_hat", "max_z", "stuck", "converged")}
            | {"acceptance": float(stats["acceptance_rate"].mean())}
            | {"steps": float(np.mean(stats.get("n_steps", 1))), "factorisations": count}
            | {name: int(np.sum(stats.get(name, 0))) for name in failures}
            | cost
        )
    return pd.DataFrame(rows)


def coordinates(fits: dict[Cell, lz.Fit], table: pd.DataFrame) -> dict[str, dict[str, np.ndarray]]:
    """Posterior draws in each variant's unconstrained coordinates, from the run that mixed best.

    Every run keeps f, so the centered variant is not limited to its own runs.
    """
    ess = dict(zip(fits, table["ess_theta"].where(~table["stuck"], 0), strict=False))
    draws = {}
    for variant in dict.fromkeys(cell.variant for cell in fits if cell.sampler != "block"):
        usable = [cell for cell in fits if variant in (cell.variant, "centered")]
        posterior = fits[max(usable, key=ess.get)].idata.posterior
        latent = "f" if variant == "centered" else "f_white"
        draws[variant] = {
            name: np.log(np.concatenate(posterior[name].values))
            for name in ("lengthscale", "amplitude")
        }
        draws[variant][latent] = np.concatenate(posterior[latent].values)
    return draws


def split(values: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The hyperparameters' columns, and the latent's."""
    theta = np.column_stack([values["lengthscale"], values["amplitude"]])
    return theta, values["f" if "f" in values else "f_white"]


def correlations(theta: np.ndarray, latent: np.ndarray) -> np.ndarray:
    return np.corrcoef(theta.T, latent.T)[: theta.shape[1], theta.shape[1] :]


def coupling(draws: dict[str, dict[str, np.ndarray]], rows: int) -> pd.DataFrame:
    """Correlation sees only linear dependence, so `free_share` measures any kind.

    It is a hyperparameter's conditional sd, from the mean square of its score, over its marginal
    sd. It is 1 for a Gaussian that is independent of everything else, and otherwise less.
    """
    data, found = simulate(rows), []
    for variant, values in draws.items():
        model, (theta, latent) = getattr(lz, variant)(logistic_regression), split(values)
        score = jax.grad(lambda point, model=model: potential_energy(model, data, {}, point))
        thinned = {name: v[:: max(len(v) // SCORED_DRAWS, 1)] for name, v in values.items()}
        scores = split(jax.lax.map(score, thinned))[0]
        largest = np.abs(correlations(theta, latent)).max(1)
        free = 1 / np.sqrt(np.mean(scores**2, 0) * theta.var(0))
        found += zip([variant] * 3, HYPERPARAMETERS, largest, free, strict=True)
    return pd.DataFrame(
        found, columns=["variant", "parameter", "largest_correlation", "free_share"]
    )


def _markdown(table: pd.DataFrame) -> str:
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def tables(efficiency: pd.DataFrame, coupling: pd.DataFrame) -> str:
    headings = {
        "draws": "Draws",
        "ess_theta": "ESS θ",
        "ess_f": "ESS f",
        "cpu_seconds": "CPU s",
        "ess_per_second": "ESS / s",
        "ess_per_1000_factorisations": "ESS / 1,000 Cholesky",
    }
    parts = []
    for rows, runs in efficiency.groupby("rows"):
        shown = runs[["variant", "sampler"]].rename(columns=str.capitalize)
        shown[list(headings.values())] = runs[list(headings)].map(_figure).to_numpy()
        shown["R-hat"] = runs["r_hat"].map("{:.2f}".format)
        shown["Largest z"] = runs["max_z"].map("{:.1f}".format)
        shown["Converged"] = np.where(runs["converged"], "yes", "no")
        parts.append(f"n = {rows}\n\n{_markdown(shown)}")
    numbers = coupling.select_dtypes(float).map(_figure)
    return "\n".join([*parts, _markdown(coupling.assign(**numbers))])
