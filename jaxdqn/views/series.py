"""The numbers behind the figures, for the page's live charts and for matplotlib alike."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from jaxdqn.analysis import stats
from jaxdqn.analysis.measures import Combination
from jaxdqn.settings.combination import spell
from jaxdqn.settings.measures import CURVE_COLUMNS
from jaxdqn.views.sections import Section
from jaxdqn.views.verdicts import place

MAX_POINTS = 200  # of a curve; neighbouring evaluations are averaged beyond that
TITLES = {
    "return": "greedy return",
    "td_loss": "TD loss",
    "mean_q": "mean Q",
    "epsilon": "ε",
    "train_return": "true return of training episodes",
    "shaped_return": "shaped return of training episodes",
    "terminated_share": "share of training episodes that terminated",
}

Row = dict[str, Any]  # of the summary


def samples(c: Combination, most: int = MAX_POINTS) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and [CURVE_COLUMNS, points, seeds] from the runs that did not diverge."""
    values = c.curves[~c.diverged].astype(float).T
    starts = np.arange(0, len(c.steps), -(-len(c.steps) // most))
    known = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        means = np.add.reduceat(np.where(known, values, 0), starts, axis=1)
        means /= np.add.reduceat(known, starts, axis=1, dtype=int)
    return np.maximum.reduceat(c.steps, starts), means


def middle(values: np.ndarray) -> np.ndarray:
    """The IQM over the last axis, of those that are not NaN."""
    count, rank = np.isfinite(values).sum(axis=-1, keepdims=True), np.arange(values.shape[-1])
    inside = (rank >= count // 4) & (rank < count - count // 4)
    with np.errstate(invalid="ignore"):
        return np.where(inside, np.sort(values), 0).sum(axis=-1) / inside.sum(axis=-1)


def bands(returns: list[np.ndarray]) -> list[np.ndarray]:
    """The 95% interval [2, points] of each of these [points, seeds], worked out together."""
    alike, found = defaultdict(list), dict[int, np.ndarray]()
    for i, own in enumerate(returns):
        alike[own.shape].append(i)
    for members in alike.values():
        ends = stats.iqm_interval(np.concatenate([returns[i] for i in members]))[1:]
        found |= dict(zip(members, np.split(ends, len(members), axis=1), strict=True))
    return [found[i] for i in range(len(returns))]


def is_shaped(section: Section) -> bool:
    return any(c.settings.shaping != "none" for c in section.ranked)


def earnings(c: Combination) -> tuple[float, float]:
    """The shaped and the true return of training episodes, over the last quarter of training."""
    columns = [CURVE_COLUMNS.index(name) for name in ("shaped_return", "train_return")]
    late = c.curves[~c.diverged, 3 * len(c.steps) // 4 :][..., columns]
    return tuple(middle(late.reshape(-1, 2).T.astype(float)))


def response_axes(section: Section) -> list[str]:
    """Two for a heat map, one for lines, or none."""
    settings = [c.settings for c in section.ranked]
    names = [n for n in section.axes if len({s.get(n) for s in settings} - {None}) > 1]
    numeric = [n for n in names if all(type(s.get(n)) not in (str, bool) for s in settings)]
    numeric.sort(key=lambda name: name != "coef")
    others = [name for name in names if name not in numeric and name != "shaping"]
    return (numeric + others)[:2] if numeric or len(others) > 1 else []


def lines(section: Section, name: str) -> dict[str, list[Row]]:
    """Along the axis `name`, by label. Where it does not apply, a line is one row without it."""
    found, others = defaultdict(list), [other for other in section.axes if other != name]
    for c in sorted(section.ranked, key=lambda c: c.number):
        found[c.settings.label(others)].append(section.summary[c.number])
    return {k: sorted(rows, key=lambda row: _order(row.get(name))) for k, rows in found.items()}


class HeatMap(NamedTuple):
    titles: list[str]  # across, up
    ticks: list[list[str]]
    cells: dict[tuple[int, int], Row]  # by (across, up)
    scale: str


def _order(value: Any) -> tuple[bool, bool, Any]:
    """Sorts an axis that mixes kinds, as `auto` and 0.01: unset, then words, then numbers."""
    return value is not None, not isinstance(value, str), value


def _ticks(places: list[tuple]) -> list[str]:
    """With as few digits as keep them apart."""

    def word(x: Any, digits: int) -> str:
        return spell(float(f"{x:.{digits}g}") if isinstance(x, float) else x) or "none"

    tries = ([" ".join(word(x, n) for x in at) for at in places] for n in (3, 6))
    whole = [" ".join(word(x, 17) for x in at) for at in places]
    return next((ticks for ticks in tries if len(set(ticks)) == len(ticks)), whole)


def heat_map(section: Section, measure: str, across: str, up: str) -> HeatMap:
    """A band of rows for each shaping, since one coefficient means different things to each."""
    rows = [section.summary[c.number] for c in section.ranked]
    names = (across,), ("shaping", up) if "shaping" in section.axes else (up,)
    places = [[tuple(row.get(name) for name in side) for row in rows] for side in names]
    sides = [sorted(set(side), key=lambda at: list(map(_order, at))) for side in places]
    xs, ys = ({at: i for i, at in enumerate(side)} for side in sides)
    best: dict[tuple[int, int], Row] = {}
    for row, x, y in zip(rows, *places, strict=True):
        cell = xs[x], ys[y]
        best[cell] = min(best.get(cell, row), row, key=lambda row: place(row, measure))
    scale = f"{measure} (IQM{', best over the other axes' if len(best) < len(rows) else ''})"
    return HeatMap([", ".join(side) for side in names], list(map(_ticks, sides)), best, scale)
