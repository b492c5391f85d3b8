"""`make extras` needs a package index. These keep its jobs in step with the code meanwhile."""

import sys

import pytest

from fedrec.__main__ import _EXTRA
from tests.extras import jobs, matrix


def test_every_extra_for_users_has_a_job():
    extras = set(matrix.PROJECT["optional-dependencies"]) - {"dev", "docs", "fuzz"}
    assert set(jobs.JOBS) == {"base", *extras}


def test_the_fedrec_command_asks_for_just_what_its_extra_installs():
    installed = {name for extra in ("fedrec", "noise") for name, _ in matrix.floors(extra)}
    installed -= {name for name, _ in matrix.floors("base")}
    assert {module.replace("_", "-") for module in _EXTRA} == installed


@pytest.mark.parametrize("extra", ["base", "net", "postgres", "flower", "noise"])
def test_the_quick_jobs_pass_in_this_environment(extra, tmp_path):
    matrix.run_job(extra, sys.executable, tmp_path / "home")
