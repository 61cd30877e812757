"""Results as text and as HTML, and progress bars."""

import html
import io
import pickle
import re
import sys

import numpy as np
import pytest

import jaxest as jx
from jaxest.solvers import progress
from jaxest.uncertainty.delta import Derived
from jaxest.uncertainty.likelihood_ratio import LikelihoodRatio

MARKUP = "<script>&\x1b"
TAGS = {"div", "strong", "table", "thead", "tbody", "tr", "th", "td"}


def results():
    fit = jx.fit_mle(model := jx.Categorical(levels=[MARKUP, "b"]), table := {MARKUP: [MARKUP, "b", "b"]})
    yield fit
    yield jx.fit_posterior(model, table)
    yield jx.Bootstrap({"probs": np.array([[0.3, 0.7], [0.4, 0.6]])}, np.array(["ok", "ok"]), fit)
    sites = {MARKUP: [MARKUP, MARKUP, "b", "b"], "year": [1, 1, 2, 2], "y": [1, 3, 10, 20]}
    yield jx.fit_many(jx.Normal(y="y"), sites, by=[MARKUP, "year"])


def test_html_escapes_users_text_and_says_what_the_text_does():
    for result in results():
        page, text = result._repr_html_(), str(result)
        assert set(re.findall(r"</?(\w+)", page)) == TAGS and "&lt;script&gt;&amp;" in page
        assert html.unescape(re.sub(r"<[^>]*>", " ", page)).split() == text.split()
        assert "\x1b" not in text


@pytest.mark.quick
def test_small_results_have_tables_and_large_ones_stay_short():
    derived = Derived.of(np.arange(5000.0).reshape(-1, 2), np.ones((2500, 2)), 0.9)
    estimate, _, interval = pickle.loads(pickle.dumps(derived))
    np.testing.assert_allclose(derived.table().loc["value[1,0]"], [2, 1, 2 - 1.644854, 2 + 1.644854], rtol=1e-5)
    assert interval.shape == (*estimate.shape, 2) and "90% low" in str(derived)
    assert len(derived._repr_html_()) < 10_000 and "4,940 more rows" in derived._repr_html_()
    test = LikelihoodRatio(6.4378, 1, 0.0112)
    assert test.table().loc[0, "pvalue"] == 0.0112 and "0.0112, from chi-square" in test._repr_html_()


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("stream", "patience", "is_shown"),
    [(Terminal, 0, True), (Notebook, 0, True), (io.StringIO, 0, False), (Terminal, 1000, False)],
)
def test_a_bar_needs_long_work_and_someone_to_watch(monkeypatch, stream, patience, is_shown):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "PATIENCE", patience)
    jx.fit_mle(jx.Categorical(), [0, 1, 1])
    assert ("/1 starts" in sys.stderr.getvalue()) if is_shown else not sys.stderr.getvalue()
