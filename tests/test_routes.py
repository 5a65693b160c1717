"""The default route takes a shortcut only where it is proved, and agrees with plain NUTS."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import assert_same_posterior
from jax import numpy as jnp

import latentzoo as lz
from latentzoo.gp.conditioning.structure import analyse
from latentzoo.gp.tracing.joint import Joint
from latentzoo.inference.mcmc import route

X, INDEX = np.linspace(0, 3, 6), np.array([0, 0, 2, 3, 5, 5])
Y = np.array([0.9, 1.6, 2.1, 0.4, 0.7, 1.2])


def gp(name="f", x=X):
    lengthscale = numpyro.sample(f"{name}_lengthscale", dist.LogNormal(0, 0.4))
    return lz.latent_gp(name, lz.kernels.Matern52(lengthscale, 0.7), x)


def effects(sd):
    return numpyro.sample("u", dist.Normal(0, sd).expand([30]))[INDEX]


def observing(likelihood):
    def model():
        f = gp()
        numpyro.sample("y", likelihood(f, numpyro.sample("s", dist.LogNormal(-0.3, 0.3))), obs=Y)

    return model


def penalised():
    f = gp()
    numpyro.sample("y", dist.Normal(f, 1), obs=Y)
    numpyro.factor("penalty", -jnp.sum(jnp.abs(f)))


def tempered_prior():
    with numpyro.handlers.scale(scale=0.5):
        f = gp()
    numpyro.sample("y", dist.Normal(f, 1), obs=Y)


INTEGRATED, BLOCK, NUTS = ("block", True), ("block", False), ("nuts", False)
MEAN_INTEGRATED = "nuts", True
MODELS = {
    "affine": (observing(lambda f, s: dist.Normal(s * f / 3 - X, s).to_event(1)), INTEGRATED),
    "indexed": (observing(lambda f, s: dist.Normal(f[INDEX], s)), INTEGRATED),
    "exp mean": (observing(lambda f, s: dist.Normal(jnp.exp(f), s)), BLOCK),
    "exp scale": (observing(lambda f, s: dist.Normal(0, jnp.exp(f))), BLOCK),
    "added intercept": (observing(lambda f, s: dist.Gamma(5, 5 / jnp.exp(f + s))), BLOCK),
    "square": (observing(lambda f, s: dist.Normal(f * f, s)), BLOCK),
    "affine until far out": (observing(lambda f, s: dist.Normal(jnp.clip(f, -50, 50), s)), BLOCK),
    "relu": (observing(lambda f, s: dist.Normal(jax.nn.relu(f), s)), BLOCK),
    "rounded": (observing(lambda f, s: dist.Normal(f.astype(int), s)), BLOCK),
    "masked by f": (observing(lambda f, s: dist.Normal(f, s).mask(f > 0)), BLOCK),
    "truncated": (observing(lambda f, s: dist.TruncatedNormal(f, s, low=0.0)), BLOCK),
    "factor": (penalised, BLOCK),
    "cumulative": (observing(lambda f, s: dist.Normal(jnp.cumsum(f), s)), NUTS),
    "differences": (observing(lambda f, s: dist.Normal(f[INDEX] - f[::-1], s)), NUTS),
    "demeaned": (observing(lambda f, s: dist.Normal(f - f.mean(), s)), NUTS),
    "sorted": (observing(lambda f, s: dist.Normal(jnp.sort(f), s)), NUTS),
    "two latents": (observing(lambda f, s: dist.Normal(f, jnp.exp(gp("g") / 2))), MEAN_INTEGRATED),
    "two, heavy-tailed": (observing(lambda f, s: dist.StudentT(4, f, jnp.exp(gp("g")))), BLOCK),
    "two, curved": (observing(lambda f, s: dist.Normal(jnp.exp(f), jnp.exp(gp("g")))), BLOCK),
    "two, scale first": (observing(lambda f, s: dist.Normal(gp("g"), jnp.exp(f))), MEAN_INTEGRATED),
    "a sum of latents": (observing(lambda f, s: dist.Laplace(f + gp("g"))), BLOCK),
    "two added": (observing(lambda f, s: dist.Normal(f + gp("g"), s)), BLOCK),
    "two rows": (observing(lambda f, s: dist.Normal(f + gp("g")[::-1], s)), NUTS),
    "many effects": (observing(lambda f, s: dist.Laplace(f + effects(s))), NUTS),
    "nested": (observing(lambda f, s: dist.Normal(gp("g", f), s)), NUTS),
    "tempered prior": (tempered_prior, NUTS),
    "no mark": (lambda: numpyro.sample("a", dist.Normal()), NUTS),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_route_follows_the_structure(name):
    model, expected = MODELS[name]
    joint = Joint(model)
    structure = analyse(joint)
    chosen = route.choose(joint, structure, "auto", "auto")
    integrated = chosen.variant != "noncentered" and (structure.gaussian or bool(structure.scales))
    assert (chosen.sampler, integrated) == expected
    assert integrated or chosen.sampler == "block" or "because" in chosen.reason


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["exp mean", "indexed", "exp scale", "affine", "added intercept", "factor"]
)
def test_the_default_route_agrees_with_plain_nuts(name):
    model = MODELS[name][0]
    careful = {"target_accept_prob": 0.95}
    plain = lz.sample(model, sampler="nuts", sampler_options=careful, progress=False)
    default = lz.sample(model, draws=2000, progress=False)
    assert_same_posterior(default, plain, list(default.idata.posterior.data_vars))


@pytest.mark.slow
def test_two_latents_agree_between_plain_nuts_and_both_shortcuts():
    model = MODELS["two latents"][0]
    plain = lz.sample(model, sampler="nuts", progress=False)
    for settings in ({"sampler": "block", "draws": 3000}, {}):
        fast = lz.sample(model, **settings, progress=False)
        assert_same_posterior(plain, fast, ["f", "g", "f_lengthscale", "g_lengthscale"])
    assert fast.variant == "marginal" and "g_white" in fast.idata.posterior


@pytest.mark.parametrize(
    ("repeats", "settings", "expected"),
    [(1, [], "nuts"), (30, [], "block"), (1, ["sweeps"], "block")],
)
def test_only_a_scale_of_few_values_leaves_the_block_sampler(repeats, settings, expected):
    x, y = np.tile(X, repeats), np.tile(Y, repeats)
    joint = Joint(lambda: lz.models.gp_regression(x, y, likelihood="heteroscedastic"))
    assert route.choose(joint, analyse(joint), "auto", "auto", settings).sampler == expected


def test_impossible_requests_say_why():
    with pytest.raises(ValueError, match="has no latent_gp"):
        lz.sample(MODELS["no mark"][0], sampler="block")
    with pytest.raises(ValueError, match="cannot be integrated out"):
        lz.sample(MODELS["exp mean"][0], variant="marginal")
    with pytest.raises(ValueError, match="its own coordinates"):
        lz.sample(lz.centered(MODELS["affine"][0]), sampler="block")


@pytest.mark.parametrize(
    ("name", "rewrite"),
    [("two added", 'terms.gp("g", kernel, x)'), ("many effects", 'terms.iid("u", labels, sd)')],
)
def test_the_reason_shows_added_parts_as_a_sum(name, rewrite):
    joint = Joint(MODELS[name][0])
    reason = route.choose(joint, analyse(joint), "auto", "auto").reason
    assert f'latent_sum("eta", terms.gp("f", kernel, x), {rewrite})' in reason


def test_a_setting_of_nuts_keeps_nuts_where_sites_could_be_blocks():
    joint = Joint(MODELS["two added"][0])
    assert route.choose(joint, analyse(joint), "auto", "auto", ["max_tree_depth"]).sampler == "nuts"
