"""Numbers, the ranking and its footnotes in words, for the terminal and the report alike."""

import math
from typing import Any

import numpy as np

from jaxdqn.analysis import stats
from jaxdqn.analysis.measures import Combination
from jaxdqn.analysis.results import Results
from jaxdqn.settings.combination import env_defaults
from jaxdqn.settings.measures import CURVE_COLUMNS, JUDGED
from jaxdqn.store.files import as_rows

NAMED = 3  # combinations named in one sentence
SHORT = {stats.UNCLEAR: "not distinguishable", stats.TOO_FEW: "no verdict"}


def number(value: float, sign: str = "") -> str:
    """At least three significant digits, whatever the scale."""
    if math.isnan(value):
        return "–"
    if value == 0:
        return "0"
    if not 1 <= abs(value) < 1e9:
        return f"{value:{sign}#.3g}"
    return f"{value:{sign},.{0 if abs(value) >= 1e4 else 1 if abs(value) >= 10 else 2}f}"


def with_interval(
    value: float, low: float, high: float, sign: str = "", whole: bool = False
) -> str:
    def text(x: float) -> str:
        return f"{x:,.0f}" if whole and not math.isnan(x) else number(x, sign)

    return text(value) + ("" if math.isnan(low) else f" [{text(low)}, {text(high)}]")


def ranking(results: Results) -> list[dict[str, Any]]:
    """The summary's rows, by env and best first, with their comparisons under `against`."""
    against: dict[int, dict[str, Any]] = {}
    for test in as_rows(results.compare()):
        text = with_interval(test["difference"], test["low"], test["high"], "+")
        test["text"] = "" if math.isnan(test["difference"]) else text
        test["short"] = SHORT.get(test["verdict"], test["verdict"])
        against.setdefault(test["combination"], {})[test["measure"]] = test
    rows = [dict(row) for row in results.summary_rows]
    baselines = {test["baseline"] for tests in against.values() for test in tests.values()}
    for row, c in zip(rows, results.combinations, strict=True):
        row["against"] = against.get(c.number, {})
        row["is_baseline"], row["divergence"] = row["label"] in baselines, _divergence(c)
        for name in (*JUDGED, "final_return", "steps_to_solve"):
            iqm, low, high = (row[f"{name}_{end}"] for end in ("iqm", "low", "high"))
            row[name] = with_interval(iqm, low, high, whole=name == "steps_to_solve")
            if row["diverged"] and not math.isnan(row[f"{name}_iqm"]):
                row[name] += f" from {row['scored']} of {row['seeds']} runs"
            if not row["scored"]:
                row[name] = "diverged"
        if row["solved"] == 0 and row["scored"]:
            row["steps_to_solve"] = "never"
        row["counts"] = (
            f"{row['seeds']}" if row["solved"] is None else f"{row['solved']}/{row['seeds']}"
        ) + (f", {row['diverged']} diverged" if row["diverged"] else "")
    return sorted(rows, key=lambda row: (row["env"], place(row)))


def place(row: dict[str, Any], measure: str = "auc") -> list[float]:
    """Sorts a summary's rows best first, and those with diverged runs after all others."""
    scores = [row[f"{name}_iqm"] for name in (measure, "kept_return")]
    scores[0] *= -1 if measure == "steps_to_solve" else 1
    unsolved = measure == "steps_to_solve" and not row["solved"]
    ranks = [math.inf if math.isnan(score) else -score for score in scores]
    return [row["diverged"] / row["seeds"], unsolved, *ranks]


def _divergence(c: Combination) -> str:
    """How many runs diverged and, if it was recorded, when and why the first did."""
    known = [(at, why) for at, why in zip(c.diverged_at, c.diverged_why, strict=True) if why]
    if not known:
        return c.divergence
    at, why = min(known)
    return f"{c.divergence} ({'the first ' * (len(known) > 1)}by step {at:,.0f}: {why})"


def some(names: list[str], joint: str = ", ") -> str:
    more = f" and {len(names) - NAMED:,} more" if len(names) > NAMED else ""
    return joint.join(names[:NAMED]) + more


def footnotes(results: Results) -> list[str]:
    """What a reader of the table must know where combinations were not measured alike."""
    notes = env_defaults(results.manifest.combinations, results.manifest.axes)
    if any(results.compare()["baseline"]):
        margins = [
            f"{number(x.size)}" + f" on {task}" * (len(results.margins) > 1)
            for task, x in results.margins.items()
        ]
        notes.append(f"The margin, a difference in return too small to matter, is {some(margins)}.")
    tasks: dict[str, list[Combination]] = {}
    for c in results.combinations:
        tasks.setdefault(c.settings.task_label, []).append(c)
    uneven = {
        t: x[0].auc_steps for t, x in tasks.items() if len({c.steps.tobytes() for c in x}) > 1
    }
    spans = [
        f"{task} has no auc, as one run ends before another is first evaluated (raise --evals)"
        if steps is None
        else f"the auc of {task} covers the first {steps:,} steps"
        for task, steps in uneven.items()
    ]
    if spans:
        notes.append(
            f"Runs were evaluated at different steps, so {some(spans, '; ')}. More evaluations "
            "flatter kept_return, solved and steps_to_solve."
        )
    if idle := [
        f"{c.label} in {n} of {len(c.seeds)} runs" for c in results.combinations if (n := _idle(c))
    ]:
        notes.append(
            f"No update was made by {some(idle, '; ')}: too few episodes ended and were admitted "
            "to fill a batch."
        )
    return notes


def _idle(c: Combination) -> int:
    """How many runs never learnt, for want of admitted episodes."""
    losses = c.curves[~c.diverged, :, CURVE_COLUMNS.index("td_loss")]
    return int(np.isnan(losses).all(axis=1).sum()) if c.settings.static.gated else 0
