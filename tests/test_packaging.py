import subprocess
import sys

import pytest

from tests.helpers import ROOT, TINY, command, flags


@pytest.mark.slow
def test_the_built_wheel_runs_outside_the_checkout(tmp_path):
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site]
    subprocess.run([*pip, ROOT], check=True)
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site), "PYTHONVERBOSE": "1"}}
    done = command("sweep", *flags(coef=10, seeds=1, out="out", **TINY), **options)
    assert done.returncode == 0 and (tmp_path / "out" / "report.html").exists()
    assert str(site / "jaxdqn") in done.stderr and str(ROOT / "jaxdqn") not in done.stderr
