"""What the benchmarks share: running the command, and showing and saving rows."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple

import psutil

ROOT = Path(__file__).parents[1]
OUT = ROOT / "benchmarks" / "out"
Row = dict[str, Any]

# DQN as the peers have it: one head, one ε, and scales that do not adapt.
PLAIN = {"tuned": False, "double": False, "dueling": False, "reward_scale": 0.1}
PLAIN |= {"explore": "plain", "eps_end": 0.002, "eps_fraction": 0.4}

# One environment, one update a step, plain one-step DQN.
ARTICLE = PLAIN | {
    "env": "mountain_car",
    "num_envs": 1,
    "hidden": "32x32",
    "batch_size": 128,
    "buffer_size": 5000,
    "target_period": 1000,
    "warmup": 128,
    "n_step": 1,
    "hold": 1,
    "lr": 3e-4,
    "eval_episodes": 1,
    "test_episodes": 1,
}


class Finished(NamedTuple):
    wall_s: float
    training_after_s: float | None  # when it printed that it is training
    peak_mib: float
    stdout: str


def flags(settings: dict[str, Any]) -> list[str]:
    words = []
    for name, value in settings.items():
        if value is not None:
            values = value if isinstance(value, list) else [value]
            words += ["--" + name.replace("_", "-"), *map(str, values)]
    return words


def python(*words: Any, env: dict[str, str] | None = None, exe: Any = sys.executable) -> Finished:
    """Run Python, and watch its time and memory."""
    started, lines, peak = time.perf_counter(), [], 0
    process = psutil.Popen(
        [str(exe), *map(str, words)],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )

    def read() -> None:
        lines.extend((time.perf_counter() - started, line) for line in process.stdout)

    (reader := Thread(target=read)).start()
    while reader.is_alive():
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        reader.join(0.05)
    status, text = process.wait(), "".join(line for _, line in lines)
    if status:
        raise RuntimeError(f"{' '.join(map(str, words))} failed:\n{text[-3000:]}")
    training = next((when for when, line in lines if line.startswith("Training.")), None)
    return Finished(time.perf_counter() - started, training, peak / 2**20, text)


@contextmanager
def sweep(
    settings: dict[str, Any], env: dict[str, str] | None = None
) -> Iterator[tuple[Path, Finished]]:
    """Run the command into a temporary folder."""
    with tempfile.TemporaryDirectory() as out:
        yield Path(out), python("-m", "jaxdqn.sweep", *flags(settings), "--out", out, env=env)


def timing(folder: Path) -> dict[str, float]:
    return json.loads((folder / "manifest.json").read_text())["timing"]


def show(title: str, rows: list[Row]) -> None:
    """Print rows as a Markdown table, as the docs hold them."""

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return "" if value is None else str(value)

    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([cell(row.get(n)) for n in names] for row in rows)]
    print(f"\n{title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines), flush=True)


def save(path: Path, sections: dict[str, Any]) -> None:
    """Enter `sections` into a JSON file, keeping its others."""
    path.parent.mkdir(parents=True, exist_ok=True)
    before = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(before | sections, indent=1) + "\n")
