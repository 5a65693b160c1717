"""The benchmark problems' data. Each `with_*.py` writes their models in one library."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import shared_data
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from scipy.special import expit

import latentzoo as lz

JITTER = 1e-6  # relative to the kernel's variance, as latentzoo's default is
LOG_RATE = 2  # of the counts, where f is 0
LENGTHSCALE, AMPLITUDE = np.array([0.7, 1.2]), {"logistic": 2.0, "poisson": 1.0}
# The published figures are for the classic pound/dollar series, and not the bundled one.
NOT_BUNDLED = {"pines": "finpines", "volatility": "pound_dollar", "epil": "lgm/epil"}
NOT_BUNDLED |= {"nyc": "lgm/nyc_traffic", "germany": "lgm/germany_oral", "ohio": "lgm/ohio_lung"}
NOT_BUNDLED |= {"lgm-epil": "lgm/epil", "lgm-gambia": "lgm/gambia"}
NOT_BUNDLED["stochvol-prior"] = NOT_BUNDLED["volatility"]
SHRINKING = -np.log(0.01)  # the rate of an exponential prior with P(sd > 1) = 0.01


def squared_gaps(x: np.ndarray) -> np.ndarray:
    return np.square(x[:, None] - x[None])


def correlation(x: np.ndarray) -> np.ndarray:
    scaled = x / LENGTHSCALE
    return np.exp(-cdist(scaled, scaled, "sqeuclidean") / 2) + JITTER * np.eye(len(x))


class Dense(NamedTuple):
    """An RBF kernel whose lengthscales and amplitude have log-normal priors."""

    x: np.ndarray
    y: np.ndarray
    counts: bool
    median_lengthscale: float = 1
    sites: tuple[str, ...] = ("lengthscale", "amplitude", "f")

    def log_lengthscale(self) -> np.ndarray:
        """The prior's mean for each input. Every logarithm's prior has an sd of 1."""
        return np.full(self.x.shape[1], np.log(self.median_lengthscale))


class Fixed(NamedTuple):
    """The same with the hyperparameters known."""

    x: np.ndarray
    y: np.ndarray
    counts: bool
    amplitude: float
    sites: tuple[str, ...] = ("f",)

    def covariance(self) -> np.ndarray:
        return self.amplitude**2 * correlation(self.x)


class Returns(NamedTuple):
    y: np.ndarray
    stochvol_prior: bool = False  # that package's defaults
    sites: tuple[str, ...] = ("level", "persistence", "volatility", "f")


class Pattern(NamedTuple):
    """Points in a square window. The peers take the zoo's default priors."""

    points: np.ndarray
    window: list[tuple[int, int]]
    side: int
    sites: tuple[str, ...] = ("intercept", "lengthscale", "amplitude", "f")

    def counts(self) -> np.ndarray:
        return np.histogramdd(self.points, self.side, self.window)[0].ravel()

    def width(self) -> float:
        return np.ptp(self.window[0])

    def centres(self) -> np.ndarray:
        return np.arange(self.side)[:, None] * self.width() / self.side

    def cell_area(self) -> float:
        return (self.width() / self.side) ** 2

    def intercept_prior(self) -> tuple[float, float]:
        return np.log(len(self.points) / self.width() ** 2), 2

    def lengthscale_prior(self) -> tuple[float, float]:
        return np.log(self.width() / 8), 1


class Classes(NamedTuple):
    """For the zoo's classifier on its defaults, with no peer."""

    x: np.ndarray
    y: np.ndarray
    sites: tuple[str, ...] = ("lengthscale", "amplitude", "f")


class Map(NamedTuple):
    """Poisson counts with an intercept and BYM2. With years, a walk and an effect for each row."""

    y: np.ndarray
    offset: np.ndarray
    area: np.ndarray
    edges: np.ndarray
    year: np.ndarray | None
    area_scale: float  # the peers are given this ready made

    @property
    def sites(self) -> tuple[str, ...]:
        return "beta", "sd", "rho", *(() if self.year is None else ("year_sd", "row_sd")), "f"

    def chain(self) -> np.ndarray:
        """The edges between years."""
        assert self.year is not None
        return np.arange(self.year.max())[:, None] + [0, 1]


def intrinsic_sd(edges: np.ndarray) -> float:
    """The geometric mean of the sds of a unit ICAR on a connected graph."""
    size = edges.max() + 1
    links = np.zeros((size, size))
    links[tuple(edges.T)] = links[tuple(edges.T[::-1])] = 1
    variances = np.diag(np.linalg.inv(np.diag(links.sum(1)) - links + 1 / size)) - 1 / size
    return np.exp(np.log(variances).mean() / 2)


class Trial(NamedTuple):
    """Poisson counts with coefficients, and an effect for each patient and for each visit."""

    y: np.ndarray
    x: np.ndarray
    patient: np.ndarray
    sites: tuple[str, ...] = ("beta", "patient_precision", "visit_precision", "f")


class Multilevel(NamedTuple):
    """A formula, with centred columns. Bambi's slopes are not correlated, so neither are ours.

    Each coefficient is N(0, 10 scale), and each sd is exponential with the mean `scale`.
    """

    table: pd.DataFrame
    columns: list[str]
    groups: list[tuple[str, str]]  # "1" or a slope's column, and the column of labels
    family: str
    scale: float = 1.0
    sites: tuple[str, ...] = ("beta", "sd", "f")

    def formula(self) -> str:
        effects = (f"({'1' if by == '1' else f'0 + {by}'} | {group})" for by, group in self.groups)
        return f"y ~ {' + '.join([*self.columns, *effects])}"


