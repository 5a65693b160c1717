"""Writes gpy_reference.json: GPy's objectives at fixed parameters. It needs GPy."""

import json
from pathlib import Path

import GPy
import numpy as np

rng = np.random.default_rng(0)
y = rng.normal(size=(20, 4))
y = (y - y.mean(0)) / y.std(0)
z, variance = rng.normal(size=(20, 2)), rng.uniform(0.02, 0.4, (20, 2))
locations = rng.normal(size=(6, 2))
parameters = {"lengthscale": [0.7, 1.6], "amplitude": 1.3, "noise": 0.4}


def kernel():
    return GPy.kern.RBF(2, parameters["amplitude"] ** 2, parameters["lengthscale"], ARD=True)


def measure(model):
    model.likelihood.variance = parameters["noise"] ** 2
    assert model.checkgrad()  # which also refreshes the stored gradient
    by_z = model.gradient[: z.size].reshape(z.shape)  # the latents, or their means, come first
    return {"value": float(np.sum(model.log_likelihood())), "by_z": by_z.tolist()}


sparse = GPy.models.SparseGPLVM(y, 2, X=z.copy(), kernel=kernel(), num_inducing=6)
sparse.Z[:] = locations
bayesian = GPy.models.BayesianGPLVM(y, 2, z.copy(), variance.copy(), Z=locations, kernel=kernel())
reference = {
    "gpy_version": GPy.__version__,
    "y": y.tolist(),
    "z": z.tolist(),
    "variance": variance.tolist(),
    "locations": locations.tolist(),
    **parameters,
    "exact": measure(GPy.models.GPLVM(y, 2, X=z.copy(), kernel=kernel())),
    "sparse": measure(sparse),
    "variational": measure(bayesian),
}
Path(__file__).with_suffix(".json").write_text(json.dumps(reference) + "\n")
