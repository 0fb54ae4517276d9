"""Folders that earlier releases wrote."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import jaxdqn
from jaxdqn.settings.config import RUN_SETTINGS
from jaxdqn.store import history
from jaxdqn.store.manifest import FORMAT, Manifest
from tests.helpers import ROOT

FORMAT_1 = ROOT / "tests" / "data" / "format-1"


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "old")


def grow(folder, **settings):
    """Its repeat.toml predates --cut-returns, whose default is not what it was trained with."""
    settings = {"seeds": 3, "cut_returns": False, "report": False, "quiet": True} | settings
    return jaxdqn.run(config=folder / "repeat.toml", out=folder, **settings)


def assert_same_q_values(results):
    for run, values in enumerate(json.loads((FORMAT_1 / "q_values.json").read_text())):
        np.testing.assert_allclose(results.policy(run).q_values([-0.5, 0.01]), values, rtol=1e-4)


def assert_same_table(table, name):
    stored = pd.read_csv(FORMAT_1 / name, dtype={"hidden": str})
    for column in stored:
        found = [np.nan if x is None else x for x in table[column][: len(stored)].tolist()]
        assert found == pytest.approx(stored[column].tolist(), nan_ok=True), column


def test_format_1_opens_whole():
    results = jaxdqn.load(FORMAT_1)
    assert results.finished and len(results.curves()["run"]) == 4 * 4
    assert_same_table(results.runs(), "runs.csv")
    assert_same_table(results.summary(), "summary.csv")
    assert_same_table(results.compare(), "comparisons.csv")
    assert_same_q_values(results)
    assert set(zip(*map(results.runs().get, ("rule", "optimizer")), strict=True)) == {
        ("dqn", "adam")
    }


def test_format_1_grows_by_training_only_what_is_new(old):
    rows = []
    results = grow(old, callback=rows.append)
    assert {run for table in rows for run in table["run"]} == {4, 5}
    assert results.runs()["seed"].tolist() == [0, 1, 0, 1, 2, 2]
    assert_same_table(results.runs(), "runs.csv")
    assert_same_q_values(jaxdqn.load(old))


def test_a_setting_that_a_folder_predates_has_its_value_of_that_time(old, monkeypatch):
    path = old / "manifest.json"
    content = json.loads(path.read_text())
    for name in ("hold", "activate_output", "lottery", "target_period"):
        del content["settings"][name]
    path.write_text(json.dumps(content))
    monkeypatch.setitem(RUN_SETTINGS, "hold", replace(RUN_SETTINGS["hold"], before=1))
    s = jaxdqn.load(old).settings(0)
    assert (s.hold, s.activate_output, s.lottery, s.target_period) == (1, False, None, 100)
    with pytest.raises(jaxdqn.InputError, match="--hold 1, where this study has --hold 30"):
        grow(old)

    del content["settings"]["lr"]  # no release was without it
    path.write_text(json.dumps(content))
    with pytest.raises(jaxdqn.InputError, match="damaged"):
        jaxdqn.load(old)


def test_runs_trained_another_way_open_and_are_not_added_to(old, monkeypatch):
    def change(format, shaping):
        def applies(settings, task):
            return settings.shaping == shaping and task["num_actions"] == 3

        monkeypatch.setattr(history, "CHANGES", [history.Change(format, applies, "Φ has changed.")])

    def contents():
        return {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}

    before, manifest = contents(), Manifest.read(old)
    change(FORMAT, "potential")
    with pytest.raises(jaxdqn.InputError, match="earlier jaxdqn, and Φ has changed. .* --out"):
        grow(old)
    assert contents() == before
    assert_same_q_values(jaxdqn.load(old))
    for unaffected in [(FORMAT, "bonus"), (1, "potential")]:
        change(*unaffected)
        assert manifest.grown_to(manifest, old).blocks == manifest.blocks
