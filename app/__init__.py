"""Exact, fast MCMC for latent Gaussian models and Bayesian GPLVMs, in NumPyro.

Names load on first use, so importing the package is quick and changes no global setting.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from latentzoo import datasets as datasets
    from latentzoo import kernels as kernels
    from latentzoo import models as models
    from latentzoo.analysis.comparison import compare as compare
    from latentzoo.analysis.diagnostics import diagnose as diagnose
    from latentzoo.analysis.prediction import predict as predict
    from latentzoo.gp.fisher import fisher_metric as fisher_metric
    from latentzoo.gp.ima import record_ima as record_ima
    from latentzoo.gp.mark import latent_gp as latent_gp
    from latentzoo.gp.messages import LatentzooWarning as LatentzooWarning
    from latentzoo.gp.messages import from_data as from_data
    from latentzoo.gp.metric import christoffel_symbols as christoffel_symbols
    from latentzoo.gp.variants import centered as centered
    from latentzoo.gp.variants import noncentered as noncentered
    from latentzoo.gp.variants import riemannian as riemannian
    from latentzoo.inference.fit import Fit as Fit
    from latentzoo.inference.mala import MALA as MALA
    from latentzoo.inference.manifold_mala import ManifoldMALA as ManifoldMALA
    from latentzoo.inference.rmhmc import RMHMC as RMHMC
    from latentzoo.inference.sampling import sample as sample
    from latentzoo.inference.storage import save as save
    from latentzoo.zoo import load as load

_MODULES = ("datasets", "kernels", "models")
_HOMES = {
    "Fit": "inference.fit",
    "LatentzooWarning": "gp.messages",
    "MALA": "inference.mala",
    "ManifoldMALA": "inference.manifold_mala",
    "RMHMC": "inference.rmhmc",
    "centered": "gp.variants",
    "christoffel_symbols": "gp.metric",
    "compare": "analysis.comparison",
    "diagnose": "analysis.diagnostics",
    "fisher_metric": "gp.fisher",
    "from_data": "gp.messages",
    "latent_gp": "gp.mark",
    "load": "zoo",
    "noncentered": "gp.variants",
    "predict": "analysis.prediction",
    "record_ima": "gp.ima",
    "riemannian": "gp.variants",
    "sample": "inference.sampling",
    "save": "inference.storage",
}
__all__ = [*_MODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
