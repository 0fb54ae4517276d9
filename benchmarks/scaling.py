"""Time and peak memory at ten times the runs, steps and buffer, and the cost of checkpoints."""

from benchmarks.common import Row, sweep, timing
from benchmarks.latency import reading

USUAL = {"env": "mountain_car", "seeds": 2}
SHORT = {"env": "mountain_car", "coef": "log:1:1000:20", "lr": "log:1e-3:1e-2:10", "steps": 3200}
SHORT |= {"warmup": 200, "buffer_size": 3200, "evals": 5, "eval_episodes": 4, "test_episodes": 4}
CASES = {
    "default recipe, 2 runs": USUAL,
    "10× the steps": USUAL | {"steps": 3_200_000},
    "10× the steps, checkpoints as often as allowed": USUAL
    | {"steps": 3_200_000, "checkpoint_every": 0},
    "10× the buffer (and steps, to fill it)": USUAL | {"steps": 3_200_000, "buffer_size": 640_000},
    "1,000 short runs": SHORT | {"seeds": 5},
    "10,000 short runs": SHORT | {"seeds": 50},
}


def scaling(quick: bool, with_peers: bool) -> list[Row]:
    rows = []
    cases = {"tiny": USUAL | {"steps": 3200}} if quick else CASES
    for name, settings in cases.items():
        # Every case compiles, since the compiler's memory is part of the peak.
        with sweep(settings, {"JAX_ENABLE_COMPILATION_CACHE": "false"}) as (out, done):
            spent = timing(out)
            row = {"what": name, "s": done.wall_s, "training s": spent["train_s"]}
            row |= {"updates/s": spent["updates"] / spent["train_s"], "peak MiB": done.peak_mib}
            rows.append(row | {"files": sum(path.is_file() for path in out.rglob("*"))})
            if name == list(cases)[-1]:
                rows += reading(out, "those")
    return rows
