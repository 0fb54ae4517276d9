"""audit.csv, read back."""

import csv
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxdqn.errors import InputError
from jaxdqn.settings.combination import Settings
from jaxdqn.store.manifest import locate

TABLE = "audit.csv"
PICTURES = PATHS, POLICIES, REGRET = "audit-paths.png", "audit-policies.png", "audit-regret.png"

# A verdict starts with one of the first two, or else says how the optimum changes.
PRESERVES, INCONCLUSIVE, NEVER = "preserves the optimum", "inconclusive", "never reaches the goal"

TEXT = ("shaping", "signal", "verdict", "env")
NUMBERS = ("coef", "optimal_return", "true_return", "regret", "error", "gamma")
# Those that an audit may lack.
MORE_TEXT = ("method", "note")
MORE_NUMBERS = (
    "discounted_regret",
    "discounted_error",
    "loop_steps",
    "loop_earns",
    "coef_limit",
    "coef_safe",
    "points",
)


def read(folder: Path) -> list[dict[str, Any]]:
    """The rows of the audit in `folder`; none if it has no audit."""
    path = folder / TABLE
    if not path.exists():
        return []

    def text(cell: str) -> str | None:
        """With the user's files named as this process names them. An env's parameters follow it."""
        name, *physics = re.split(r"(?= \w+=)", cell.removeprefix("'"))
        return "".join([locate(name, folder), *physics]) or None

    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            return [
                {name: text(row[name]) for name in TEXT}
                | {name: float(row[name] or "nan") for name in (*NUMBERS, *_params(row))}
                | {name: row.get(name) or None for name in MORE_TEXT}
                | {name: float(row.get(name) or "nan") for name in MORE_NUMBERS}
                for row in csv.DictReader(file)
            ]
    except (OSError, ValueError, KeyError, AttributeError, csv.Error) as error:
        raise InputError(f"{path} is damaged ({error!r}); delete it and audit again.") from None


def of_tasks(folder: Path, combinations: Iterable[Settings]) -> list[dict[str, Any]]:
    """The rows of the audit in a sweep's folder that concern one of its tasks."""
    tasks = {c.task_label for c in combinations}
    return [row for row in read(folder) if row["env"] in tasks]


def label(row: dict[str, Any]) -> str:
    if row["shaping"] == "none":
        return "none"
    return f"{row['shaping']} {row['coef']:g}" + on_signal(row)


def on_signal(row: dict[str, Any]) -> str:
    """What follows a shaping's name: its signal, and the numbers that --param gave it."""
    words = f" on {row['signal']}" if isinstance(row["signal"], str) else ""
    given = (name for name in sorted(_params(row)) if not math.isnan(row[name]))
    return words + "".join(f" {name.removeprefix('param.')}={row[name]:g}" for name in given)


def _params(row: dict[str, Any]) -> list[str]:
    return [name for name in row if name.startswith("param.")]


def changes(row: dict[str, Any]) -> bool:
    return not row["verdict"].startswith((PRESERVES, INCONCLUSIVE))
