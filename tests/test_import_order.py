"""ArviZ 1.x loads NumPyro lazily, and no order of imports may split NumPyro's handler stack."""

import subprocess
import sys

import pytest

CHECK = """
import latentzoo as lz
lz.sample  # loads first, as in the README
x, y = [0.0, 1.0, 2.0], [0.5, -1.0, 2.0]
drawn = lz.prior_predictive(lz.models.gp_regression, x, y, priors={"noise": 7.0}, draws=200)
assert 5 < float((drawn.prior_predictive["y"] - drawn.prior["f"]).std()) < 9
"""


@pytest.mark.arviz
@pytest.mark.parametrize(
    "first",
    [
        "import arviz",
        pytest.param("import arviz; from numpyro.primitives import sample", marks=pytest.mark.slow),
        pytest.param("import latentzoo, arviz", marks=pytest.mark.slow),
    ],
)
def test_handlers_take_effect_in_a_fresh_process(first):
    done = subprocess.run([sys.executable, "-c", first + CHECK], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
