import json
import subprocess
import sys

import arviz as az
import h5py
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from helpers import POSTERIORDB_MODELS
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import latentzoo as lz
from latentzoo.inference.arviz_compat import groups_of
from latentzoo.inference.encoding import decode, encode

pytestmark = pytest.mark.arviz
QUICK = {"chains": 1, "warmup": 20, "draws": 10, "progress": False}


def through_json(value):
    return decode(json.loads(json.dumps(encode(value))))


plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(st.recursive(plain, lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(plain, x)))
def test_plain_values_survive_encoding(value):
    assert through_json(value) == value


@given(hnp.arrays(st.sampled_from(["f8", "f4", "i8", "?", "U3", "M8[s]"]), hnp.array_shapes()))
def test_arrays_survive_encoding(array):
    np.testing.assert_array_equal(through_json(array), array, strict=True)


def test_tables_survive_encoding():
    table = pd.DataFrame({"a/b": [1.5, np.nan], "n": [1, 2], "t": ["x", "y"], 3: [True, False]})
    pd.testing.assert_frame_equal(through_json(table), table)


def test_a_run_opens_whole_in_latentzoo_and_in_arviz(embedded, tmp_path):
    lz.save(embedded, tmp_path / "run.nc")
    loaded = lz.load(tmp_path / "run.nc")
    assert (loaded.model, loaded.reason) == (lz.models.gplvm, embedded.reason)
    for name, group in groups_of(embedded.idata).items():
        xr.testing.assert_equal(groups_of(loaded.idata)[name], group)
    pd.testing.assert_frame_equal(lz.diagnose(loaded).table, lz.diagnose(embedded).table)
    opened = az.from_netcdf(tmp_path / "run.nc")
    np.testing.assert_array_equal(opened.posterior["c_ima"], embedded.idata.posterior["c_ima"])


def test_a_new_process_predicts_the_same(classifier, ripley, tmp_path):
    lz.save(classifier, tmp_path / "run.nc")
    code = "import latentzoo as lz; lz.predict(lz.load('run.nc'), [[0, 0.5]]).to_netcdf('new.nc')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    here = lz.predict(classifier, [[0, 0.5]], progress=False)
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "new.nc"), here)


def test_prediction_names_the_function_or_prior_that_it_needs(tmp_path):
    model, x, y = POSTERIORDB_MODELS["gp_regr"]
    priors = {"noise": dist.HalfNormal()}
    cases = [
        (lz.sample(model, x, y, **QUICK), {"model": model}),
        (lz.sample(lz.models.gp_regression, x, y, priors=priors, **QUICK), {"priors": priors}),
    ]
    for fit, needed in cases:
        lz.save(fit, tmp_path / "run.nc")
        with pytest.raises(ValueError, match=f"{next(iter(needed))}=..."):
            lz.predict(lz.load(tmp_path / "run.nc"), x)
        restored = lz.load(tmp_path / "run.nc", **needed)
        xr.testing.assert_equal(lz.predict(restored, x[:2]), lz.predict(fit, x[:2]))
    with pytest.raises(TypeError, match="prior"):
        lz.load(tmp_path / "run.nc", prior=priors)


def test_a_failed_write_leaves_the_old_file(classifier, tmp_path, monkeypatch):
    def fill_the_disk(_, path, **__):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    (tmp_path / "run.nc").write_text("old")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        lz.save(classifier, tmp_path / "run.nc")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_newer_foreign_and_damaged_files_are_refused(embedded, tmp_path):
    path = tmp_path / "run.nc"
    lz.save(embedded, path)
    with h5py.File(path, "a") as file:
        file.attrs["latentzoo_format"] = 99
    with pytest.raises(ValueError, match="format 99"):
        lz.load(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="damaged"):
        lz.load(path)
    xr.Dataset({"a": 1}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with pytest.raises(ValueError, match="not a latentzoo run"):
        lz.load(tmp_path / "other.nc")
