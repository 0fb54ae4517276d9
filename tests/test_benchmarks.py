"""The benchmark command works. Nothing here asserts a speed."""

import json
import subprocess
import sys

import pytest

from tests.helpers import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(
    "sections", ["shapes switches solving stepping", "latency waiting scaling"]
)
def test_quick_mode_fills_every_section(tmp_path, sections):
    words = ["--quick", "--no-peers", "--out", tmp_path, "--only", *sections.split()]
    subprocess.run([sys.executable, "-m", "benchmarks", *words], cwd=ROOT, check=True)
    saved = json.loads((tmp_path / "speed.json").read_text())
    for name in sections.split():
        assert saved[name]
        for row in saved[name]:
            numbers = [x for x in row.values() if isinstance(x, float)]
            assert numbers and all(x > 0 for x in numbers)
