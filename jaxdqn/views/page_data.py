"""What the page's charts draw, as JSON. web/charts.js is its only reader."""

import json
import math
from typing import Any

import numpy as np

from jaxdqn.analysis.measures import Combination
from jaxdqn.analysis.results import Results
from jaxdqn.settings.combination import spell
from jaxdqn.settings.measures import CURVE_COLUMNS, JUDGED
from jaxdqn.store import audits, searches
from jaxdqn.views import audit_text, evaluation_text, search_text, series, style
from jaxdqn.views.sections import Section
from jaxdqn.views.verdicts import number

MAX_NUMBERS = 800_000  # in all curves; a large study's are averaged down to fit
MIN_POINTS = 4
MAX_SEEDS = 32  # whose own curves are drawn
DIAGNOSTICS = ("td_loss", "mean_q", "terminated_share", "train_return", "shaped_return")

Row = dict[str, Any]


def _plain(values: Any, digits: int = 5) -> Any:
    """Lists, with null for NaN, of so many digits and of more if the values lie close together."""
    values = np.asarray(values, float)
    finite = values[np.isfinite(values)]
    if len(finite) and (spread := np.ptp(finite)):
        digits += max(0, int(math.log10(np.abs(finite).max() / spread)))
    short = [
        float(f"{x:.{digits}g}") if math.isfinite(x) else None for x in values.ravel().tolist()
    ]
    return np.array(short, object).reshape(values.shape).tolist()


def _combinations(sections: list[Section]) -> tuple[dict[int, Row], list[list[int]]]:
    """By number; and the distinct lists of steps, which they refer to."""
    every = [(section, c) for section in sections for c in section.ranked]
    curves = sum(min(len(c.seeds), MAX_SEEDS) + len(DIAGNOSTICS) + 2 for _, c in every)
    most = min(max(MAX_NUMBERS // max(curves, 1), MIN_POINTS), series.MAX_POINTS)
    sampled = [series.samples(c, most) for _, c in every]
    bands = series.bands([columns[0] for _, columns in sampled])
    schedules: dict[tuple, int] = {}
    found = {}
    for (section, c), (steps, columns), band in zip(every, sampled, bands, strict=True):
        middles = dict(zip(CURVE_COLUMNS, series.middle(columns), strict=True))
        shown = DIAGNOSTICS[: None if c.settings.shaping != "none" else -1]
        found[c.number] = {
            "label": c.label,
            "base": section.baselines.get(c.number),
            "colour": section.colours.get(c.number),
            "steps": schedules.setdefault(tuple(steps.tolist()), len(schedules)),
            "iqm": _plain(middles["return"]),
            "more": [_plain(middles[name], 3) for name in shown],
            **_seeds(c, columns[0], band),
        }
    return found, list(map(list, schedules))


def _seeds(c: Combination, returns: np.ndarray, band: np.ndarray) -> Row:
    sound = ~c.diverged
    seeds: Row = {"runs": np.stack([c.runs[sound], c.seeds[sound]], 1).tolist()}
    seeds["scores"] = [_plain(c.counted(name)) for name in JUDGED]
    if sound.sum() > 1:
        seeds |= {"band": _plain(band), "seeds": _plain(returns.T[:MAX_SEEDS], 4)}
    return seeds


def _point(row: Row, measure: str) -> Row:
    y, low, high = _plain([row[f"{measure}_{end}"] for end in ("iqm", "low", "high")])
    return {"id": row["combination"], "y": y, "low": low, "high": high}


def _response(section: Section, measure: str) -> Row | None:
    if len(names := series.response_axes(section)) == 2:
        heat = series.heat_map(section, measure, *names)
        cells = [
            [x, y, row["combination"], _plain(value := row[f"{measure}_iqm"])]
            + [number(value) + "✕" * bool(row["diverged"])]
            for (x, y), row in heat.cells.items()
        ]
        return {"titles": heat.titles, "ticks": heat.ticks, "cells": cells, "y": heat.scale}
    if not names:
        return None
    points = [
        _point(row, measure) | {"x": row.get(names[0]), "line": label}
        for label, rows in series.lines(section, names[0]).items()
        for row in rows
    ]
    return {"x": names[0], "y": f"{measure} (IQM)", "points": points}


def _task(section: Section) -> Row:
    earnings = ([c.number, *_plain(series.earnings(c))] for c in section.ranked)
    return {
        "ranked": [c.number for c in section.ranked],
        "first": (section.leading[1] or section.ranked)[0].number,
        "optimum": section.optimum,
        "responses": list(filter(None, (_response(section, name) for name in JUDGED))),
        "earnings": list(earnings) if series.is_shaped(section) else None,
    }


def _search(trials: list[Row]) -> list[Row]:
    return [
        {
            "x": name,
            "points": [
                {"x": x if isinstance(x, float) else spell(x), "y": t["score"], "seeds": t["seeds"]}
                for t in trials
                if (x := t[name]) is not None
            ],
        }
        for name in search_text.searched(trials)
    ]


def _evaluation(scores: list[Row]) -> list[Row]:
    return [
        {
            "physics": physics,
            "line": label,
            **dict(zip(("y", "low", "high"), _plain(x), strict=True)),
        }
        for label, own in evaluation_text.scores(scores).items()
        for physics, x in own.items()
    ]


def _regret(audit: list[Row]) -> Row | None:
    across, lines = audit_text.regret_lines(audit)
    points = [
        {"line": name, "x": x, "y": y, "low": low, "high": high}
        for name, own in lines.items()
        for x, cost, error in own
        for y, low, high in [_plain([cost, cost - error, cost + error])]
    ]
    return (
        {"x": across, "y": "discounted return lost", "points": points} if len(points) > 1 else None
    )


def as_json(results: Results, sections: list[Section]) -> str:
    """Safe inside a script element: no `<` is left in it."""
    combinations, schedules = _combinations(sections)
    audit = audits.of_tasks(results.folder, results.manifest.combinations)
    data = {
        "combinations": combinations,
        "schedules": schedules,
        "tasks": list(map(_task, sections)),
        "colours": style.COLOURS,
        "measures": list(JUDGED),
        "diagnostics": [series.TITLES[name] for name in DIAGNOSTICS],
        "search": _search(searches.read(results.folder / searches.TRIALS)),
        "evaluation": _evaluation(searches.read(results.folder / searches.EVALUATION)),
        "regret": _regret(audit),
    }
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
