"""The files that a search and an evaluation add to a folder, read back."""

import csv
from pathlib import Path
from typing import Any

from jaxdqn.errors import InputError
from jaxdqn.store.files import is_own

FOLDER, TRIALS, BEST, CONFIG = "trials", "trials.csv", "best.csv", "best.toml"
EVALUATION = "evaluation.csv"
TEXT = ("agent", "label")


def read(path: Path) -> list[dict[str, Any]]:
    """The rows of one of these tables, if it is there, with None for an empty cell."""

    def value(name: str, cell: str) -> Any:
        try:
            return cell.removeprefix("'") if name in TEXT else float(cell)
        except ValueError:
            return cell.removeprefix("'") or None

    if not is_own(path):
        return []
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            return [{k: value(k, x) for k, x in row.items()} for row in csv.DictReader(file)]
    except (OSError, ValueError, TypeError, AttributeError, csv.Error) as error:
        raise InputError(
            f"{path} is damaged ({error!r}); delete it and repeat its command."
        ) from None
