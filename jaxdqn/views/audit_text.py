"""An audit in words, for the terminal and the report."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdqn.store import audits
from jaxdqn.store.files import as_rows

if TYPE_CHECKING:
    from jaxdqn.exact.auditor import Audit
    from jaxdqn.exact.paths import Path

PATH_ROWS = 14


def regret_lines(rows: list[dict[str, Any]]) -> tuple[str, dict[str, list[list[float]]]]:
    """What regret is drawn against, and each shaping's points: [that, discounted regret, error].

    That is the coefficient or, if there is only one, a --param that varies.
    """
    rows = [row for row in rows[1:] if np.isfinite(row["discounted_regret"])]
    names = ["coef", *(name for row in rows[:1] for name in row if name.startswith("param."))]
    columns = {name: [row[name] for row in rows] for name in names}
    varied = (name for name, x in columns.items() if np.isfinite(x).all() and len(set(x)) > 1)
    across, lines = next(varied, "coef"), defaultdict(list)
    for row in sorted(rows, key=lambda row: row[across]):
        name = row["shaping"] + audits.on_signal(row | {across: np.nan})
        lines[name].append([row[across], row["discounted_regret"], row["discounted_error"]])
    return across, lines


def details(rows: list[dict[str, Any]]) -> list[str]:
    """The loops, the limits of the coefficient, any note on the optimum, and the method."""
    sentences = []
    for row in rows:
        name = row["shaping"] + audits.on_signal(row)
        if not math.isnan(row["loop_steps"]):
            sentences.append(
                f"With {audits.label(row)}, the best policy stays in a loop of "
                f"{row['loop_steps']:.0f} step{'s' * (row['loop_steps'] != 1)} that earns "
                f"{row['loop_earns']:.3g} a lap from the shaping."
            )
        safe, limit = row.get("coef_safe", math.nan), row.get("coef_limit", math.nan)
        if math.isinf(safe):
            sentences.append(f"With {name}, no coefficient changes the optimum.")
        elif limit == 0:
            sentences.append(f"With {name}, every coefficient tried changes the optimum.")
        elif not math.isnan(safe):
            turn = "no change was found" if math.isnan(limit) else f"it changes from {limit:.5g}"
            sentences.append(f"With {name}, the optimum is kept up to coef {safe:.5g}; {turn}.")
    sentences += [row["note"] for row in rows if isinstance(row["note"], str)]
    if methods := list(dict.fromkeys(row["method"] for row in rows if row["method"])):
        sentences.append(f"Solved on {', then '.join(methods)}.")
    return list(dict.fromkeys(sentences))


def liveliest(paths: Sequence["Path"], count: int) -> list[str]:
    """The numbers of the state that take the most values along `paths`, in their own order."""
    names = list(paths[0].fields)
    variety = {k: len(np.unique(np.concatenate([p.fields[k] for p in paths]))) for k in names}
    best = sorted(names, key=lambda name: -variety[name])[:count]
    return [name for name in names if name in best and (variety[name] > 1 or name == best[0])]


def side_by_side(audit: "Audit", changed: int) -> tuple[list[str], list[list[str]]]:
    """The headers and rows of a table: the optimum's episode, and that of the row `changed`."""
    pair, limit = [audit.paths[0], audit.paths[changed]], audit.task.max_steps
    names = liveliest(pair, 4)

    def length(path: "Path") -> int:
        return min(len(path.actions), limit, sum(path.loop[:2]) if path.loop else limit)

    def cell(path: "Path", step: int) -> str:
        if step > min(len(path.actions), limit):
            return ""
        state = " ".join(f"{name}={path.fields[name][step]:.3g}" for name in names)
        if step == len(path.actions):
            return state + (" (end)" if path.terminated else "")
        action, labels = int(path.actions[step]), audit.task.action_names
        return f"{state}: {labels[action] if action < len(labels) else f'action {action}'}"

    ends = list(map(length, pair))
    parting = np.flatnonzero(pair[0].actions[: min(ends)] != pair[1].actions[: min(ends)])[:1]
    spread = np.linspace(0, max(ends), PATH_ROWS).round().astype(int)
    steps = sorted({*spread.tolist(), *parting.tolist(), *ends})
    label = audits.label(as_rows(audit.table)[changed])
    rows = [[str(step), *(cell(path, step) for path in pair)] for step in steps]
    return ["step", "the optimum", f"with {label}"], rows
