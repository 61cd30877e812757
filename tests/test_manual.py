"""The manual is complete, and its tables of equivalents are true. `test_programs.py` runs its examples."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import jaxest as jx

ROOT = Path(__file__).parents[1]


def read(path):
    return (ROOT / path).read_text("utf-8")


def pairs_under(heading):
    """The code in the first two cells of each row of a table."""
    section = read("docs/coming-from.md").split(f"# {heading}\n")[1].split("\n#")[0]
    return re.findall(r"^\| `([^`]+)` \| `([^`]+)` \|", section, re.MULTILINE)


@pytest.mark.quick
def test_the_reference_has_every_public_name_once():
    assert sorted(re.findall(r"^::: jaxest\.(\w+)$", read("docs/reference.md"), re.MULTILINE)) == sorted(jx.__all__)


def test_every_page_is_in_the_navigation_and_the_readme():
    pages = {page.name for page in ROOT.glob("docs/*.md")}
    assert set(re.findall(r"[\w-]+\.md", read("mkdocs.yml"))) == pages
    assert set(re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", read("README.md"), re.MULTILINE)) == pages - {"index.md"}


def test_each_of_the_five_jobs_takes_under_15_lines():
    _imports, *jobs = re.findall(r"```python\n(.*?)```", read("docs/jobs.md"), re.DOTALL)
    assert len(jobs) == 5 and max(job.count("\n") for job in jobs) < 15


@pytest.mark.parametrize(("ours", "theirs"), pairs_under("The same distribution"))
def test_the_table_of_distributions_matches_scipy(ours, theirs):
    slots = {"loc": 0.3, "scale": 1.7, "shape": 0.4, "rate": 2.5, "df": 5.0, "low": 0.5, "high": 4.0}
    slots |= {"concentration": 1.5, "p": 0.35, "trials": 6, "mean": 3.0, "size": 1.8, "exp": np.exp}
    peer, x = eval(theirs, vars(stats) | slots), np.array([1.0, 2.0, 3.0])
    expected = peer.logpmf(x) if isinstance(peer.dist, stats.rv_discrete) else peer.logpdf(x)
    np.testing.assert_allclose(eval(ours, vars(jx) | slots).log_prob(x), expected, rtol=1e-9)
