"""audit.csv, read back."""

import csv
from pathlib import Path
from typing import Any

from jaxdqn.errors import InputError

TABLE, POLICIES, REGRET = "audit.csv", "audit-policies.png", "audit-regret.png"
TEXT = ("shaping", "signal", "verdict", "env")
NUMBERS = ("coef", "optimal_return", "true_return", "regret", "error", "gamma")


def read(folder: Path) -> list[dict[str, Any]]:
    """The rows of the audit in `folder`; none if it has no audit."""
    path = folder / TABLE
    if not path.exists():
        return []
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            return [
                {name: row[name].removeprefix("'") or None for name in TEXT}
                | {name: float(row[name]) if row[name] else None for name in NUMBERS}
                for row in csv.DictReader(file)
            ]
    except (OSError, ValueError, KeyError, AttributeError, csv.Error) as error:
        raise InputError(f"{path} is damaged ({error!r}); delete it and audit again.") from None


def label(row: dict[str, Any]) -> str:
    if row["shaping"] == "none":
        return "none"
    return f"{row['shaping']} {row['coef']:g}" + (f" on {row['signal']}" if row["signal"] else "")
