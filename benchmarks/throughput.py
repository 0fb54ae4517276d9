"""Agent-updates and env steps a second, through the command, beside rejax.

An agent-update is one gradient step of one run, with the env steps that go with it. Both sides
do the same work, evaluation included. Compilation is timed apart.
"""

from itertools import product
from statistics import median
from typing import Any

from benchmarks import peers
from benchmarks.common import ARTICLE, ROOT, Row, sweep, timing
from jaxdqn.fast import xla
from jaxdqn.running.machine import cores
from jaxdqn.settings.combination import spell

CPU_FLAGS, KERNEL_FLAGS = (
    " ".join(f"--{name}={spell(x)}" for name, x in xla.cpu_options(as_kernel).items())
    for as_kernel in (False, True)
)
XLA_FLAGS = {
    "": "",
    ", our flags": CPU_FLAGS,
    ", our kernel's flags": f"{KERNEL_FLAGS} {xla.TILE_FLAG}",
}
ARRANGEMENTS = {"vmap": "jit(vmap)", "pmap": "pmap(vmap)", "map": "one run a core"}
USUAL_WINNER = ("pmap", ", our flags")

NETWORKS = ROOT / "benchmarks" / "networks.py"

# name: (runs, vector steps, evaluations, what differs from the article workload)
SHAPES: dict[str, tuple[int, int, int, dict[str, Any]]] = {
    "article workload, 32 runs": (32, 16_000, 16, {}),
    "1 run": (1, 50_000, 50, {}),
    "1,024 runs": (1024, 300, 1, {"warmup": 1}),
    "16 envs": (16, 5000, 5, {"num_envs": 16, "buffer_size": 64_000, "target_period": 100}),
    "4,096 envs": (4, 1000, 1, {"num_envs": 4096, "buffer_size": 2**20, "target_period": 100}),
    "64×64": (16, 4000, 4, {"hidden": "64x64"}),
    "128×128": (8, 2000, 2, {"hidden": "128x128"}),
    "256×256": (4, 1000, 1, {"hidden": "256x256"}),
    "gymnax CartPole-v1": (16, 6000, 6, {"env": "CartPole-v1"}),
    "Acrobot-v1, 56×20, batch 50, 5 envs": (
        16,
        10_000,
        10,
        {"env": "Acrobot-v1", "hidden": "56x20", "batch_size": 50, "num_envs": 5},
    ),
    "24×24×24, batch 300": (16, 3000, 3, {"hidden": "24x24x24", "batch_size": 300}),
    "64×64, batch 512": (8, 2000, 2, {"hidden": "64x64", "batch_size": 512}),
    "Pong-misc": (4, 1000, 1, {"env": "Pong-misc"}),
    **{
        f"Breakout, {name}": (
            2,
            steps,
            1,
            {"env": "Breakout-MinAtar", "network": f"{NETWORKS}:{x}"},
        )
        for name, x, steps in [
            ("a Flax convolution", "MinAtar", 400),
            ("the same written by hand", "ByHand", 800),
            ("three Flax convolutions", "Deeper", 200),
            ("a small Flax convolution", "Small", 1000),
            ("Flax convolutions with pooling", "Pooled", 400),
        ]
    },
    "CartPole-v1, 44×36, batch 200, 3 envs": (  # nothing was tuned on this
        16,
        4000,
        4,
        {"env": "CartPole-v1", "hidden": "44x36", "batch_size": 200, "num_envs": 3},
    ),
}
OWN = ROOT / "benchmarks" / "copies.py"
SWITCHES: dict[str, dict[str, Any]] = {
    "none": {},
    "potential shaping": {"shaping": "potential"},
    "3-step returns": {"n_step": 3, "cut_returns": False},
    "3-step returns, cut": {"n_step": 3, "cut_returns": True},
    "adaptive reward scale": {"reward_scale": "auto"},
    "double": {"double": True},
    "dueling": {"dueling": True},
    "Polyak targets": {"polyak": 0.005, "target_period": None},
    "prioritized replay": {"replay": "prioritized"},
    "a buffer of 64,000": {"buffer_size": 64_000},
    "a buffer of 64,000, prioritized": {"buffer_size": 64_000, "replay": "prioritized"},
    "best replay": {"replay": "best"},
    "Munchausen rule": {"rule": "munchausen"},
    "quantile rule": {"rule": "quantile"},
    "a user's copy of dqn": {"rule": f"{OWN}:dqn"},
    "AdamW": {"optimizer": "adamw"},
    "RMSprop": {"optimizer": "rmsprop"},
    "a user's copy of Adam": {"optimizer": f"{OWN}:adam"},
}
QUICK_SWITCHES = ("none", "potential shaping", "a user's copy of dqn")


