"""What XLA makes of the training chunk for an H100, on a machine with no GPU.

    JAX_PLATFORMS=cpu JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1 python -m benchmarks.gpu_compiled

Needs the extra `cuda` and Python 3.12. Nothing runs and nothing is autotuned, so these figures
guide the design and say nothing of speed.
"""

import re
from dataclasses import replace
from typing import Any

import jax
from jax.experimental import topologies

import jaxdqn
from benchmarks.common import ARTICLE, OUT, ROOT, Row, save, show
from jaxdqn.jobs.sweeping import Sweep
from jaxdqn.running import programs
from jaxdqn.views.console import Screen

DEVICE = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
}
for axis, threads, blocks in zip("xyz", (1024, 1024, 64), (2**31 - 1, 65535, 65535), strict=True):
    DEVICE |= {f"thread_dim_limit_{axis}": threads, f"block_dim_limit_{axis}": blocks}
TARGET = (
    'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
    "dnn_version_info { major: 9 } gpu_device_info { cuda_compute_capability { major: 9 } "
    + " ".join(f"{name}: {value}" for name, value in DEVICE.items())
    + " }"
)

RECIPES: dict[str, tuple[dict[str, Any], list[int]]] = {
    "article": (ARTICLE, [32, 1024, 8192]),
    "article, prioritized": (ARTICLE | {"replay": "prioritized"}, [1024]),
    "article, best replay": (ARTICLE | {"replay": "best"}, [1024]),
    "article, munchausen": (ARTICLE | {"rule": "munchausen"}, [1024]),
    "article, quantile": (ARTICLE | {"rule": "quantile"}, [1024]),
    "default": ({"env": "mountain_car"}, [2048]),
    "Nim, with a mask": ({"env": f"{ROOT}/benchmarks/tasks.py:Nim"}, [1024]),
    "Breakout, conv": ({"env": "Breakout-MinAtar", "network": "conv"}, [32]),
}


def kernels(hlo: str) -> dict[str, list[str]]:
    """The instructions that launch work, for each loop's body."""
    blocks = {block.split()[0]: block for block in hlo.split("\n\n") if block.startswith("%")}
    launches = re.compile(r" (fusion|custom-call|copy|scatter|transpose)\(")
    return {
        name: [line for line in blocks[name].splitlines() if launches.search(line)]
        for name in re.findall(r"body=(%[^\s,]+)", hlo)
    }


def inspect(card: Any, runs: int, settings: dict[str, Any]) -> Row:
    sweep = Sweep(jaxdqn.Config(seeds=1, device="cpu", **settings), Screen(quiet=True))
    group, mesh = replace(sweep.groups[0], width=runs), jax.sharding.Mesh([card], "card")
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        sharding = jax.sharding.NamedSharding(mesh, jax.P())
        compiled = [program.compile() for program in programs.lower(group, True, sharding)]
    bodies = kernels(compiled[0].as_text())
    step = next(body for body in bodies.values() if any("jvp" in line for line in body))
    ring = re.compile(rf"= (f32|u8)\[{runs},{group.trainer.static.buffer_size},\d+\]")
    moves = [x for body in bodies.values() for x in body if ring.search(x)]
    advance, init, finish = (program.memory_analysis() for program in compiled)
    scratch = [advance.temp_size_in_bytes, init.temp_size_in_bytes]
    scratch.append(finish.temp_size_in_bytes + finish.output_size_in_bytes)
    return {
        "kernels a step": len(step),
        "copies of replay in loops": sum(
            bool(re.search("copy|transpose", x.split("=")[0])) for x in moves
        ),
        "compiler MiB": (advance.argument_size_in_bytes + max(scratch)) / 2**20,
        "planned MiB": group.run_bytes * runs / 2**20,
    }


if __name__ == "__main__":
    (h100,) = topologies.get_topology_desc(
        platform="cuda", target_config=TARGET, topology="1x1x1"
    ).devices
    rows = [
        {"recipe": name, "runs": runs} | inspect(h100, runs, settings)
        for name, (settings, sizes) in RECIPES.items()
        for runs in sizes
    ]
    show("compiled for an H100", rows)
    save(OUT / "gpu-compiled.json", {"rows": rows})
