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
    "Each cell: the mean return on the same episodes. For a combination it is the IQM of its kept "
    "networks, with a 95% interval over seeds."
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
        # The error of the episodes is left out: all cells share it, so it would hide differences.
        return tuple(stats.iqm_interval(np.array([[row["return"] for row in own]]))[:, 0])

    return {label: {k: cell(x) for k, x in own.items()} for label, own in groups.items()}


def scores(rows: list[dict[str, Any]]) -> dict[str, dict[str, tuple[float, float, float]]]:
    """By combination or controller, and then by physics: the return and its interval."""
    return {k: {_name(p): x for p, x in own.items()} for k, own in _cells(rows).items()}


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
    cells = list(_cells(rows).items())[-len(style.COLOURS) :]
    for i, (label, own) in enumerate(cells):
        x, (mean, low, high) = [places.index(k) for k in own], np.array([*own.values()]).T
        errors = np.abs(np.nan_to_num([mean - low, high - mean]))
        beside = np.array(x) + 0.5 * ((i + 0.5) / len(cells) - 0.5)
        look: dict[str, Any] = {
            "color": style.COLOURS[i],
            "marker": style.MARKERS[i],
            "linestyle": "none",
        }
        entries[label] = ax.errorbar(beside, mean, errors, capsize=3, **look)
    shown = range(0, len(places), -(-len(places) // 9))
    names = sorted({name for physics in places for name, _ in physics})
    ticks = [
        "\n".join(spell(own[name]) if name in own else "default" for name in names) or "as trained"
        for own in (dict(places[i]) for i in shown)
    ]
    ax.set_xticks(shown, [style.plain(t.replace("random:", "")) for t in ticks], fontsize="small")
    ax.set_xlabel(", ".join(map(style.plain, names)))
    ax.set_ylabel("return")
    style.legend(ax, entries)
    return ax
