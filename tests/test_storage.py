import array
import datetime as dt
import decimal
import fractions
import json
import subprocess
import sys

import arviz as az
import h5py
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from helpers import POSTERIORDB_MODELS, ROOT
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy import sparse
from test_data_kinds import KINDS, TABLES, ZONED

import latentzoo as lz
from latentzoo.gp.support.data import as_table
from latentzoo.inference.core.arviz_compat import groups_of
from latentzoo.inference.core.draws import Draws
from latentzoo.inference.core.problem import Problem
from latentzoo.inference.results.build import build_fit
from latentzoo.inference.storage.encoding import (
    FORMAT_VERSION,
    as_json,
    decode,
    encode,
    is_complete,
)

pytestmark = pytest.mark.arviz
QUICK = {"chains": 1, "warmup": 20, "draws": 10, "progress": False}


def through_json(value):
    return decode(json.loads(json.dumps(encode(value))))


plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(st.recursive(plain, lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(plain, x)))
def test_plain_values_survive_encoding(value):
    assert through_json(value) == value


@given(hnp.arrays(st.sampled_from(["f8", "f4", "i8", "?", "U3", "M8[s]"]), hnp.array_shapes()))
def test_arrays_survive_encoding(values):
    np.testing.assert_array_equal(through_json(values), values, strict=True)


def test_tables_survive_encoding():
    table = pd.DataFrame({"a/b": [1.5, np.nan], "n": [1, 2], "t": ["x", "y"], 3: [True, False]})
    for indexed in (table, table[::-1], table.set_index("t"), table.set_index(["t", "n"])):
        pd.testing.assert_frame_equal(through_json(indexed), indexed)
    assert through_json(table[["n"]].mean()).to_dict() == {"n": 1.5}


def test_every_container_of_data_survives_encoding():
    for data in (*(each for kind in KINDS for each in kind), *TABLES):
        back = through_json(data)
        tables = as_table("x", back), as_table("x", data)
        pd.testing.assert_frame_equal(*tables, check_freq=False, check_column_type=False)
        assert isinstance(back, type(data)) or isinstance(data, array.array)
        assert as_json(back) == as_json(data)  # so that the loaded arguments resume the run


def test_pandas_types_survive_encoding():
    columns = {
        "zoned": ZONED[:3],
        "offset": ZONED[:3].tz_convert(dt.timezone(dt.timedelta(minutes=-210))),
        "months": pd.PeriodIndex(["2024-01", None, "2024-03"], freq="M"),
        "ordered": pd.Categorical(["low", None, "high"], ["low", "mid", "high"], ordered=True),
        "bins": pd.cut([1, 5, 9], [0, 2, 10]),
        "whole": pd.array([2**60 + 1, None, 3]),
        "truth": pd.array([True, None, False]),
        "dates": [dt.date(2024, 2, 29), pd.NaT, pd.NA],
    }
    table = pd.DataFrame(columns)
    for indexed in (table, *(table.set_index(name) for name in ("zoned", "months", "ordered"))):
        pd.testing.assert_frame_equal(through_json(indexed), indexed, check_freq=False)
    assert str(through_json(ZONED.tz_convert("dateutil/Asia/Tokyo")).tz) == "Asia/Tokyo"


def test_polars_types_survive_encoding():
    columns = {
        "real": [1.5, None, np.nan],
        "small": pl.Series([1, None, 3], dtype=pl.UInt8),
        "ordered": pl.Series(["low", None, "high"], dtype=pl.Enum(["low", "high"])),
        "group": pl.Series(list("aba"), dtype=pl.Categorical),
        "zoned": pl.Series([1, None, 10**18 + 1]).cast(pl.Datetime("ns", "Asia/Tokyo")),
        "clock": [dt.time(1, 2), None, dt.time(3)],
        "lists": [[1], [], [2, 3]],
        "pairs": [{"a": 1, "b": "x"}] * 3,
    }
    table = pl.DataFrame(columns)
    assert (back := through_json(table)).equals(table) and back.schema == table.schema


def test_other_arguments_survive_encoding():
    values = [ZONED[0], ZONED[0].to_pydatetime(), pd.Timedelta(1), pd.Period("2024Q1"), b"\xff"]
    values += [np.timedelta64(3, "M"), decimal.Decimal("0.1"), fractions.Fraction(1, 3), 1 + 2j]
    values += [{1, "a"}, frozenset([2]), slice(1, None), pd.Interval(0, 1)]
    for value in values:
        assert through_json(value) == value
        assert type(through_json(value)) is type(value)
    masked = np.ma.array([[1, -999]], mask=[[False, True]])
    assert through_json(masked).tolist() == [[1, None]]
    graph = sparse.csr_array([[0, 2], [1, 0]])
    assert type(through_json(graph)) is type(graph) and not (through_json(graph) != graph).nnz
    for code in (np.array([len]), pd.Series([len]), xr.DataArray([len]), pd.Categorical([len])):
        assert not is_complete(through_json(code))


