"""Exact, fast MCMC for latent Gaussian models and Bayesian GPLVMs, in NumPyro.

Names load on first use, so importing the package is quick and changes no global setting.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from latentzoo import datasets as datasets
    from latentzoo import kernels as kernels
    from latentzoo import models as models
    from latentzoo.analysis.calibration import calibrate as calibrate
    from latentzoo.analysis.checking import check_model as check_model
    from latentzoo.analysis.choosing import loo as loo
    from latentzoo.analysis.comparison import compare as compare
    from latentzoo.analysis.contrast import audit_kernel as audit_kernel
    from latentzoo.analysis.contrast import c_ima as c_ima
    from latentzoo.analysis.contrast import c_ima_bound as c_ima_bound
    from latentzoo.analysis.contrast import expected_c_ima as expected_c_ima
    from latentzoo.analysis.contrast import mean_c_ima as mean_c_ima
    from latentzoo.analysis.decoder_plots import plot_c_ima as plot_c_ima
    from latentzoo.analysis.decoder_plots import plot_decoder as plot_decoder
    from latentzoo.analysis.diagnostics import diagnose as diagnose
    from latentzoo.analysis.embedding_plots import plot_embedding as plot_embedding
    from latentzoo.analysis.embedding_plots import plot_relevance as plot_relevance
    from latentzoo.analysis.imputation import impute as impute
    from latentzoo.analysis.jacobians import posterior_jacobians as posterior_jacobians
    from latentzoo.analysis.jacobians import prior_jacobians as prior_jacobians
    from latentzoo.analysis.latents import embedding as embedding
    from latentzoo.analysis.model_plot import plot_fit as plot_fit
    from latentzoo.analysis.orientation import orient as orient
    from latentzoo.analysis.prediction import predict as predict
    from latentzoo.analysis.projection import project as project
    from latentzoo.analysis.simulation import posterior_predictive as posterior_predictive
    from latentzoo.analysis.simulation import prior_predictive as prior_predictive
    from latentzoo.analysis.sources import mcc as mcc
    from latentzoo.analysis.sources import to_unit_cube as to_unit_cube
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
    from latentzoo.inference.optimisation import optimize as optimize
    from latentzoo.inference.rmhmc import RMHMC as RMHMC
    from latentzoo.inference.sampling import sample as sample
    from latentzoo.inference.storage import save as save
    from latentzoo.recovery import recover_sources as recover_sources
    from latentzoo.zoo import load as load

_MODULES = ("datasets", "kernels", "models")
_HOMES = {
    "Fit": "inference.fit",
    "LatentzooWarning": "gp.messages",
    "MALA": "inference.mala",
    "ManifoldMALA": "inference.manifold_mala",
    "RMHMC": "inference.rmhmc",
    "audit_kernel": "analysis.contrast",
    "c_ima": "analysis.contrast",
    "c_ima_bound": "analysis.contrast",
    "calibrate": "analysis.calibration",
    "centered": "gp.variants",
    "check_model": "analysis.checking",
    "christoffel_symbols": "gp.metric",
    "compare": "analysis.comparison",
    "diagnose": "analysis.diagnostics",
    "embedding": "analysis.latents",
    "expected_c_ima": "analysis.contrast",
    "fisher_metric": "gp.fisher",
    "from_data": "gp.messages",
    "impute": "analysis.imputation",
    "latent_gp": "gp.mark",
    "load": "zoo",
    "loo": "analysis.choosing",
    "mcc": "analysis.sources",
    "mean_c_ima": "analysis.contrast",
    "noncentered": "gp.variants",
    "optimize": "inference.optimisation",
    "orient": "analysis.orientation",
    "plot_c_ima": "analysis.decoder_plots",
    "plot_decoder": "analysis.decoder_plots",
    "plot_embedding": "analysis.embedding_plots",
    "plot_fit": "analysis.model_plot",
    "plot_relevance": "analysis.embedding_plots",
    "posterior_jacobians": "analysis.jacobians",
    "posterior_predictive": "analysis.simulation",
    "predict": "analysis.prediction",
    "prior_jacobians": "analysis.jacobians",
    "prior_predictive": "analysis.simulation",
    "project": "analysis.projection",
    "record_ima": "gp.ima",
    "recover_sources": "recovery",
    "riemannian": "gp.variants",
    "sample": "inference.sampling",
    "save": "inference.storage",
    "to_unit_cube": "analysis.sources",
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
