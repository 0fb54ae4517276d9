"""Every option that is internal to XLA. A release that they were not tested on gets none."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax

from jaxdqn.fast.layout import WIDE

# To add one, pass `pytest -m "" tests/fast` with it.
RELEASES = {(0, 10), (0, 11), (0, 12)}

KERNEL_OPTIONS: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,  # or no product is tiled
    "xla_cpu_experimental_ynn_fusion_type": "",  # no calls into libraries
    "xla_cpu_use_onednn": False,
    "xla_cpu_experimental_onednn_custom_call": False,
}
# The first two would undo `rewrites.product`; the third leaves sums that do not vectorise.
KERNEL_PASSES_OFF = ("transpose-folding", "dot-merger", "tree_reduction_rewriter")


def _wide_vectors() -> bool:
    with suppress(OSError), open("/proc/cpuinfo") as info:
        return "avx512f" in next((line for line in info if line.startswith("flags")), "")
    return False


# Rows × depth × vectors; AVX-512 has the registers for more rows. XLA's own 11 rows × 1 vector is
# bound by loads, and 3 or 4 vectors are miscompiled.
TILE = "8:4:2" if _wide_vectors() else "4:8:2"
TILE_FLAG = f"--xla_backend_extra_options=xla_llvm_ir_gemm_tile_size={TILE}*vectwidth"


def tested() -> bool:
    return jax.__version_info__[:2] in RELEASES


def cpu_options(as_kernel: bool) -> dict[str, Any]:
    if not tested():
        return {}
    # Every core has a run of its own, and a loop that XLA shares out no longer vectorises.
    passes_off = ["cpu-parallel-task-assigner"]
    passes_off += KERNEL_PASSES_OFF if as_kernel else ["cse_barrier_expander"]  # so `apart` holds
    return {
        "xla_backend_optimization_level": 2,  # as fast as 3, and compiles sooner
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_copy_insertion_use_region_analysis": True,  # fewer copies in the loop
        "xla_disable_hlo_passes": ",".join(passes_off),
    } | (KERNEL_OPTIONS if as_kernel else {})


def brief_options(obs_shape: tuple[int, ...]) -> dict[str, Any]:
    """For a few episodes, which run for less time than they compile.

    Only wide observations repay any optimisation.
    """
    if not tested() or jax.default_backend() != "cpu":
        return {}
    return {
        "xla_backend_optimization_level": int(math.prod(obs_shape) > WIDE),
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_parallel_codegen_split_count": 1,
    } | ({"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {})


def gpu_options() -> dict[str, Any]:
    # Each process compiles programs of its own.
    return {"xla_gpu_shard_autotuning": False} if tested() else {}


def use_cores(count: int) -> None:
    """XLA's threads do not know a container's quota, and spare ones spin, halving the speed."""
    if tested():
        os.environ.setdefault("PJRT_NPROC", str(count))


@contextmanager
def preferred_tile() -> Iterator[None]:
    """XLA takes the tile only from its environment, which it reads once, when JAX starts.

    It changes speed alone, since every tile adds the terms of a product in the same order.
    """
    before = os.environ.get("XLA_FLAGS")
    flags = (before or "").strip()
    ours = "xla_backend_extra_options" not in flags and flags[:2] in ("", "--")  # else a file
    if ours and tested():
        os.environ["XLA_FLAGS"] = f"{flags} {TILE_FLAG}".strip()
    try:
        yield
    finally:
        if before is None:
            os.environ.pop("XLA_FLAGS", None)
        else:
            os.environ["XLA_FLAGS"] = before


def start_jax() -> None:
    """With the preferred tile, unless it has started already."""
    with preferred_tile():
        jax.devices()
