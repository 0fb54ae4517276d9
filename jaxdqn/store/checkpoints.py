"""Runs in flight, saved in checkpoints/: a file for each batch."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from jaxdqn.store import files

PIECE_BYTES = 2**24

Piece = tuple[tuple[int, ...], np.ndarray]  # where it starts, and its values


def _read(saved: Any, name: str, rows: list[int], like: Any, fill: Callable[..., Any]) -> Any:
    with saved.zip.open(f"{name}.npy") as file:
        np.lib.format.read_magic(file)
        shape, transposed, kind = np.lib.format.read_array_header_1_0(file)
        if (shape[1:], kind) != (like.shape[1:], like.dtype) or max(rows) >= shape[0]:
            raise ValueError(f"its {name} does not fit these runs")
        if transposed or len(shape) < 2 or math.prod(shape) * kind.itemsize <= PIECE_BYTES:
            return saved[name][rows]
        return fill(like, _pieces(file, shape, kind, rows))


def _pieces(file: Any, shape: tuple[int, ...], kind: Any, rows: list[int]) -> Iterator[Piece]:
    """Every row is read, wanted or not, since the file's checksum comes at its end."""
    line, places = math.prod(shape[2:]) * kind.itemsize, defaultdict(list)
    for place, row in enumerate(rows):
        places[row].append(place)
    step = max(1, PIECE_BYTES // line)
    for row, start in itertools.product(range(shape[0]), range(0, shape[1], step)):
        count = min(step, shape[1] - start)
        piece = np.frombuffer(file.read(count * line), kind).reshape(1, count, *shape[2:])
        yield from (((place, start, *[0] * len(shape[2:])), piece) for place in places[row])


def bytes_in(folder: Path) -> int:
    sizes = []
    for path in folder.glob("checkpoints/*"):
        with suppress(FileNotFoundError):  # another shard has just finished with it
            sizes.append(path.stat().st_size)
    return sum(sizes)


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

    def restore(
        self, runs: Sequence[int], like: Mapping[str, Any], fill: Callable[[Any, Any], Any]
    ) -> dict[str, Any] | None:
        """The saved arrays of `runs`, which share a file, shaped as `like`; None if it is unsound.

        A large array is never read whole: `fill(its like, pieces)` puts it together.
        """
        path, _ = self.latest[runs[0]]
        try:
            with files.open_arrays(path) as saved:
                row_of = {run: row for row, run in enumerate(saved["runs"].tolist())}
                rows = [row_of[run] for run in runs]
                ours = {*saved.files} == {"runs", "round", *(f"state{name}" for name in like)}
                state = {
                    name: _read(saved, f"state{name}", rows, like[name], fill)
                    for name in like
                    if ours
                }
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
