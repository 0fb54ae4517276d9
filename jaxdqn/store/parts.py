"""Finished runs, stored many to a file in parts/. A part is never changed once it is there."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxdqn.errors import InputError
from jaxdqn.store import files

MAX_BYTES = 16 * 2**20  # of finished runs that wait in memory
MAX_WAIT = 60.0  # seconds
OWN = ("networks", "scales")  # stored run by run
TIMING = ("compile_s", "train_s", "updates", "env_steps")


def paths(folder: Path) -> list[Path]:
    return sorted((folder / "parts").glob("[0-9]*.npz"))


@contextmanager
def reading(path: Path) -> Iterator[Any]:
    try:
        with files.open_arrays(path) as arrays:
            yield arrays
    except files.DAMAGE as error:
        raise InputError(
            f"{path} is damaged ({error}); delete it, and the sweep will train its runs again."
        ) from None


def index(folder: Path) -> dict[int, tuple[Path, int]]:
    """The part and the row in it of each finished run."""
    found: dict[int, tuple[Path, int]] = {}
    for path in paths(folder):
        with reading(path) as part:
            found |= {run: (path, row) for row, run in enumerate(part["run"].tolist())}
    return found


def timing(folder: Path) -> dict[str, float]:
    totals = np.zeros(len(TIMING))
    for path in paths(folder):
        with reading(path) as part:
            totals += part["timing"]
    return {
        k: float(x) if k.endswith("_s") else int(x) for k, x in zip(TIMING, totals, strict=True)
    }


class PartWriter:
    """Stores the finished runs of one compiled program, which all have arrays of equal shapes.

    A run waits for others for at most a fiftieth of the time trained so far. A crash then loses
    little, and the number of files grows only with the logarithm of the time.
    """

    def __init__(self, folder: Path, compile_s: float, env_steps: int) -> None:
        self.folder, self.compile_s, self.env_steps = folder, compile_s, env_steps
        self.started = self.written = time.perf_counter()
        self.waiting: list[tuple[int, dict[str, np.ndarray]]] = []

    def add(self, runs: Sequence[int], outcomes: dict[str, np.ndarray]) -> None:
        """`outcomes` has a row for each run; any further rows are padding."""
        self.waiting += [
            (run, {k: x[i] for k, x in outcomes.items()}) for i, run in enumerate(runs)
        ]

    def due(self) -> bool:
        if not self.waiting:
            return False
        now, size = time.perf_counter(), sum(x.nbytes for x in self.waiting[0][1].values())
        patience = min(max((now - self.started) / 50, 0.5), MAX_WAIT)
        return now - self.written > patience or size * len(self.waiting) > MAX_BYTES

    def flush(self) -> list[int]:
        """Write the runs that wait, and return their numbers."""
        if not self.waiting:
            return []
        runs, outcomes = zip(*self.waiting, strict=True)
        arrays = {k: np.stack([o[k] for o in outcomes]) for k in outcomes[0] if k not in OWN}
        # A member for each run, so that one policy loads without the others.
        arrays |= {f"{k}_{run}": outcome[k] for run, outcome in self.waiting for k in OWN}
        now, updates = time.perf_counter(), arrays["updates"].sum(dtype=np.int64)
        spent = [self.compile_s, now - self.written, updates, self.env_steps * len(runs)]
        arrays |= {"run": np.array(runs), "timing": np.array(spent, float)}
        files.write_arrays(self.folder / "parts" / f"{runs[0]:07}.npz", arrays)
        self.waiting, self.written, self.compile_s = [], now, 0.0
        return list(runs)
