"""Opening a results folder for writing, alone or beside other shards."""

import itertools
import math
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from jaxdqn.errors import InputError
from jaxdqn.store import files, manifest
from jaxdqn.store.manifest import Manifest

OURS = ("parts", "checkpoints", "runs.csv", "summary.csv", "curves.png", "report.html", "best.gif")
CONFIG = "repeat.toml"


def fresh(prefix: str = "") -> Path:
    """A new, empty folder under runs/."""
    stem = f"runs/{prefix}{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        path = Path(stem if attempt == 1 else f"{stem}-{attempt}")
        if not path.exists():
            try:
                with usable(path):
                    path.mkdir(parents=True)
                return path
            except InputError:
                if not path.exists():  # or another sweep took the name just now
                    raise
    raise AssertionError


@contextmanager
def usable(folder: Path) -> Iterator[None]:
    """Report a folder that cannot be made or written as bad input."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"Cannot write to the folder {folder} (--out): {reason}.") from None


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold the lock under which the manifest and the summaries change."""
    with ExitStack() as stack:
        with usable(folder):
            (folder / "locks").mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / "locks" / "folder"))
        yield


def merged(folder: Path, new: Manifest) -> tuple[Manifest | None, Manifest]:
    """What `folder` holds, if anything, and what it would hold with `new`. Writes nothing."""
    if (folder / manifest.NAME).exists():
        old = Manifest.read(folder)
        return old, old.grown_to(new, folder)
    for name in (*OURS, CONFIG):
        if (folder / name).exists() and not (folder / manifest.NAME).exists():
            raise InputError(
                f"{folder} has a {name} but no {manifest.NAME}, and would be overwritten. "
                "Use another --out."
            )
    return None, new


def is_taken(folder: Path) -> bool:
    return any((folder / name).exists() for name in (*OURS, CONFIG, manifest.NAME))


@contextmanager
def holding(folder: Path, share: tuple[int, int]) -> Iterator[None]:
    """Be the only writer of the runs in `share`."""
    with ExitStack() as held:
        with exclusive(folder):
            for path in (folder / "locks").glob("*-of-*"):
                index, count = map(int, path.name.split("-of-"))
                if (index - share[0]) % math.gcd(count, share[1]) == 0:  # some run is in both
                    _require_free(folder, path)
            with usable(folder):
                held.enter_context(FileLock(folder / "locks" / "{}-of-{}".format(*share)))
        yield


@contextmanager
def claim(folder: Path, new: Manifest, config: str, share: tuple[int, int]) -> Iterator[Manifest]:
    """Enter the study into `folder`, and hold its `share`."""
    with holding(folder, share):
        with exclusive(folder):
            _, grown = merged(folder, new)
            grown.write(folder)
            files.write_bytes(folder / CONFIG, config.encode())
        yield grown


def _require_free(folder: Path, lock: Path) -> None:
    try:
        with FileLock(lock, blocking=False):
            return
    except Timeout:
        raise InputError(
            f"Another process is already training these runs in {folder}; wait for it, or use "
            "another --out."
        ) from None


def tidy(folder: Path) -> None:
    """With every run stored, remove checkpoints and what a killed process left half-written."""
    shutil.rmtree(folder / "checkpoints", ignore_errors=True)
    for draft in (folder / "parts").glob(".*.draft"):
        draft.unlink(missing_ok=True)
