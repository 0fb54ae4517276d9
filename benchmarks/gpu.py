"""On a GPU: check that it learns, time it beside rejax, and try the tuning candidates.

Our own come first, each is saved as it ends, and none starts once the minutes are spent.
`--rehearse` runs all of
it at a tiny size on CPU.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import jaxdqn
from benchmarks import learning, throughput
from benchmarks.common import OUT, Row, save, show, sweep, timing
from jaxdqn.running.machine import cores

REPEATABLE = {"XLA_FLAGS": "--xla_gpu_exclude_nondeterministic_ops=true --xla_gpu_autotune_level=0"}
CANDIDATES = {
    "loops in CUDA graphs": {"XLA_FLAGS": "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL"},
    "loops unrolled twice": {"XLA_FLAGS": "--xla_gpu_enable_while_loop_double_buffering=true"},
    "cuBLAS for all products": {"XLA_FLAGS": "--xla_gpu_enable_triton_gemm=false"},
    "float32 in place of TF32": {"JAX_DEFAULT_MATMUL_PRECISION": "highest"},
    "repeatable": REPEATABLE,
}
SPEEDS: dict[str, tuple[int, dict[str, Any]]] = {
    **{f"{runs:,} runs": (runs, {}) for runs in (1024, 32, 8192)},
    "Breakout-MinAtar, 256 runs": (256, {"env": "Breakout-MinAtar"}),
    "1 run, 4,096 envs": (1, {"num_envs": 4096, "buffer_size": 2**20}),
}


class Session:
    def __init__(self, rehearse: bool) -> None:
        self.rehearse = rehearse
        self.device = {"device": "cpu" if rehearse else "gpu"}

    def shape(self, runs: int, changes: dict[str, Any]) -> dict[str, Any]:
        size = (2, 200, 1) if self.rehearse else (runs, 4000, 4)
        return throughput.workload(*size, changes) | self.device

    def small(self) -> dict[str, Any]:
        return self.device | ({"seeds": 1, "steps": 3200} if self.rehearse else {})

    def learns(self, task: str) -> Row:
        return learning.study(task, self.small())

    def speed(self, runs: int, changes: dict[str, Any]) -> Row:
        return throughput.ours(self.shape(runs, changes), 1)

    def peer(self, runs: int, changes: dict[str, Any]) -> Row:
        return {"updates/s": throughput.rejax(self.shape(runs, changes), "vmap", 1)}

    def on_cores(self, count: int) -> Row:
        """The CPU path, held to so many cores."""
        allowed = (process := psutil.Process()).cpu_affinity()
        process.cpu_affinity(allowed[:count])
        try:
            return throughput.ours(self.shape(4 * count, {}) | {"device": "cpu"}, 1)
        finally:
            process.cpu_affinity(allowed)

    def candidate(self, env: dict[str, str]) -> Row:
        return throughput.ours(self.shape(1024, {}), 1, env)

    def large_study(self, keep: Path) -> Row:
        settings = {"env": "mountain_car", "coef": "log:1:1000:32", "seeds": 64} | self.small()
        with sweep(settings) as (out, done):
            (keep / "gpu-study.png").write_bytes((out / "curves.png").read_bytes())
            return {"wall s": done.wall_s, "compile s": timing(out)["compile_s"]}

    def repeats(self, env: dict[str, str]) -> Row:
        networks = []
        for _ in range(2):
            with sweep(self.shape(32, {}), env | {"JAX_ENABLE_COMPILATION_CACHE": "false"}) as (
                out,
                _,
            ):
                networks.append(jaxdqn.load(out).stored(0, "final").params)
        return {"identical": np.array_equal(*networks)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--minutes", type=float, default=7)
    parser.add_argument("--skip", type=int, default=0, help="steps already done by an earlier call")
    parser.add_argument("--out", type=Path, default=OUT)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    s, suite = (
        Session(arguments.rehearse),
        list(learning.SUITE)[1 : 3 if arguments.rehearse else None],
    )
    peers = {} if arguments.no_peers else SPEEDS
    steps: dict[str, Callable[[], Row]] = {
        "learns mountain_car": partial(s.learns, "mountain_car"),
        **{name: partial(s.speed, *shape) for name, shape in SPEEDS.items()},
        "32 coefficients × 64 seeds": partial(s.large_study, arguments.out),
        "twice, by default": partial(s.repeats, {}),
        "twice, repeatable": partial(s.repeats, REPEATABLE),
        **{f"rejax, {name}": partial(s.peer, *shape) for name, shape in peers.items()},
        **{name: partial(s.candidate, env) for name, env in CANDIDATES.items()},
        **{f"{2**i} CPU cores": partial(s.on_cores, 2**i) for i in range(cores().bit_length())},
        **{f"learns {name}": partial(s.learns, name) for name in suite},
    }
    deadline, failed = time.monotonic() + 60 * arguments.minutes, False
    for number, (name, step) in list(enumerate(steps.items()))[arguments.skip :]:
        if time.monotonic() > deadline:
            print(f"Out of time; go on with --skip {number}.")
            break
        try:
            row = step()
        except Exception as error:  # one failed step must not waste the rest of the card's time
            row, failed = {"failed": str(error)[-500:]}, True
        show(name, [row])
        save(arguments.out / "gpu.json", {name: row})
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
