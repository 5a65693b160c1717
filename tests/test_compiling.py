"""A program is compiled once for data of one shape, and always computes with its own data."""

import subprocess
import sys
import time
from importlib.metadata import version

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import assert_same_draws
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from jax import numpy as jnp
from scipy import special, stats

import latentzoo as lz
from latentzoo.gp.support import compiling
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.replaceable import Replaceable
from latentzoo.gp.support.skeleton import split
from latentzoo.gp.support.splitmix import quick_key

pytestmark = pytest.mark.arviz  # the older ArviZ comes with an older JAX


def tangled(data, scale, index):
    """Its constants lie inside every kind of call, loop and branch."""

    @jax.custom_vjp
    def custom(x):
        return x * data

    custom.defvjp(lambda x: (x * data, None), lambda _, slope: (slope * data,))

    def function(x):
        x = jax.jit(lambda x: x * scale + jnp.tanh(data)[index])(x)
        total, x = lax.scan(lambda c, v: (c * scale + v, c + jnp.sum(data)), 0.0, x, reverse=True)
        x = lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * scale + data), (0, x))[1]
        x = lax.switch(index[0] % 3, [jnp.sin, lambda v: v - data, lambda v: v * scale], x)
        x = lax.cond(x[0] > 0, lambda: x + scale, lambda: x * data)
        weights = 1 + data**2
        x = lax.custom_linear_solve(lambda v: v * weights, x, lambda _, v: v / weights)
        rows = jax.vmap(lambda v: lax.while_loop(lambda u: u < 3, lambda u: u + weights[0], v))
        slope = jax.grad(lambda v: jax.checkpoint(custom)(v).sum())(x)
        return {"x": x.at[index].add(total), "rows": rows(jnp.tanh(x)), "slope": slope}

    return function


@given(
    st.integers(0, 999), st.sampled_from([0.0, -0.0, 1.0, -1.0, 0.3, 0.7, np.nan]), st.booleans()
)
def test_a_program_computes_what_jit_does_whatever_was_compiled_before(seed, scale, level):
    rng = np.random.default_rng(seed)
    data = np.full(12, scale if np.isfinite(scale) else 2.0) if level else rng.normal(size=12)
    function, x = tangled(data, scale, rng.integers(12, size=12)), rng.normal(size=12)
    found, expected = jit_lightly(function)(x), jax.jit(function)(x)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-10, 1e-12), found, expected)


@given(st.floats(0.1, 50), st.floats(0.1, 50))
def test_a_long_call_on_constants_is_made_ahead_with_their_own_values(a, b):
    betaln = jax.jit(jax.scipy.special.betaln)  # older releases of JAX do not make it a call

    def shifted(x):
        return x + betaln(a, b) - betaln(b, 3.0)

    expected = 1 + special.betaln(a, b) - special.betaln(b, 3)
    assert jit_lightly(shifted)(np.ones(())) == pytest.approx(expected, abs=1e-5)
    assert len(split(jax.jit(shifted).trace(np.ones(())).jaxpr)[0].steps) < 10


def test_arrays_that_were_equal_in_one_program_may_differ_in_the_next():
    first = np.arange(20.0)
    for second in (first.copy(), first[::-1]):
        found = jit_lightly(lambda x, second=second: x * first - second)(np.ones(20))
        np.testing.assert_array_equal(found, first - second)


@pytest.mark.parametrize("jit", [jit_lightly, jax.jit])
def test_replaceable_data_are_read_at_each_call(jit):
    held, own = Replaceable(np.ones(3)), jax.new_ref(jnp.ones(()))
    total = jit(lambda x: lax.fori_loop(0, 3, lambda i, s: s + held.read()[i], x * own[...]))
    before = total(1.0)
    held.replace(np.zeros(3))
    assert (before, total(1.0)) == (4, 1)


def counts(seed, **settings):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 5 + seed, 30)
    y = rng.poisson(np.exp(2 + seed + np.sin(x)))
    return lz.sample(lz.models.gp_counts, x, y, seed=seed, progress=False, **settings)


def test_other_data_of_one_shape_compile_nothing_and_get_their_own_draws():
    counts(0)
    compiled = compiling._compiled.cache_info().misses
    reusing = counts(1)
    assert compiling._compiled.cache_info().misses == compiled
    compiling._compiled.cache_clear()
    assert_same_draws(reusing, counts(1))


def test_a_change_in_what_a_model_reads_from_outside_is_seen():
    centre = {"value": 3.3}

    def model():
        numpyro.sample("level", dist.Normal(centre["value"], 0.01))

    for centre["value"] in (3.3, -7.1):
        fit = lz.sample(model, progress=False)
        assert fit.idata.posterior["level"].mean() == pytest.approx(centre["value"], abs=0.002)


def test_the_seconds_account_for_the_whole_call_and_add_up_over_a_resumed_run():
    counts(0)
    began = time.perf_counter()
    first = counts(0)
    middle = time.perf_counter()
    longer = counts(0, draws=1200, resume=first)
    for fit, wall in ((first, middle - began), (longer, time.perf_counter() - began)):
        assert list(fit.seconds) == ["compile", "warmup", "sampling", "diagnostics"]
        assert min(fit.seconds.values()) > 0
        assert 0.95 * wall < sum(fit.seconds.values()) < wall
        assert fit.idata.posterior.attrs["diagnostics_seconds"] == fit.seconds["diagnostics"]


def test_the_quick_generator_gives_the_published_stream_and_sound_draws():
    zero = quick_key(jnp.zeros(2, jnp.uint32))
    assert jax.random.bits(zero, (2,)).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    keys = jax.vmap(lambda number: jax.random.fold_in(zero, number))(jnp.arange(2000))
    draws = jax.vmap(lambda key: jax.random.gamma(jax.random.split(key)[1], 2.5))(keys)
    assert stats.kstest(draws, stats.gamma(2.5).cdf).pvalue > 1e-3


@pytest.mark.skipif(version("arviz") < "1", reason="the older ArviZ is one package")
def test_sampling_imports_no_plotting_library():
    script = (
        "import sys, latentzoo as lz, numpyro, numpyro.distributions as dist\n"
        "sample = lz.sample\n"
        "assert 'arviz_stats' not in sys.modules\n"
        "lz.diagnose(sample(lambda: numpyro.sample('x', dist.Normal()), progress=False))\n"
        "assert 'arviz_stats' in sys.modules and 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
