"""Exact, fast MCMC for latent Gaussian models and Bayesian GPLVMs, in NumPyro.

`__init__.pyi` lists the public names. They load on first use, so importing the package is quick
and changes no global setting.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
