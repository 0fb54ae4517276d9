"""The sweep as a process."""

import os
import random
import signal
import socket
import subprocess
import sys
import time

import jax
import pytest

import jaxdqn
from jaxdqn import cli
from jaxdqn.settings.config import SPECS
from tests.helpers import TINY, assert_same_runs, command, flags, start

STUDY = flags(env="mountain_car", shaping=["none", "bonus"], coef=[10, 1000], seeds=5, **TINY)
LONG = flags(env="mountain_car", device="cpu", checkpoint_every=0.1, **TINY | {"steps": 320_000})
posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")


def wait_for_training(process):
    for line in process.stdout:
        if line.startswith("Training."):
            return
    pytest.fail(process.stderr.read())


def test_the_command_matches_the_api_even_beside_an_unrelated_envs(study, tmp_path):
    (tmp_path / "envs").mkdir()
    (tmp_path / "envs" / "__init__.py").write_text("raise RuntimeError('not ours')")
    done = command("sweep", *STUDY, cwd=tmp_path)
    assert done.returncode == 0 and not done.stderr
    for expected in ("3 × 5 = 15 runs", "steps/s", "baseline", "Does reward shaping help"):
        assert expected in done.stdout
    assert "\x1b" not in done.stdout
    (out,) = (tmp_path / "runs").iterdir()
    assert_same_runs(jaxdqn.load(out), study)


def test_help_lists_every_setting_and_neither_it_nor_the_import_loads_jax():
    done = command("sweep", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(cli.flag(name) in done.stdout for name in SPECS if name != "case")
    assert " jax\n" not in done.stderr and " argparse\n" in done.stderr


def test_importing_and_running_change_no_global_jax_setting(tmp_path):
    code = (
        "import jax; jax.numpy.zeros(1); before = dict(jax.config.values); import os, jaxdqn;"
        f"jaxdqn.run(env='pendulum', seeds=1, quiet=True, **{TINY});"
        "print(before == dict(jax.config.values), os.environ.get('XLA_FLAGS'))"
    )
    env = {k: x for k, x in os.environ.items() if not k.startswith(("JAX_COMP", "XLA_FLAGS"))}
    env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    out = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env, text=True)
    assert out.split() == ["True", "None"]
    if sys.platform == "linux":
        assert list((tmp_path / "cache" / "jaxdqn").glob("*/*"))


@pytest.mark.parametrize(
    "words, message",
    [
        ("--lr -1", "--lr"),
        ("--batchsize 3", "did you mean '--batch-size'"),
        ("--seeds 1 2", "only one value"),
        ("--env pendulum --signal height", "--signal has no effect"),
        ("--env-param 3", "NAME=VALUE"),
        ("--shard 0/2", "need --out"),
        ("--env mountain_car --shaping bonus --signal sped", "did you mean 'speed'"),
        ("--device gpu", "no GPU"),
    ],
)
def test_bad_input_exits_2_with_one_line_before_compiling(tmp_path, words, message):
    if "gpu" in words and jax.default_backend() == "gpu":
        pytest.skip("there is a GPU")
    done = command("sweep", *words.split(), cwd=tmp_path, env={"JAX_LOG_COMPILES": "1"})
    (line,) = (line for line in done.stderr.splitlines() if "Finished tracing" not in line)
    assert done.returncode == 2 and message in line and not list(tmp_path.iterdir())


@pytest.mark.parametrize("words", ["a=1,2 b=-3", "a 1 2 b -3", "a=1 2 --env-param b=-3"])
def test_env_params_in_any_spelling(words):
    parser = cli.Parser("sweep", "", "")
    parser.add_settings(["env_param", "solved_at", "dueling"])
    config = cli.config_from(parser.read(f"--env-param {words} --solved-at -1e3 --dueling".split()))
    assert (config.env_param, config.solved_at, config.dueling) == (
        {"a": ["1", "2"], "b": ["-3"]}, ["-1e3"], True
    )  # fmt: skip


@pytest.mark.parametrize(
    "preset", ["mountain-car-article", "mountain-car-article-printed", "pendulum-article"]
)
def test_a_dry_run_of_each_preset_prints_its_plan_and_writes_nothing(tmp_path, preset):
    done = command("sweep", "--preset", preset, "--dry-run", cwd=tmp_path)
    assert done.returncode == 0 and not list(tmp_path.iterdir())
    assert all(word in done.stdout for word in ("3 × ", "memory", "results on disk", "MiB"))
    assert ("-printed" in done.stdout) == (preset == "mountain-car-article")


@posix
@pytest.mark.parametrize("number, status", [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_the_sweep_and_says_how_to_go_on(tmp_path, number, status):
    process = start("sweep", *LONG, "--seeds", 1000, cwd=tmp_path)
    wait_for_training(process)
    while not list(tmp_path.glob("runs/*/parts/*.npz")):
        time.sleep(0.05)
    process.send_signal(number)
    _, err = process.communicate(timeout=60)
    (out,) = (tmp_path / "runs").iterdir()
    assert (
        process.returncode == status and f"--out runs/{out.name}" in err and "Traceback" not in err
    )
    with pytest.warns(UserWarning, match="unfinished"):
        assert len(jaxdqn.load(out).runs()["run"]) > 0


@posix
@pytest.mark.slow
def test_twenty_kills_change_nothing(tmp_path):
    words, moments, kills = [*LONG, "--seeds", 48], random.Random(0), 0
    assert command("sweep", *words, "--out", tmp_path / "whole").returncode == 0
    for _ in range(20):
        process = start("sweep", *words, "--out", tmp_path / "killed")
        next(line for line in process.stdout if line.startswith("Results folder"))
        if moments.random() < 0.85:
            next((line for line in process.stdout if line.startswith("Training.")), None)
        time.sleep(moments.uniform(0, 0.8))
        process.kill()
        process.communicate()
        kills += process.returncode == -signal.SIGKILL
    assert command("sweep", *words, "--out", tmp_path / "killed").returncode == 0
    assert kills == 20
    assert_same_runs(jaxdqn.load(tmp_path / "killed"), jaxdqn.load(tmp_path / "whole"))


@pytest.mark.slow
def test_two_distributed_processes_make_the_same_study(study, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    processes = [
        start("sweep", *STUDY, "--out", tmp_path, "--coordinator", address, "--shard", f"{i}/2")
        for i in range(2)
    ]
    outputs = [process.communicate(timeout=300) for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert "To train: 8 runs" in outputs[0][0] and "To train: 7 runs" in outputs[1][0]
    assert_same_runs(jaxdqn.load(tmp_path), study)
    assert "--shard" not in jaxdqn.load(tmp_path).manifest.command
