"""An evaluation as a table and as a picture."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdqn.analysis import stats
from jaxdqn.settings.combination import spell
from jaxdqn.views.verdicts import with_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CAPTION = (
    "Each cell: the IQM of a combination's kept networks, with its 95% interval over seeds; for a "
    "controller or a single run, the mean with its 95% interval over episodes."
)


def _physics(row: dict[str, Any]) -> tuple:
    given = sorted(name for name in row if name.startswith("env.") and row[name] is not None)
    return tuple((name.removeprefix("env."), row[name]) for name in given)


def identity(row: dict[str, Any]) -> tuple:
    return row["agent"], _name(_physics(row))


def _name(physics: tuple) -> str:
    return " ".join(f"{name}={spell(x)}" for name, x in physics) or "as trained"


def _cells(rows: list[dict[str, Any]]) -> dict[str, dict[tuple, tuple[float, float, float]]]:
    groups: dict[str, dict[tuple, list]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        groups[row["label"]][_physics(row)].append(row)

    def cell(own: list[dict[str, Any]]) -> tuple[float, float, float]:
        if len(own) > 1:
            return tuple(stats.iqm_interval(np.array([[row["return"] for row in own]]))[:, 0])
        mean, half = (
            own[0]["return"],
            1.96 * (np.nan if own[0]["error"] is None else own[0]["error"]),
        )
        return mean, mean - half, mean + half

    return {label: {k: cell(x) for k, x in own.items()} for label, own in groups.items()}


def table(rows: list[dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """A row for each physics, and a column for each combination or controller."""
    cells = _cells(rows)
    body = [
        [
            _name(physics),
            *(with_interval(*own[physics]) if physics in own else "" for own in cells.values()),
        ]
        for physics in dict.fromkeys(map(_physics, rows))
    ]
    return ["physics", *cells], body


def draw(rows: list[dict[str, Any]], ax: "Axes | None" = None) -> "Axes":
    """The return on each physics."""
    from jaxdqn.views import style

    ax, places, entries = style.axes(ax), list(dict.fromkeys(map(_physics, rows))), {}
    for i, (label, own) in enumerate(list(_cells(rows).items())[-len(style.COLOURS) :]):
        x, (mean, low, high) = [places.index(k) for k in own], np.array([*own.values()]).T
        errors = np.abs(np.nan_to_num([mean - low, high - mean]))
        entries[label] = ax.errorbar(
            x, mean, errors, color=style.COLOURS[i], marker=style.MARKERS[i], capsize=3
        )
    shown = range(0, len(places), -(-len(places) // 9))
    ax.set_xticks(
        shown, [style.plain(_name(places[i])).replace(" ", "\n") for i in shown], fontsize="x-small"
    )
    ax.set_ylabel("return")
    style.legend(ax, entries)
    return ax
