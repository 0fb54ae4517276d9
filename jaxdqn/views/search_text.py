"""A search in words and in a picture: its plan, its winners, and what mattered."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdqn.settings.combination import spell
from jaxdqn.settings.space import Point, Space, Spending
from jaxdqn.store import searches
from jaxdqn.views.verdicts import with_interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BINS = 6


def plan(space: Space, spending: Spending) -> str:
    each = f" for each of {len(space.arms)} arms" if len(space.arms) > 1 else ""
    if listed := space.listed(spending.candidates):
        spending = spending.having_tried(len(listed))
    return (
        f"Searching {', '.join([*space.lists, *space.ranges])}{each}: "
        f"{spending.candidates} candidates, {spending.racing} more runs for the best "
        f"{spending.finalists}, then a confirmation."
    )


def arm(point: Point) -> str:
    return "".join(f"{name}={spell(value)}: " for name, value in point.items())


def searched(trials: list[dict[str, Any]]) -> list[str]:
    return [name for row in trials[:1] for name in row if name not in ("seeds", "score")]


def _column(trials: list[dict[str, Any]], name: str) -> tuple[list[Any], np.ndarray]:
    """A setting's values where it had an effect, and those trials' scores; NaN if one diverged."""
    rows = [row for row in trials if row[name] is not None]
    return [row[name] for row in rows], np.array([row["score"] for row in rows], float)


def mattered(trials: list[dict[str, Any]]) -> dict[str, float]:
    """For each setting alone, the share of the variance in the trials' ranks that it explains."""
    shares = {}
    for name in searched(trials):
        values, scores = _column(trials, name)
        scores = np.nan_to_num(scores, nan=-np.inf)
        ranks = sum(np.searchsorted(np.sort(scores), scores, side) for side in ("left", "right"))  # type: ignore[call-overload]
        groups = np.unique(list(map(str, values)), return_inverse=True)[1]
        if len(set(values)) > BINS and all(isinstance(x, float) for x in values):
            groups = np.searchsorted(np.sort(values), values) * BINS // len(values)
        if len(values) > (count := len(set(groups))) and np.var(ranks):
            within = sum(np.var(ranks[groups == g]) * (groups == g).sum() for g in set(groups))  # type: ignore[index]
            shares[name] = max(0.0, 1 - within / (len(values) - count) / np.var(ranks, ddof=1))
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))


def _score(row: dict[str, Any]) -> str:
    score, low, high = np.array([row["score"], row["low"], row["high"]], float)
    return with_interval(score, low, high)


def findings(folder: Path) -> list[tuple[str, str]]:
    """Leads and their sentences; none unless the folder holds a search."""
    lines = [
        (
            "Winner",
            f"{row['label']}, with {row['measure']} {_score(row)} on {row['seeds']:.0f} seeds "
            "that the search never used (a t-interval, usually wider than the table's).",
        )
        for row in searches.read(folder / searches.BEST)
    ]
    if lines and len(shares := mattered(searches.read(folder / searches.TRIALS))) > 1:
        listed = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
        lines.append(
            ("What mattered", f"the share of the trials' ranking that each explains is {listed}.")
        )
    return lines


def responses(trials: list[dict[str, Any]]) -> "Figure":
    """Every trial's score against each searched setting. The finalists are marked."""
    from matplotlib.figure import Figure

    from jaxdqn.views import style

    names = searched(trials)
    across = min(len(names), 3)
    down = -(-len(names) // across)
    made = Figure(figsize=(max(3.2 * across, 4.5), 2.9 * down + 0.3), layout="constrained")
    keys: dict[str, Any] = {}
    for i, name in enumerate(names):
        ax, (values, scores) = (
            style.axes(made.add_subplot(down, across, i + 1)),
            _column(trials, name),
        )
        numeric = all(isinstance(x, float) for x in values)
        raced = np.array([row["seeds"] > 1 for row in trials if row[name] is not None], bool)
        x = np.array(values if numeric else [style.plain(spell(x), 18) for x in values])
        sound = np.isfinite(scores)
        for chosen, size, colour, label in (
            (sound & ~raced, 10, style.COLOURS[0], "one seed"),
            (sound & raced, 30, style.COLOURS[3], "finalist: IQM of more seeds"),
        ):
            if chosen.any():
                keys[label] = ax.scatter(x[chosen], scores[chosen], size, colour)
        if not sound.all():
            foot = np.full((~sound).sum(), 0.02)
            (keys["diverged"],) = ax.plot(x[~sound], foot, "kx", transform=ax.get_xaxis_transform())
        if numeric:
            style.log_x_if_wide(ax, values)
        ax.set(xlabel=style.plain(name), ylabel="" if i % across else "score in the search")
    made.legend(keys.values(), keys.keys(), loc="outside lower center", ncols=3, frameon=False)
    return made
