"""The peers, installed from PyPI on first use, each in a folder of its own.

A peer's folder goes ahead of this environment on the path, so both sides run on the same JAX.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.common import python

HOME = Path(os.environ.get("JAXDQN_PEERS", Path(__file__).parent / ".peers"))
INSTALL = {
    # rejax 0.1.3 is several times slower than 0.1.2, which needs the old gymnax.
    "rejax": "--no-deps rejax==0.1.2 gymnax==0.0.9 distrax tfp-nightly chex toolz decorator "
    "dm-tree gast six wrapt attrs",
    "sb3": "stable-baselines3 torch==2.13.0",
}


def run(peer: str, job: dict[str, Any], env: dict[str, str] | None = None) -> dict[str, Any]:
    """What the peer's worker reports of `job`, with the wall time of its whole process."""
    folder = HOME / peer
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
        subprocess.run([*pip, *INSTALL[peer].split()], check=True)
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    worker = Path(__file__).parent / "workers" / f"train_{peer}.py"
    done = python(worker, json.dumps(job), env={"PYTHONPATH": path} | (env or {}))
    report = next(line for line in done.stdout.splitlines()[::-1] if line.startswith("{"))
    return json.loads(report) | {"wall_s": done.wall_s}
