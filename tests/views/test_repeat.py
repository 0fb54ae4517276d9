"""The page's commands, run by someone who has only the page and the files that it names."""

import html
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jaxdqn
from jaxdqn import report
from jaxdqn.settings.paths import canonical
from jaxdqn.views import repeat
from tests.helpers import TINY, assert_same_runs, sweep
from tests.made_up import made_up_results

MINE = """
def push(t, params): return t.next_state.velocity
def pump(state, params): return 2 * (state.velocity >= 0)
"""
needs_a_shell = pytest.mark.skipif(not shutil.which("sh"), reason="there is no POSIX shell")


def repeated(folder, elsewhere):
    text = (folder / "report.html").read_text("utf-8")
    script = html.unescape(re.search(r'<pre id="repeat".*?>(.*?)</pre>', text, re.DOTALL)[1])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(
        ["sh", "-ec", script], cwd=elsewhere, env=os.environ | {"PATH": path}, check=True
    )
    return text, elsewhere / repeat.OUT


@pytest.mark.slow
@needs_a_shell
def test_a_study_is_repeated_with_its_audit_evaluation_and_later_baseline(tmp_path):
    for name in ("author's code", "reader"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "my idea.py").write_text(MINE)
    mine, out = tmp_path / "author's code" / "my idea.py", tmp_path / "out"
    first = sweep(out, shaping=["none", f"{mine}:push"], coef=[1, 2])
    jaxdqn.run_audit(config=out / "repeat.toml", coef=[1, 2, 3], points=41, out=out, quiet=True)
    physics = {"force": [0.001, 0.002]}
    jaxdqn.run_evaluation(first, env_param=physics, controller=f"{mine}:pump", episodes=8)
    report.main([str(out), "--baseline", "coef=2"])

    text, again = repeated(out, tmp_path / "reader")
    assert "with whatever that imports: my idea.py." in text
    assert "compared with my idea.py:push coef=2" in (again / "report.html").read_text("utf-8")
    for name in ("runs.csv", "audit.csv", "evaluation.csv"):
        assert (again / name).read_text() == (out / name).read_text().replace(
            canonical(str(mine)), mine.name
        ).replace(str(mine), mine.name)


@pytest.mark.slow
@needs_a_shell
def test_a_search_is_repeated_as_a_search(tmp_path):
    settings = TINY | {"env": "mountain_car", "lr": "log:1e-4:0.1", "budget": 30, "quiet": True}
    first = jaxdqn.run_search(out=tmp_path / "out", **settings)
    _, again = repeated(first.folder, tmp_path)
    assert (again / "trials.csv").read_text() == (first.folder / "trials.csv").read_text()
    assert_same_runs(first, jaxdqn.load(again))


def test_files_of_one_name_stay_apart_and_objects_are_named(tmp_path):
    results = made_up_results(tmp_path)
    shapings = '["a/f.py:x", "b/f.py:x", "a/f.py:y", "python:g", "theirs.rewards:h"]'
    (tmp_path / "repeat.toml").write_text(f"shaping = {shapings}\ncoef = 'log:1:9:3'")
    assert repeat.recipe(results)[1:] == (["f.py", "b/f.py"], ["theirs.rewards:h"], ["python:g"])


def test_every_setting_includes_those_that_differ(tmp_path):
    cases = [{"env": "a", "gamma": 0.9}, {"env": "b", "gamma": 0.8}]
    table = repeat.every_setting(
        made_up_results(tmp_path, case=cases, lr=[1, 2]).manifest.combinations
    )
    assert (table["gamma"], table["lr"]) == ("0.9 on a; 0.8 on b", "1, 2")


def test_an_evaluation_is_repeated_without_the_physics_that_were_only_trained_on(tmp_path):
    results = made_up_results(tmp_path, env_param={"force": [1, 3]}, seeds=1)
    (tmp_path / "repeat.toml").write_text("seeds = 1")
    rows = ["agent,env.force,env.gravity,episodes", "0,1,5,16", "1,3,5,16"]
    (tmp_path / "evaluation.csv").write_text("\n".join(rows))
    assert repeat.recipe(results).script.endswith("--trust --env-param gravity=5 --episodes 16")