def workload(runs: int, rounds: int, evals: int, changes: dict[str, Any]) -> dict[str, Any]:
    settings = ARTICLE | changes
    if settings["env"] != "mountain_car":  # with no declared range, scaling would add close-ups
        settings["scale_obs"] = False
    if "network" in changes:
        del settings["hidden"]
    return settings | {"seeds": runs, "steps": rounds * settings["num_envs"], "evals": evals}


def ours(settings: dict[str, Any], repeats: int, env: dict[str, str] | None = None) -> Row:
    # Half of a study twice as large: the same runs, with no report to wait for.
    timings, settings = [], settings | {"seeds": 2 * settings["seeds"], "shard": "0/2"}
    for _ in range(repeats):
        with sweep(settings, env) as (out, _):
            timings.append(timing(out))
    seconds = median(t["train_s"] for t in timings)
    return {
        "updates/s": timings[0]["updates"] / seconds,
        "env steps/s": timings[0]["env_steps"] / seconds,
        "compile s": timings[0]["compile_s"],
    }


def rejax(settings: dict[str, Any], arrangement: str, repeats: int, xla_flags: str = "") -> float:
    """Its agent-updates a second."""
    s = settings
    config = {
        "env": {"mountain_car": "MountainCar-v0"}.get(s["env"], s["env"]),
        "total_timesteps": s["steps"],
        "eval_freq": s["steps"] // s["evals"],
        "fill_buffer": s["warmup"] - 1,
        "target_update_freq": s["target_period"] * s["num_envs"],  # it counts env steps
        "learning_rate": s["lr"],
        "ddqn": False,
    } | {name: s[name] for name in ("num_envs", "buffer_size", "batch_size")}
    job = {"runs": s["seeds"], "cores": cores(), "arrangement": arrangement, "repeats": repeats}
    job |= {"hidden": list(map(int, s.get("hidden", "1").split("x")))}
    job |= {name: s[name] for name in ("eval_episodes", "network") if name in s}
    report = peers.run("rejax", job | {"config": config}, {"XLA_FLAGS": xla_flags})
    updates = s["steps"] // s["num_envs"] - -(-s["warmup"] // s["num_envs"])
    return s["seeds"] * updates / median(report["train_s"])


def shapes(quick: bool, with_peers: bool) -> list[Row]:
    rows = []
    for name, shape in ({"tiny": (2, 400, 1, {})} if quick else SHAPES).items():
        settings, repeats = workload(*shape), 1 if quick else 3
        row = {"shape": name} | ours(settings, repeats)
        if with_peers:
            documented = rejax(settings, "vmap", 1)
            tried = {"jit(vmap)": documented}
            # The others get our XLA flags. On the article workload every pairing is tried.
            trials = (
                [USUAL_WINNER, ("map", ", our flags")] if rows else product(ARRANGEMENTS, XLA_FLAGS)
            )
            for arrangement, flags in trials:
                if (label := ARRANGEMENTS[arrangement] + flags) not in tried:
                    count = repeats if (arrangement, flags) == USUAL_WINNER else 1
                    tried[label] = rejax(settings, arrangement, count, XLA_FLAGS[flags])
            strongest = max(tried, key=tried.__getitem__)
            row |= {"rejax as documented": documented, "rejax strongest": tried[strongest]}
            row |= {"which": strongest, "ratio": row["updates/s"] / tried[strongest]}
        rows.append(row)
    return rows


def switches(quick: bool, with_peers: bool) -> list[Row]:
    shape = (2, 400, 1) if quick else (8, 15_000, 15)
    names = QUICK_SWITCHES if quick else SWITCHES
    rates = {name: ours(workload(*shape, SWITCHES[name]), 1)["updates/s"] for name in names}
    return [
        {"switch": k, "updates/s": x, "time against none": rates["none"] / x}
        for k, x in rates.items()
    ]
