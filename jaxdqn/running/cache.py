"""The cache of compiled programs."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

MAX_BYTES = 2**30
UNREADABLE = r"Error reading persistent compilation cache entry for '(\w+)'"


@contextmanager
def _mending(folder: Path) -> Iterator[None]:
    """JAX never replaces an entry that was cut short, and would warn of it for ever."""
    for entry in folder.glob("*-cache"):
        if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
            entry.unlink(missing_ok=True)
    with warnings.catch_warnings():
        usual = warnings.showwarning

        def show(message: Any, *details: Any, **more: Any) -> None:
            if not (damaged := re.match(UNREADABLE, str(message))):
                return usual(message, *details, **more)
            for entry in folder.glob(f"{damaged[1]}-*-cache"):  # it does not say which
                entry.unlink(missing_ok=True)
            return None

        warnings.filterwarnings("always", UNREADABLE)
        warnings.showwarning = show
        yield


@contextmanager
def persistent(kind: str) -> Iterator[None]:
    """Keep programs in the user's cache folder, unless JAX has been given another.

    They are machine code, so each `kind` of processor has its own: a cluster's nodes share a home.
    """
    folder = platformdirs.user_cache_path("jaxdqn") / kind
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Processes that write to XLA's own folder of autotuning results at once can crash.
    settings: dict[str, Any] = {"jax_persistent_cache_enable_xla_caches": "none"}
    with ExitStack() as restore:
        if jax.config.values["jax_compilation_cache_dir"] is None and os.access(folder, os.W_OK):
            restore.enter_context(_mending(folder))
            restore.callback(compilation_cache.reset_cache)
            compilation_cache.reset_cache()
            settings |= {
                "jax_compilation_cache_dir": str(folder),
                "jax_compilation_cache_max_size": MAX_BYTES,
                "jax_persistent_cache_min_compile_time_secs": 0.0,
            }
        for name, value in settings.items():
            restore.callback(jax.config.update, name, jax.config.values[name])
            jax.config.update(name, value)
        yield