Problem = Dense | Fixed | Returns | Pattern | Classes | Map | Trial | Multilevel


def multilevel(name: str) -> Multilevel:
    def centred(columns: pd.DataFrame, **others: pd.Series) -> tuple[pd.DataFrame, list[str]]:
        return (columns - columns.mean()).assign(**others), list(columns)

    if name == "lgm-sleepstudy":
        rows = lz.datasets.sleep_study()
        data = centred(rows[["days"]], y=rows["reaction"], subject=rows["subject"])
        return Multilevel(*data, [("1", "subject"), ("days", "subject")], "gaussian", 50.0)
    if name == "lgm-epil":
        trial = epilepsy()
        columns = pd.DataFrame(trial.x[:, 1:], columns=["base", "treated", "both", "age", "last"])
        data = centred(columns, y=trial.y, patient=trial.patient, visit=columns.index)
        return Multilevel(*data, [("1", "patient"), ("1", "visit")], "poisson")
    rows = shared_data.read(NOT_BUNDLED[name])
    columns = rows[["age", "netuse", "treated", "green", "phc"]] / [365, 1, 1, 10, 1]
    data = centred(columns, y=rows["pos"], village=rows.groupby(["x", "y"]).ngroup())
    return Multilevel(*data, [("1", "village")], "bernoulli")


def disease_map(name: str) -> Map:
    rows = shared_data.read(NOT_BUNDLED[name]).rename(columns={"region": "area", "Y": "y"})
    edges = shared_data.read(NOT_BUNDLED[name].removesuffix("_oral") + "_edges").to_numpy() - 1
    year = (rows["year"] - rows["year"].min()).to_numpy() if "year" in rows else None
    y, area, expected = (rows[column].to_numpy() for column in ("y", "area", "E"))
    return Map(y, np.log(expected), area - 1, edges, year, intrinsic_sd(edges))


def epilepsy() -> Trial:
    rows = shared_data.read(NOT_BUNDLED["epil"])
    base = np.log(rows["Base"] / 4)
    x = np.c_[base, rows["Trt"], rows["Trt"] * base, np.log(rows["Age"]), rows["V4"]]
    x = np.c_[np.ones(len(x)), x - x.mean(0)]
    return Trial(rows["y"].to_numpy(), x, rows["Ind"].to_numpy() - 1)


def simulate(family: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (rows, 2))
    if family == "classification":  # random waves, because the covariance is too large to build
        phases = x / LENGTHSCALE @ rng.normal(size=(2, 200)) + rng.uniform(0, 2 * np.pi, 200)
        return x, rng.binomial(1, expit(np.cos(phases).sum(1) / 5))
    f = AMPLITUDE[family] * np.linalg.cholesky(correlation(x)) @ rng.normal(size=rows)
    if family == "poisson":
        return x, rng.poisson(np.exp(f + LOG_RATE))
    return x, rng.binomial(1, expit(f))


def real_classes(name: str, rows: int) -> Classes:
    """Evenly spaced rows of 30 inputs: breast cancer, or odd digits from the most varied pixels."""
    from sklearn.datasets import load_breast_cancer, load_digits  # not in other problems' time

    x, y = (load_breast_cancer if name == "cancer" else load_digits)(return_X_y=True)
    picked = np.linspace(0, len(x) - 1, rows).astype(int)
    return Classes(x[picked][:, np.sort(np.argsort(x.std(0))[-30:])], y[picked] % 2)


def load(name: str) -> Problem:
    """`pima`, a key of `NOT_BUNDLED`, or a simulated family and its rows, such as `poisson-400`.

    `poisson-400-fixed` has known hyperparameters, and `wide-300` has 28 inputs of noise as well.
    `cancer-300` and `digits-300` have 30 real ones.
    """
    if name.startswith("lgm-"):
        return multilevel(name)
    if name in ("nyc", "germany", "ohio"):
        return disease_map(name)
    if name == "epil":
        return epilepsy()
    if name == "pines":
        points = shared_data.read(NOT_BUNDLED[name])[["x", "y"]].to_numpy()
        return Pattern(points, [(-5, 5), (-8, 2)], 64)
    if name == "pima":
        table = lz.datasets.pima()
        y, x = table.pop("diabetes").to_numpy(), table.to_numpy()
        return Dense((x - x.mean(0)) / x.std(0), y, False, np.sqrt(7))
    if name in ("volatility", "stochvol-prior"):
        returns = shared_data.read(NOT_BUNDLED[name])["log_return_pct"].to_numpy()
        return Returns(returns - returns.mean(), name == "stochvol-prior")
    family, _, size = name.removesuffix("-fixed").partition("-")
    rng, rows = np.random.default_rng(0), int(size)
    if family == "volatility":
        f = lfilter([0.16], [1, -0.975], rng.normal(size=rows)) - 0.9
        return Returns(rng.normal(0, np.exp(f / 2)))
    if family == "wide":
        x, y = simulate("logistic", rows)
        return Classes(np.hstack([x, np.random.default_rng(1).uniform(-2, 2, (rows, 28))]), y)
    if family in ("cancer", "digits"):
        return real_classes(family, rows)
    x, y = simulate(family, rows)
    if family == "classification":
        return Classes(x, y)
    if name.endswith("-fixed"):
        return Fixed(x, y, family == "poisson", AMPLITUDE[family])
    return Dense(x, y, family == "poisson")
