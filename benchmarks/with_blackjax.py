"""BlackJAX's samplers for latent Gaussian models, with a chain on each core."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import blackjax
import jax
import numpy as np
from blackjax.mcmc.laplace_marginal import laplace_marginal_factory
from blackjax.mcmc.marginal_latent_gaussian import svd_from_covariance
from jax import Array
from jax import numpy as jnp
from problems import Dense, Fixed
from with_numpyro import factor, likelihood

jax.config.update("jax_enable_x64", True)


def _timed(
    warm: Callable[[Array], Any], draw: Callable[[Array, Any], Any], seed: int, chains: int
) -> dict[str, Any]:
    """Compile both phases, and run each for all chains at once."""
    keys, clock = jax.random.split(jax.random.key(seed), (2, chains)), [time.perf_counter()]
    first = jax.jit(warm).lower(keys[0, 0]).compile()
    second = jax.jit(draw).lower(keys[1, 0], first.out_info).compile()
    clock.append(time.perf_counter())
    with ThreadPoolExecutor(chains) as pool:
        tuned = list(pool.map(lambda key: jax.block_until_ready(first(key)), keys[0]))
        clock.append(time.perf_counter())
        found = list(pool.map(lambda *both: jax.device_get(second(*both)), keys[1], tuned))
        clock.append(time.perf_counter())
    return {
        "draws": jax.tree.map(lambda *each: np.stack(each), *found),
        "seconds": dict(zip(("compile", "warmup", "sampling"), np.diff(clock), strict=True)),
    }


def _thinned(step: Callable[..., Any], key: Array, state: Any, draws: int, thin: int) -> Any:
    def one_draw(state: Any, keys: Array) -> tuple[Any, Array]:
        state = jax.lax.scan(lambda state, key: (step(key, state)[0], None), state, keys)[0]
        return state, state.position

    return jax.lax.scan(one_draw, state, jax.random.split(key, (draws, thin)))


def _log_likelihood(problem: Dense | Fixed) -> Callable[[Array], Array]:
    return lambda f: likelihood(problem, f).log_prob(problem.y).sum()


def laplace_hmc(
    problem: Dense, seed: int, chains: int, warmup: int, draws: int, steps: int = 3
) -> dict[str, Any]:
    """Approximate: HMC on Laplace's marginal, with f drawn from Laplace's Gaussian."""
    centre = np.append(problem.log_lengthscale(), 0)

    def latent(white: Array, logs: Array) -> Array:
        return jnp.exp(logs[-1]) * (factor(problem.x, jnp.exp(logs[:-1])) @ white)

    def log_joint(white: Array, logs: Array) -> Array:
        prior = -(white @ white + jnp.sum((logs - centre) ** 2)) / 2
        return prior + _log_likelihood(problem)(latent(white, logs))

    inner = {"theta_init": jnp.zeros(len(problem.x)), "maxiter": 100}
    laplace = laplace_marginal_factory(log_joint, **inner)

    def warm(key: Array) -> Any:
        adaptation = blackjax.window_adaptation(
            blackjax.laplace_hmc, laplace, initial_step_size=0.1, num_integration_steps=steps
        )
        state, tuned = adaptation.run(key, jnp.asarray(centre), warmup)[0]
        return state, {name: tuned[name] for name in ("step_size", "inverse_mass_matrix")}

    def draw(key: Array, warmed: Any) -> Any:
        sampler = blackjax.laplace_hmc(log_joint, **inner, **warmed[1], num_integration_steps=steps)

        def one_draw(state: Any, keys: Array) -> tuple[Any, dict[str, Array]]:
            state = sampler.step(keys[0], state)[0]
            white = laplace.sample_theta(keys[1], state.position, state.theta_star)
            scales = jnp.exp(state.position)
            f = latent(white, state.position)
            return state, {"lengthscale": scales[:-1], "amplitude": scales[-1], "f": f}

        return jax.lax.scan(one_draw, warmed[0], jax.random.split(key, (draws, 2)))[1]

    return _timed(warm, draw, seed, chains)


def mgrad(
    problem: Fixed, seed: int, chains: int, warmup: int, draws: int, thin: int = 10
) -> dict[str, Any]:
    """The step size is tuned to accept 55% of moves, as its authors advise."""

    def sampler(svd: Any, log_step: Array) -> Any:
        return blackjax.mgrad_gaussian(
            _log_likelihood(problem), cov_svd=svd, step_size=jnp.exp(log_step)
        )

    def warm(key: Array) -> Any:
        svd = svd_from_covariance(problem.covariance())

        def adapt(carried: Any, count: Array) -> tuple[Any, None]:
            state, log_step = carried
            state, info = sampler(svd, log_step).step(jax.random.fold_in(key, count), state)
            return (state, log_step + (info.acceptance_rate - 0.55) / jnp.sqrt(count + 1.0)), None

        start = sampler(svd, jnp.zeros(())).init(jnp.zeros(len(problem.y))), jnp.float64(-3)
        return svd, *jax.lax.scan(adapt, start, jnp.arange(warmup * thin))[0]

    def draw(key: Array, warmed: Any) -> Any:
        svd, state, log_step = warmed
        return {"f": _thinned(sampler(svd, log_step).step, key, state, draws, thin)[1]}

    return _timed(warm, draw, seed, chains)


def elliptical_slice(
    problem: Fixed, seed: int, chains: int, warmup: int, draws: int, thin: int = 100
) -> dict[str, Any]:
    zero = jnp.zeros(len(problem.y))
    sampler = blackjax.elliptical_slice(
        _log_likelihood(problem), mean=zero, cov=problem.covariance()
    )
    return _timed(
        lambda key: _thinned(sampler.step, key, sampler.init(zero), warmup, thin)[0],
        lambda key, state: {"f": _thinned(sampler.step, key, state, draws, thin)[1]},
        seed,
        chains,
    )
