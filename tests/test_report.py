"""The HTML report, and the way a fit shows itself."""

import base64
import io
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import latentzoo as lz
from latentzoo.analysis.plots.model import plot_model

pytestmark = pytest.mark.arviz
AWKWARD = "<script>alert(1)</script> $\\nosuch{$ [red]\x1b"


@pytest.fixture(scope="module")
def awkward():
    days = pd.DataFrame({AWKWARD: pd.date_range("2024-01-01", periods=12, freq="W")})
    counts = pd.Series(np.arange(12) * 10, name=f"y{AWKWARD}")
    settings = {"chains": 2, "warmup": 40, "draws": 40, "progress": False}
    return lz.sample(lz.models.gp_counts, days, counts, exposure=np.full(12, 10.0), **settings)


def tags_of(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    return tags


def test_a_report_is_self_contained_and_puts_the_verdict_first(
    command, classifier, embedded, awkward
):
    for name, fit in {"a": classifier, "b": classifier, "c": embedded, "d": awkward}.items():
        lz.save(fit, f"{name}.nc")
    command("report a.nc b.nc c.nc d.nc")
    page = Path("report.html").read_text("utf-8")
    tags = tags_of(page)
    assert len(page) < 5e6
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert "&lt;script&gt;" in page
    assert page.index("2 of 4 runs converged") < page.index("NOT CONVERGED") < page.index("<img")
    images = [attributes for tag, attributes in tags if tag == "img"]
    assert [image["alt"] for image in images].count("rank plot") == 4
    for image in images:
        data = base64.b64decode(image["src"].removeprefix("data:image/png;base64,"))
        assert np.asarray(Image.open(io.BytesIO(data))).std() > 0
    assert f"{embedded.idata.posterior['c_ima'].median().item():.3g}" in page
    assert re.search(r"<dt>seed</dt><dd>0<.*numpyro \d", page, re.DOTALL)
    assert "The runs of gp_classification compared" in page
    assert "--overwrite" in command("report a.nc", status=2)


def test_the_plot_of_counts_is_of_the_rate(awkward):
    data, curve = plot_model(awkward)[0].axes[0].lines
    np.testing.assert_allclose(data.get_ydata(), np.arange(12))
    assert curve.get_ydata()[-1] == pytest.approx(11, rel=0.2)


def test_a_fit_shows_its_estimates_and_verdict_as_plain_text(awkward, classifier):
    assert f"{classifier.idata.posterior['amplitude'].mean().item():.4g}" in repr(classifier)
    assert "NOT CONVERGED" in repr(awkward)
    assert "\x1b" not in repr(awkward)
    assert "script" not in {tag for tag, _ in tags_of(awkward._repr_html_())}
    assert "lengthscale[&lt;script" in awkward._repr_html_()
