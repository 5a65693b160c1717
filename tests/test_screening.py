"""Screening many entries in bulk finds the worst that ArviZ would find among them all."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from latentzoo.inference.core import arviz_compat
from latentzoo.inference.results import screening
from latentzoo.inference.results.measures import worst_measures

pytestmark = pytest.mark.arviz


def assert_as_arviz(values, tied=False):
    """With ties, ArviZ's tail ESS turns on how a quantile rounds."""
    count = 2 if tied else 3
    with np.errstate(all="ignore"):
        sizes = arviz_compat.bulk_ess(values).min(), arviz_compat.tail_ess(values).min()
        expected = np.nanmax(arviz_compat.rhat(values)), *sizes
    np.testing.assert_allclose(worst_measures(values)[:count], expected[:count], rtol=2e-3)


@given(st.integers(2, 4), st.integers(100, 301), st.floats(-0.5, 0.99), st.booleans())
def test_among_entries_that_mix_alike(chains, draws, persistence, tied):
    noise = np.random.default_rng(draws).normal(size=(chains, draws, 40))
    values = lfilter([1], [1, -persistence], noise, axis=1)
    assert_as_arviz(np.round(values) if tied else values, tied)


@pytest.mark.parametrize("shortlisting", [False, True])
def test_one_bad_entry_is_found_whatever_is_wrong_with_it(shortlisting, monkeypatch):
    faults = (
        lambda entry: entry + np.c_[[0, 0, 0, 0.5]],
        lambda entry: entry * np.c_[[1, 1, 1, 3]],
        lambda entry: entry * np.c_[[1, 1, 1, 0]],
        lambda entry: np.where(np.arange(400) // 20 == 3, 3 + entry / 100, entry),
    )
    if shortlisting:
        monkeypatch.setattr(screening, "_MANY_ENTRIES", 50)
        monkeypatch.setattr(screening, "_SHORTLISTED", 3)
    for fault in faults:
        values = np.random.default_rng(0).normal(size=(4, 400, 60 + shortlisting))
        values[..., :10] = values[..., :10] > 2
        values[..., 37] = fault(values[..., 37])
        if shortlisting:
            assert 37 in screening.suspects(values, np.arange(61))
            continue
        assert_as_arviz(values)
        assert worst_measures(values) != worst_measures(np.delete(values, 37, 2))


@pytest.mark.parametrize("persistence", [0.0, 0.6, 0.95])
def test_a_shortlist_of_very_many_entries_holds_the_worst(persistence, monkeypatch):
    noise = np.random.default_rng(0).normal(size=(4, 250, 12_000))
    values, every = np.exp(lfilter([1], [1, -persistence], noise, axis=1)), np.arange(12_000)
    shortlisted = values[..., screening.suspects(values, every)]
    monkeypatch.setattr(screening, "_MANY_ENTRIES", np.inf)
    whole = values[..., screening.suspects(values, every)]
    np.testing.assert_allclose(worst_measures(shortlisted), worst_measures(whole), rtol=0.02)
