"""Sweeps under a real Open MPI, and under a one-node Slurm that the test starts."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import jaxdqn
from tests.helpers import TINY, assert_same_runs, flags

pytestmark = pytest.mark.slow

STUDY = flags(env="mountain_car", shaping=["none", "bonus"], coef=[10, 1000], seeds=5, **TINY)
SWEEP = [sys.executable, "-m", "jaxdqn.sweep", "--report", "false"]
SLURM = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge,cred_expire=5
StateSaveLocation={home}
SlurmdSpoolDir={home}
SlurmctldPidFile={home}/ctld.pid
SlurmdPidFile={home}/d.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def need(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"{', '.join(missing)} is not on PATH")


def call(*words, env=None, check=True):
    words, env = list(map(str, words)), os.environ | (env or {})
    done = subprocess.run(
        words, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done.stdout + done.stderr


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (held := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return held


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def assert_shared(said, out, study):
    assert "To train: 8 runs" in said and "To train: 7 runs" in said
    assert_same_runs(jaxdqn.load(out), study)


def test_mpirun_shares_a_study_and_refuses_staged_seeds(study, tmp_path):
    need("mpirun")
    if "Open MPI" not in call("mpirun", "--version"):
        pytest.skip("mpirun is not Open MPI's")
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2, *SWEEP]
    assert_shared(call(*mpirun, *STUDY, "--out", tmp_path / "a"), tmp_path / "a", study)
    refusal = call(*mpirun, "--out", tmp_path / "b", check=False)
    assert "cannot be shared among 2 processes" in refusal and not (tmp_path / "b").exists()


@pytest.fixture(scope="module")
def slurm():
    """The environment that leads Slurm's commands to it."""
    need("munged", "slurmctld", "slurmd", "srun", "sbatch")
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short, for a socket
        host, ports = socket.gethostname().split(".")[0], [free_port(), free_port()]
        config = SLURM.format(host=host, ports=ports, home=home, user=getpass.getuser())
        (home / "slurm.conf").write_text(config)
        (home / "key").write_bytes(os.urandom(128))
        env, log = (
            {"SLURM_CONF": str(home / "slurm.conf")},
            stack.enter_context(open(home / "log", "w")),
        )
        munged = ["munged", "-Ff", f"--socket={home}/munge", f"--key-file={home}/key"]
        munged += [f"--pid-file={home}/munge.pid", f"--seed-file={home}/seed"]
        for words in (munged, ["slurmctld", "-D"], ["slurmd", "-D"]):
            daemon = subprocess.Popen(words, env=os.environ | env, stdout=log, stderr=log)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)
            eventually((home / "munge").exists, 10)
        if not eventually(lambda: "idle" in call("sinfo", env=env, check=False), 20):
            pytest.skip(f"Slurm does not start here: {(home / 'log').read_text()[-600:]}")
        yield env


def test_srun_shares_a_study_and_its_interactive_shell_does_not(slurm, study, tmp_path):
    said = call("srun", "-n", 2, *SWEEP, *STUDY, "--out", tmp_path, env=slurm)
    assert_shared(said, tmp_path, study)
    typed = f'[ "$SLURM_PROCID" != 0 ] || {shlex.join([*SWEEP, *STUDY, "--dry-run"])}'
    shell = ["srun", "-n", "2", "--pty", "sh", "-c", typed]
    on_a_terminal = "import pty, sys; pty.spawn(sys.argv[1:], stdin_read=lambda _: b'')"
    assert "To train: 15 runs" in call(sys.executable, "-c", on_a_terminal, *shell, env=slurm)


def test_a_requeued_array_job_resumes_to_the_same_study(slurm, tmp_path):
    settings = TINY | {"env": "mountain_car", "steps": 400_000, "seeds": 24}
    line = shlex.join([*SWEEP, *flags(**settings), "--out", str(out := tmp_path / "out")])
    script = f'exec {line} --shard "$SLURM_ARRAY_TASK_ID/2"'
    options = ["--array=0-1", "--requeue", "--open-mode=append", f"--output={tmp_path}/%a.log"]
    job = call("sbatch", "--parsable", *options, "--wrap", script, env=slurm).strip()
    assert eventually(lambda: list(out.glob("parts/*.npz")))
    call("scontrol", "requeue", job, env=slurm)
    # Slurm holds it back for `cred_expire` seconds, 5 at least. Started sooner, it can be refused.
    assert eventually(lambda: not call("squeue", "--noheader", env=slurm).strip())
    logs = "".join(path.read_text() for path in tmp_path.glob("*.log"))
    assert "Stopped." in logs and "is unfinished" in logs
    whole = jaxdqn.run(**settings, out=tmp_path / "whole", quiet=True, report=False)
    assert_same_runs(jaxdqn.load(out), whole)