def test_format_1_gives_the_digests_that_the_release_gave():
    """These are the release's own encodings."""
    ordered = pd.Series(pd.Categorical(["b"], ["b", "a"], ordered=True))
    values = {"type": "array", "dtype": "|O", "shape": (1,), "items": ["b"]}
    assert encode(ordered, 1) == {"type": "series", "name": None, "values": values}
    assert encode(pl.Series([1]), 1) == {"type": "unsaved", "description": "Series"}
    assert encode(np.ma.array([1], mask=True), 1) == encode(np.array([1]), 1)
    assert encode(pd.Series(ZONED), 1) == encode(pd.Series(ZONED.tz_convert(None)), 1)


@pytest.mark.parametrize(
    "labels",
    [pd.cut([1, 5, 1, 5], [0, 2, 10]), [1, "a", 1, "a"], ZONED[[0, 1, 0, 1]], [b"a", b"b"] * 2],
)
def test_any_classes_are_saved_and_data_may_be_given_again(labels, tmp_path):
    x = pl.Series([0.0, 1, 2, 3])
    problem = Problem(lz.models.gp_classification, (x, labels), {}, None)
    fit = build_fit(problem, Draws({"f": np.zeros((1, 2, 4))}, {}, {}), {})
    lz.save(fit, tmp_path / "run.nc")
    assert lz.load(tmp_path / "run.nc", x=x).constants["classes"] == fit.constants["classes"]
    with pytest.raises(TypeError, match="does not need 'x'"):
        lz.load(tmp_path / "run.nc", x=x + 1)


def test_a_run_opens_whole_in_latentzoo_and_in_arviz(embedded, tmp_path):
    lz.save(embedded, tmp_path / "run.nc")
    loaded = lz.load(tmp_path / "run.nc")
    assert (loaded.model, loaded.reason) == (lz.models.gplvm, embedded.reason)
    for name, group in groups_of(embedded.idata).items():
        xr.testing.assert_equal(groups_of(loaded.idata)[name], group)
    pd.testing.assert_frame_equal(lz.diagnose(loaded).table, lz.diagnose(embedded).table)
    opened = az.from_netcdf(tmp_path / "run.nc")
    np.testing.assert_array_equal(opened.posterior["c_ima"], embedded.idata.posterior["c_ima"])


@pytest.mark.slow
def test_a_new_process_predicts_the_same(classifier, ripley, tmp_path):
    lz.save(classifier, tmp_path / "run.nc")
    code = "import latentzoo as lz; lz.predict(lz.load('run.nc'), [[0, 0.5]]).to_netcdf('new.nc')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    here = lz.predict(classifier, [[0, 0.5]], progress=False)
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "new.nc"), here)


@pytest.mark.slow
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
    with pytest.warns(lz.LatentzooWarning, match="not that of the gp_regression"):
        lz.load(tmp_path / "run.nc", model)
    with pytest.raises(TypeError, match="prior"):
        lz.load(tmp_path / "run.nc", prior=priors)


FULL_DISK = """
import resource, signal, latentzoo as lz
fit = lz.load("run.nc")
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for room in (0, 3000, 40_000, 900_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        lz.save(fit, "run.nc")
    except OSError as error:
        print(error)
"""


@pytest.mark.slow
def test_a_write_that_runs_out_of_room_leaves_the_old_file(classifier, tmp_path):
    lz.save(classifier, tmp_path / "run.nc")
    before = (tmp_path / "run.nc").read_bytes()
    done = subprocess.run([sys.executable, "-c", FULL_DISK], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout.count(b"cannot write run.nc")) == (0, 4), done.stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_run_of_each_format_version_opens_whole():
    for version in range(1, FORMAT_VERSION + 1):
        fit = lz.load(ROOT / f"tests/data/run_format_{version}.nc")
        assert (fit.model, fit.sampler) == (lz.models.gp_classification, "block")
        assert list(fit.args[0].columns) == ["xs", "ys"]
        assert fit.idata.posterior["f"].shape == fit.idata.log_likelihood["y"].shape == (2, 20, 10)
        assert list(lz.diagnose(fit).table.index) == ["amplitude", "f", "lengthscale"]
        prediction = lz.predict(fit, fit.args[0], progress=False)
        assert list(prediction["class"].values) == ["no", "yes"]
        np.testing.assert_allclose(prediction["f"], fit.idata.posterior["f"], atol=0.1)


@pytest.mark.slow
def test_a_released_run_continues_on_its_own_route():
    old = lz.load(ROOT / "tests/data/run_to_resume.nc")
    settings = {"chains": 1, "warmup": 30, "draws": 20, "progress": False}
    fit = lz.sample(old.model, *old.args, **old.kwargs, **settings, resume=old)
    assert fit.sampler == "block"
    np.testing.assert_array_equal(fit.idata.posterior["f"][:, :10], old.idata.posterior["f"])


def test_a_changed_byte_in_the_draws_is_noticed(classifier, tmp_path):
    lz.save(classifier, path := tmp_path / "run.nc")
    content = bytearray(path.read_bytes())
    content[content.index(classifier.idata.posterior["f"].values[1, 5, 0].tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        lz.load(path)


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
