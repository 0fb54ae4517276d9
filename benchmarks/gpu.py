"""On a GPU: check that it learns, time it beside rejax, and try the tuning candidates.

Steps come in order of worth, and none starts once the minutes are spent. `--rehearse` runs all of
it at a tiny size on CPU.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxdqn
from benchmarks import learning, throughput
from benchmarks.common import OUT, Row, save, show, sweep, timing

REPEATABLE = {"XLA_FLAGS": "--xla_gpu_exclude_nondeterministic_ops=true --xla_gpu_autotune_level=0"}
CANDIDATES = {
    "loops in CUDA graphs": {"XLA_FLAGS": "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL"},
    "loops unrolled twice": {"XLA_FLAGS": "--xla_gpu_enable_while_loop_double_buffering=true"},
    "cuBLAS for all products": {"XLA_FLAGS": "--xla_gpu_enable_triton_gemm=false"},
    "float32 in place of TF32": {"JAX_DEFAULT_MATMUL_PRECISION": "highest"},
    "repeatable": REPEATABLE,
}


class Session:
    def __init__(self, rehearse: bool, with_peers: bool) -> None:
        self.rehearse, self.with_peers = rehearse, with_peers
        self.device = {"device": "cpu" if rehearse else "gpu"}

    def shape(self, runs: int, changes: dict[str, Any]) -> dict[str, Any]:
        size = (2, 200, 1) if self.rehearse else (runs, 4000, 4)
        return throughput.workload(*size, changes) | self.device

    def small(self) -> dict[str, Any]:
        return self.device | ({"seeds": 1, "steps": 3200} if self.rehearse else {})

    def learns(self, task: str) -> Row:
        return learning.study(task, self.small())

    def speed(self, runs: int, changes: dict[str, Any]) -> Row:
        settings = self.shape(runs, changes)
        row = throughput.ours(settings, 1)
        if self.with_peers:
            row["rejax"] = throughput.rejax(settings, "vmap", 1)
            row["ratio"] = row["updates/s"] / row["rejax"]
        return row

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
    s, many_envs = (
        Session(arguments.rehearse, not arguments.no_peers),
        {"num_envs": 4096, "buffer_size": 2**20},
    )
    steps: dict[str, Callable[[], Row]] = {
        "learns mountain_car": partial(s.learns, "mountain_car"),
        **{f"{runs:,} runs": partial(s.speed, runs, {}) for runs in (1024, 32, 8192)},
        "32 coefficients × 64 seeds": partial(s.large_study, arguments.out),
        "CartPole-v1, 1,024 runs": partial(s.speed, 1024, {"env": "CartPole-v1"}),
        "1 run, 4,096 envs": partial(s.speed, 1, many_envs),
        **{name: partial(s.candidate, env) for name, env in CANDIDATES.items()},
        "learns pendulum": partial(s.learns, "pendulum"),
        "twice, by default": partial(s.repeats, {}),
        "twice, repeatable": partial(s.repeats, REPEATABLE),
    }
    deadline, failed = time.monotonic() + 60 * arguments.minutes, False
    for number, (name, step) in list(enumerate(steps.items()))[arguments.skip :]:
        if time.monotonic() > deadline:
            print(f"Out of time; go on with --skip {number}.")
            break
        try:
            row = step()
        except RuntimeError as error:  # one failed step must not waste the rest of the card's time
            row, failed = {"failed": str(error)[-500:]}, True
        show(name, [row])
        save(arguments.out / "gpu.json", {name: row})
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
