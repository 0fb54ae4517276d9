"""Batches, devices and memory."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxdqn
from jaxdqn.jobs.sweeping import Sweep
from jaxdqn.running import machine, programs
from jaxdqn.running.machine import Machine
from jaxdqn.views.console import Screen
from tests.helpers import TINY, by_identity, sweep


def plan(**settings):
    return Sweep(jaxdqn.Config(**{"env": "mountain_car"} | settings), Screen(quiet=True)).groups


def pretend(monkeypatch, **changes):
    found = dataclasses.replace(Machine.find("auto"), **changes)
    monkeypatch.setattr(Machine, "find", lambda device: found)


def test_a_grid_over_traced_settings_compiles_once(tmp_path, monkeypatch):
    calls, lower = [], programs.lower
    monkeypatch.setattr(programs, "lower", lambda *args: calls.append(1) or lower(*args))
    grid = {"lr": [1e-3, 1e-2], "gamma": [0.9, 0.99], "signal": ["speed", "energy"]}
    results = sweep(tmp_path, shaping=["none", "bonus", "potential"], seeds=1, **grid)
    assert len(calls) == 1
    assert len({results.stored(run, "final").params.tobytes() for run in range(20)}) == 20


def test_only_static_settings_split_groups():
    assert len(plan(replay="best", lottery=[0, 0.5, 1], ranking=[10, 100], eps_end=[0, 1])) == 1
    assert len(plan(hidden=["8", "16"], polyak=[0, 0.1, 0.2])) == 4


@pytest.mark.slow
@pytest.mark.parametrize("replay", ["uniform", "prioritized", "best"])
def test_the_gpu_arrangement_gives_the_results_of_the_cpu_one(tmp_path, monkeypatch, replay):
    """Seven runs on two devices with room for two each: two waves, and padding."""
    settings = {"seeds": 7, "replay": replay, "env_param": {"max_steps": 20}, "lr": 1e-4}
    if replay == "prioritized":  # in a longer run, rounding soon changes which slot is drawn
        settings["steps"] = 1200
    pretend(monkeypatch, batched=False)
    alone = by_identity(sweep(tmp_path / "alone", **settings))
    room = plan(**TINY | settings)[0].run_bytes * 3
    pretend(monkeypatch, batched=True, device_memory=room, workers=[jax.devices()[0]] * 2)
    (group,) = plan(**TINY | settings)
    assert (group.workers, group.width) == (2, 2)
    results = sweep(tmp_path / "batched", **settings)
    assert results.runs()["run"].tolist() == list(range(7))
    together = by_identity(results)
    assert np.median([np.abs(together[key][3] - alone[key][3]).max() for key in alone]) < 1e-5
    for key, batched in together.items():
        np.testing.assert_allclose(batched[3], alone[key][3], atol=5e-4)
        np.testing.assert_allclose(batched[0], alone[key][0], rtol=0.02, atol=1e-3)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "settings, batched",
    [
        ({}, False),
        slow({"steps": 10**8, "buffer_size": 100_000, "replay": "prioritized"}, True),
        slow({"hidden": "256x256", "batch_size": 1024, "rule": "quantile"}, True),
        slow({"replay": "best", "replay_evals": True, "eval_episodes": 256}, False),
        slow({"num_envs": 2000, "steps": 10**6, "buffer_size": 8000, "history": 8}, False),
    ],
)
def test_the_planned_memory_covers_what_the_compiler_needs(monkeypatch, settings, batched):
    pretend(monkeypatch, batched=batched, workers=jax.devices()[:1])
    (group,) = plan(**TINY | settings, seeds=2)
    lowered = programs.lower(group, batched, programs.sharding_on(jax.devices()[0]))
    needed = max(
        x.argument_size_in_bytes
        + x.output_size_in_bytes
        - x.alias_size_in_bytes
        + x.temp_size_in_bytes
        for x in (program.compile().memory_analysis() for program in lowered)
    )
    # The plan allows for a whole batch at once, which a CPU takes in slices.
    assert needed <= group.memory < 8 * needed


def test_a_longer_run_is_planned_no_more_memory():
    short, long = (plan(steps=steps)[0].run_bytes for steps in (10**6, 10**8))
    assert short == long


def test_a_run_that_cannot_fit_is_refused(monkeypatch):
    pretend(monkeypatch, device_memory=10**6)
    with pytest.raises(jaxdqn.InputError, match="One run needs .* --buffer-size"):
        plan()


@pytest.mark.parametrize(
    "own, files",
    [
        ("0::/job/step", {"job/memory.max": "5000", "job/memory.stat": "anon 1000\nfile 3000",
                          "job/step/memory.max": "max", "cpu.max": "50000 100000"}),
        ("4:memory:/x\n3:cpu,cpuacct:/", {"memory/memory.limit_in_bytes": "5000",
         "memory/memory.stat": "total_rss 1000", "cpu/cpu.cfs_quota_us": "50000",
         "cpu/cpu.cfs_period_us": "100000"}),
    ],
)  # fmt: skip
def test_a_containers_limits_are_respected(tmp_path, monkeypatch, own, files):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    assert (machine.free_memory(), machine.cores()) == (4000, 1)


def test_the_callback_receives_every_evaluation_once(tmp_path):
    received = []
    curves = sweep(tmp_path, callback=received.append).curves()
    joined = {name: np.concatenate([rows[name] for rows in received]) for name in curves}
    order = np.lexsort([joined["step"], joined["run"]])
    np.testing.assert_equal({name: column[order] for name, column in joined.items()}, curves)
