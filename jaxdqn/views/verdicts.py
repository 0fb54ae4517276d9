"""The ranking and the verdict in words, for the terminal and the report alike."""

import math
from collections import Counter
from typing import Any

from jaxdqn.host import stats
from jaxdqn.host.results import Results
from jaxdqn.settings.measures import JUDGED
from jaxdqn.store.files import as_rows

NAMED = 3  # combinations named in one sentence


def number(value: float, sign: str = "") -> str:
    """Enough digits to tell returns apart, whatever their scale."""
    if math.isnan(value):
        return "–"
    if abs(value) >= 1e9:
        return f"{value:{sign}.3g}"
    return f"{value:{sign},.{0 if abs(value) >= 1e4 else 1 if abs(value) >= 10 else 2}f}"


def with_interval(value: float, low: float, high: float, sign: str = "") -> str:
    interval = "" if math.isnan(low) else f" [{number(low, sign)}, {number(high, sign)}]"
    return number(value, sign) + interval


def ranking(results: Results) -> list[dict[str, Any]]:
    """The summary's rows, by env and best `auc` first, with their comparisons under `against`."""
    against: dict[int, dict[str, Any]] = {}
    for row in as_rows(results.compare()):
        row["text"] = with_interval(row["difference"], row["low"], row["high"], "+")
        against.setdefault(row["combination"], {})[row["measure"]] = row
    rows = [row | {"against": against.get(row["combination"], {})} for row in results.summary_rows]
    baselines = {test["baseline"] for tests in against.values() for test in tests.values()}
    for row in rows:
        row["is_baseline"] = row["label"] in baselines
        for name in (*JUDGED, "final_return", "steps_to_solve"):
            row[name] = with_interval(*(row[f"{name}_{end}"] for end in ("iqm", "low", "high")))
            if row["diverged"] == row["seeds"]:
                row[name] = "diverged"
        if row["solved"] == 0:
            row["steps_to_solve"] = "never"
        row["counts"] = (
            f"{row['seeds']}" if row["solved"] is None else f"{row['solved']}/{row['seeds']}"
        ) + (f", {row['diverged']} diverged" if row["diverged"] else "")

    def place(row: dict[str, Any]) -> tuple[str, bool, float]:
        return row["env"], row["diverged"] == row["seeds"], -row["auc_iqm"]

    return sorted(rows, key=place)


def headline(rows: list[dict[str, Any]]) -> list[str]:
    """What the study found: a sentence for each judged measure, and one on any divergence."""
    sentences = _findings(rows)
    if diverged := sum(row["diverged"] for row in rows):
        sentences.append(
            f"{diverged:,} of {sum(row['seeds'] for row in rows):,} runs diverged. Each counts as "
            "the worst of the other runs, which may understate the harm."
        )
    return sentences


def _findings(rows: list[dict[str, Any]]) -> list[str]:
    if not any(row["against"] for row in rows):
        return [
            "There is no comparison to make: that takes finished runs of two combinations with "
            "the same env and physics, or a --baseline that names the parameter."
        ]
    sentences = []
    for measure, meaning in JUDGED.items():
        tests = [row["against"][measure] for row in rows if row["against"]]
        counts = Counter(test["verdict"] for test in tests)
        if counts[stats.TOO_FEW] == len(tests):
            return [f"There are fewer than {stats.MIN_SEEDS} seeds, so there is no verdict."]
        clauses = []
        for verdict in (stats.BETTER, stats.WORSE):
            found = [test for test in tests if test["verdict"] == verdict]
            found.sort(key=lambda test: -abs(test["difference"]))
            names = [f"{test['label']} ({number(test['difference'], '+')})" for test in found]
            more = f" and {len(names) - NAMED} more" if len(names) > NAMED else ""
            if names:
                clauses.append(f"{verdict} with {', '.join(names[:NAMED])}{more}")
        for verdict in (stats.UNCLEAR, stats.TOO_FEW, stats.NO_DATA):
            if counts[verdict]:
                clauses.append(f"{counts[verdict]} of {len(tests)} {verdict}")
        bases = {test["baseline"] for test in tests}
        base = bases.pop() if len(bases) == 1 else "each one's baseline"
        sentences.append(
            f"{meaning.capitalize()} ({measure}), against {base}: {'; '.join(clauses)}."
        )
    return sentences
