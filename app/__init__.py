"""Exact, fast MCMC for latent Gaussian models and Bayesian GPLVMs, in NumPyro.

Names load on first use, so importing the package is quick and changes no global setting.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from latentzoo import datasets as datasets
    from latentzoo import kernels as kernels
    from latentzoo import models as models
    from latentzoo.analysis.checks.calibrate import calibrate as calibrate
    from latentzoo.analysis.checks.check_model import check_model as check_model
    from latentzoo.analysis.checks.compare import compare as compare
    from latentzoo.analysis.checks.diagnose import diagnose as diagnose
    from latentzoo.analysis.checks.loo import loo as loo
    from latentzoo.analysis.gplvm.embedding import embedding as embedding
    from latentzoo.analysis.gplvm.orient import orient as orient
    from latentzoo.analysis.gplvm.project import project as project
    from latentzoo.analysis.ima.contrast import audit_kernel as audit_kernel
    from latentzoo.analysis.ima.contrast import c_ima as c_ima
    from latentzoo.analysis.ima.contrast import c_ima_bound as c_ima_bound
    from latentzoo.analysis.ima.contrast import expected_c_ima as expected_c_ima
    from latentzoo.analysis.ima.contrast import mean_c_ima as mean_c_ima
    from latentzoo.analysis.ima.jacobians import posterior_jacobians as posterior_jacobians
    from latentzoo.analysis.ima.jacobians import prior_jacobians as prior_jacobians
    from latentzoo.analysis.ima.sources import mcc as mcc
    from latentzoo.analysis.ima.sources import to_unit_cube as to_unit_cube
    from latentzoo.analysis.plots.decoder import plot_c_ima as plot_c_ima
    from latentzoo.analysis.plots.decoder import plot_decoder as plot_decoder
    from latentzoo.analysis.plots.embedding import plot_embedding as plot_embedding
    from latentzoo.analysis.plots.embedding import plot_relevance as plot_relevance
    from latentzoo.analysis.plots.model import plot_fit as plot_fit
    from latentzoo.analysis.predictive.impute import impute as impute
    from latentzoo.analysis.predictive.predict import predict as predict
    from latentzoo.analysis.predictive.simulate import posterior_predictive as posterior_predictive
    from latentzoo.analysis.predictive.simulate import prior_predictive as prior_predictive
    from latentzoo.gp.conditioning.variants import centered as centered
    from latentzoo.gp.conditioning.variants import noncentered as noncentered
    from latentzoo.gp.conditioning.variants import riemannian as riemannian
    from latentzoo.gp.geometry.fisher import fisher_metric as fisher_metric
    from latentzoo.gp.geometry.metric import christoffel_symbols as christoffel_symbols
    from latentzoo.gp.support.messages import LatentzooWarning as LatentzooWarning
    from latentzoo.gp.support.messages import from_data as from_data
    from latentzoo.gp.tracing.ima import record_ima as record_ima
    from latentzoo.gp.tracing.latent_gp import latent_gp as latent_gp
    from latentzoo.inference.mcmc.kernels.mala import MALA as MALA
    from latentzoo.inference.mcmc.kernels.manifold_mala import ManifoldMALA as ManifoldMALA
    from latentzoo.inference.mcmc.kernels.rmhmc import RMHMC as RMHMC
    from latentzoo.inference.mcmc.sample import sample as sample
    from latentzoo.inference.optimise.optimize import optimize as optimize
    from latentzoo.inference.results.fit import Fit as Fit
    from latentzoo.inference.storage.run_file import save as save
    from latentzoo.recovery import recover_sources as recover_sources
    from latentzoo.zoo import load as load

_MODULES = ("datasets", "kernels", "models")
_HOMES = {
    "Fit": "inference.results.fit",
    "LatentzooWarning": "gp.support.messages",
    "MALA": "inference.mcmc.kernels.mala",
    "ManifoldMALA": "inference.mcmc.kernels.manifold_mala",
    "RMHMC": "inference.mcmc.kernels.rmhmc",
    "audit_kernel": "analysis.ima.contrast",
    "c_ima": "analysis.ima.contrast",
    "c_ima_bound": "analysis.ima.contrast",
    "calibrate": "analysis.checks.calibrate",
    "centered": "gp.conditioning.variants",
    "check_model": "analysis.checks.check_model",
    "christoffel_symbols": "gp.geometry.metric",
    "compare": "analysis.checks.compare",
    "diagnose": "analysis.checks.diagnose",
    "embedding": "analysis.gplvm.embedding",
    "expected_c_ima": "analysis.ima.contrast",
    "fisher_metric": "gp.geometry.fisher",
    "from_data": "gp.support.messages",
    "impute": "analysis.predictive.impute",
    "latent_gp": "gp.tracing.latent_gp",
    "load": "zoo",
    "loo": "analysis.checks.loo",
    "mcc": "analysis.ima.sources",
    "mean_c_ima": "analysis.ima.contrast",
    "noncentered": "gp.conditioning.variants",
    "optimize": "inference.optimise.optimize",
    "orient": "analysis.gplvm.orient",
    "plot_c_ima": "analysis.plots.decoder",
    "plot_decoder": "analysis.plots.decoder",
    "plot_embedding": "analysis.plots.embedding",
    "plot_fit": "analysis.plots.model",
    "plot_relevance": "analysis.plots.embedding",
    "posterior_jacobians": "analysis.ima.jacobians",
    "posterior_predictive": "analysis.predictive.simulate",
    "predict": "analysis.predictive.predict",
    "prior_jacobians": "analysis.ima.jacobians",
    "prior_predictive": "analysis.predictive.simulate",
    "project": "analysis.gplvm.project",
    "record_ima": "gp.tracing.ima",
    "recover_sources": "recovery",
    "riemannian": "gp.conditioning.variants",
    "sample": "inference.mcmc.sample",
    "save": "inference.storage.run_file",
    "to_unit_cube": "analysis.ima.sources",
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
