"""A model that is not in the zoo: a linear trend plus a Gaussian process, with heavy tails.

It also runs as `latentzoo fit examples/add_a_model.py:robust_trend TABLE --target COL --out RUN`.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

import latentzoo as lz


def robust_trend(x, y=None):
    # from_data stores these with the run, so the priors stay put when x is new or y is absent.
    x_centre, x_spread = lz.from_data("x_scale", lambda: (np.mean(x), np.std(x)))
    y_centre, y_spread = lz.from_data("y_scale", lambda: (np.mean(y), np.std(y)))
    x = (np.ravel(x) - x_centre) / x_spread

    slope = numpyro.sample("slope", dist.Normal(0, y_spread))
    lengthscale = numpyro.sample("lengthscale", dist.LogNormal(-1, 0.5))
    amplitude = numpyro.sample("amplitude", dist.LogNormal(np.log(y_spread), 0.5))
    noise = numpyro.sample("noise", dist.LogNormal(np.log(y_spread / 2), 0.5))
    f = lz.latent_gp("f", lz.kernels.Matern52(lengthscale, amplitude), x, y_centre + slope * x)
    numpyro.sample("y", dist.StudentT(5, f, noise), obs=y)


if __name__ == "__main__":
    data = lz.datasets.motorcycle()[::3]
    fit = lz.sample(robust_trend, data["times"], data["accel"])
    print(fit)
    print(lz.predict(fit, np.array([10.0, 20.0, 30.0]))["mean"].mean(["chain", "draw"]).values)
