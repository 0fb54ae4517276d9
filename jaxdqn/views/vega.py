"""Vega, Vega-Lite and vega-embed as one script. Bundling takes a second, so it is kept."""

import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import platformdirs

from jaxdqn.store import files

_bundlers: list[subprocess.Popen] = []


def _kept() -> Path:
    return platformdirs.user_cache_path("jaxdqn") / f"vega-{version('vl-convert-python')}.js"


def bundle_meanwhile() -> None:
    """If it is not kept yet, in another process: the bundler holds up every thread of its own."""
    with suppress(OSError):
        if not _bundlers and not _kept().exists():
            command, nowhere = [sys.executable, "-m", __name__], subprocess.DEVNULL
            _bundlers.append(
                subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere)
            )


def script() -> str:
    while _bundlers:
        _bundlers.pop().wait()
    with suppress(OSError):
        return _kept().read_text("utf-8")
    import vl_convert

    text = vl_convert.javascript_bundle()  # type: ignore[call-arg]
    with suppress(OSError):
        files.write_bytes(_kept(), text.encode())
    return text


if __name__ == "__main__":
    script()
