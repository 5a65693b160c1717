"""The table and the plot of speed.py's results."""

import pandas as pd
import records
from matplotlib.figure import Figure

NAMES = {
    "latentzoo": "latentzoo",
    "nuts": "NumPyro NUTS",
    "nutpie": "PyMC with nutpie",
    "bambi": "Bambi with nutpie",
    "walnuts": "walnutpie",
    "stochvol": "R's stochvol",
    "laplace_hmc": "BlackJAX Laplace HMC (approximate)",
    "mgrad": "BlackJAX mGrad",
    "elliptical_slice": "BlackJAX elliptical slice",
}
APPROXIMATE = "laplace_hmc"
LARGEST_Z = 4.5


def _line(*cells: object) -> str:
    return f"| {' | '.join(map(str, [*cells, *[''] * 8][:8]))} |"


def _spread(seconds: pd.Series) -> str:
    extent = f"{seconds.min():,.1f} to {seconds.max():,.1f}" if len(seconds) > 1 else "one seed"
    return f"{seconds.median():,.1f} ({extent})"


def table(results: pd.DataFrame) -> str:
    leads = ["Over ours", "Without compiling", "In sampling alone"]
    lines = [_line("Problem", "Sampler", "Seconds", *leads, "MB", "Largest z")]
    lines.append("| --- " * 8 + "|")
    results = results.assign(cost=results["sampling"] / results["smallest_ess"])
    results["warm"] = results["seconds_to_1000"] - results["compile"]
    for problem, runs in results.groupby("problem", sort=False):
        medians = runs.groupby("sampler")[["seconds_to_1000", "warm", "cost"]].median()
        for sampler in filter(medians.index.__contains__, NAMES):
            own, ours = runs[runs["sampler"] == sampler], sampler == "latentzoo"
            seconds, z = own["seconds_to_1000"], own["largest_z"].max()
            ratios = [f"{ratio:.2f}" for ratio in medians.loc[sampler] / medians.loc["latentzoo"]]
            if own["stuck"].any() or (z >= LARGEST_Z and sampler != APPROXIMATE):
                ratios = ["void: stuck, or the means differ", "", ""]
            elif ours:
                ratios = ["", "", ""]
            cells = [f"**{problem}**" * ours, NAMES[sampler], _spread(seconds)]
            cells += [*ratios, f"{own['peak_megabytes'].max():,.0f}", f"{z:.1f}"]
            lines.append(_line(*cells))
    return "\n".join(lines)


def whole_process(results: pd.DataFrame) -> str:
    """Where our own time goes in a default run, as medians."""
    phases = ["imports", "compile", "warmup", "sampling", "diagnostics", "saving", "whole"]
    medians = (
        results.query("sampler == 'latentzoo'").groupby("problem", sort=False)[phases].median()
    )
    return "\n".join(_line(name, *row.map("{:.1f}".format)) for name, row in medians.iterrows())


def oil_flow_rows() -> list[str]:
    """More rows for the table, from variational.py."""
    fits = records.read("variational").query("data == 'oil flow'").groupby("library")
    seconds, megabytes = fits["cpu_seconds"], fits["peak_megabytes"].max().round().astype(int)
    ours, theirs = (_spread(seconds.get_group(name)) for name in ("latentzoo", "GPy"))
    lead, kind = seconds.median()["GPy"] / seconds.median()["latentzoo"], "variational, approximate"
    return [
        _line("**oil-1000**", f"latentzoo ({kind})", ours, "", "", "", megabytes["latentzoo"]),
        _line("", f"GPy ({kind})", theirs, f"{lead:.2f}", "", "", megabytes["GPy"]),
    ]


def plot(results: pd.DataFrame) -> Figure:
    problems = list(results["problem"].unique())
    figure = Figure((8, 1.6 + 0.35 * len(problems)), layout="constrained")
    axes = figure.subplots()
    for (sampler, name), marker in zip(NAMES.items(), "osDP*hx^v", strict=True):
        runs = results[results["sampler"] == sampler].groupby("problem")["seconds_to_1000"]
        medians = runs.median()
        axes.plot(medians, medians.index.map(problems.index), marker, label=name)
    axes.set(xscale="log", xlabel="Seconds to 1,000 effective draws, from a cold start")
    axes.set_yticks(range(len(problems)), problems)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure
