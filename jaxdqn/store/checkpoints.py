"""Runs in flight, saved in checkpoints/: a file for each batch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from jaxdqn.store import files


class Checkpoints:
    """A checkpoint only saves time: the runs of a damaged one start again, with the same result."""

    def __init__(self, folder: Path, wanted: Iterable[int], say: Callable[[str], None]) -> None:
        self.folder, self.say = folder / "checkpoints", say
        self.latest: dict[int, tuple[Path, int]] = {}  # each run's furthest file, and its round
        self._needed_by: dict[Path, set[int]] = {}
        self._discarded: set[Path] = set()
        self._lock = Lock()
        wanted = set(wanted)
        for path in sorted(self.folder.glob("[0-9]*.npz")):
            try:
                with files.open_arrays(path) as saved:
                    runs, round = set(saved["runs"].tolist()), int(saved["round"])
            except FileNotFoundError:  # another shard has just finished with it
                continue
            except files.DAMAGE as error:
                self._discard(path, f"is damaged ({error})")
                continue
            self._needed_by[path] = runs
            for run in runs & wanted:
                if run not in self.latest or round > self.latest[run][1]:
                    self.latest[run] = (path, round)

    def save(self, runs: Sequence[int], round: int, state: Mapping[str, np.ndarray]) -> None:
        path = self.folder / f"{runs[0]:07}-{len(runs)}.npz"
        arrays = {f"state{name}": x[: len(runs)] for name, x in state.items()}
        files.write_arrays(path, {"runs": np.array(runs), "round": round, **arrays})
        with self._lock:
            self._needed_by[path] = set(runs)

    def restore(self, runs: Sequence[int], like: Mapping[str, Any]) -> dict[str, np.ndarray] | None:
        """The saved arrays of `runs`, which share a file, shaped as `like`; None if none."""
        if runs[0] not in self.latest:
            return None
        path, _ = self.latest[runs[0]]
        try:
            with files.open_arrays(path) as saved:
                row_of = {run: row for row, run in enumerate(saved["runs"].tolist())}
                rows = [row_of[run] for run in runs]
                ours = {*saved.files} == {"runs", "round", *(f"state{name}" for name in like)}
                state = {name: saved[f"state{name}"][rows] for name in like if ours}
            for name, x in state.items():
                if (x.shape, x.dtype) != (like[name].shape, like[name].dtype):
                    raise ValueError(f"its state{name} does not fit these runs")
        except files.DAMAGE as error:
            self._discard(path, f"is damaged ({error})")
            return None
        if not ours:
            self._discard(path, "was written by another version of jaxdqn or its libraries")
            return None
        return state

    def release(self, stored: Iterable[int]) -> None:
        """Delete the checkpoints whose runs are now all stored."""
        stored = set(stored)
        with self._lock:
            for path, runs in list(self._needed_by.items()):
                runs -= stored
                if not runs:
                    del self._needed_by[path]
                    path.unlink(missing_ok=True)

    def _discard(self, path: Path, why: str) -> None:
        with self._lock:
            if path in self._discarded:  # its runs may be in several batches
                return
            self._discarded.add(path)
        self.say(f"The checkpoint {path} {why}; its runs start again.")
        with files.storing(path):
            path.unlink(missing_ok=True)
