"""This host's GPUs: whether they start, and their room."""

import os
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import jax

from jaxdqn.errors import InputError

DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))  # Linux's, and WSL's
NONE_VISIBLE = ("CUDA_ERROR_NO_DEVICE", "No visible GPU")  # as for a CPU job on a node with cards


def _plugins() -> list[Any]:
    return [entry for entry in entry_points(group="jax_plugins") if "cuda" in entry.name]


def _plugin_error() -> str:
    """JAX only logs the failure of a plugin's checks, so they are asked again."""
    for plugin in _plugins() if any(path.exists() for path in DRIVER_FILES) else ():
        try:
            plugin.load().initialize()
        except Exception as error:
            return str(error)
    return ""


def find(required: bool) -> list[Any]:
    """Every local GPU. One that is there and does not start is an error, never passed over."""
    reason = ""
    for backend in ("gpu", "cuda"):  # JAX gives a quiet failure's reason only by its own name
        try:
            return jax.local_devices(backend=backend)
        except RuntimeError as error:
            reason = reason or ("" if str(error).startswith("Unknown backend") else str(error))
    platforms = jax.config.values["jax_platforms"]
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    reason = reason or ("" if platforms or hidden else _plugin_error())
    if reason and not hidden and not any(words in reason for words in NONE_VISIBLE):
        raise InputError(
            f"The GPU failed to start: {reason.strip().rstrip('.')}. --device cpu goes without it."
        )
    if required:
        if platforms or hidden:
            reason = f"{'JAX_PLATFORMS' if platforms else 'CUDA_VISIBLE_DEVICES'} rules it out"
        elif not reason:
            missing = "the extra `cuda` installs support for NVIDIA's"
            reason = "its CUDA plugin is installed, and sees no card" if _plugins() else missing
        raise InputError(f"--device gpu was asked for, but JAX finds no GPU: {reason}.")
    return []


def room(gpu: Any) -> int | None:
    """The bytes that JAX may still take, if its allocator says. Others may be using some."""
    stats = gpu.memory_stats() or {}
    return stats["bytes_limit"] - stats.get("bytes_in_use", 0) if stats.get("bytes_limit") else None


def ran_out(error: BaseException) -> bool:
    """Whether `error` says that a device had no memory left."""
    known = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
    return known and any(x in str(error).lower() for x in ("resource_exhausted", "out of memory"))
