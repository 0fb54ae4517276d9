"""A study's figures. Each function draws on the matplotlib `ax` it is given, and returns it."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import EngFormatter

from jaxdqn.analysis import stats
from jaxdqn.analysis.measures import Combination
from jaxdqn.analysis.results import Results
from jaxdqn.errors import InputError, unknown
from jaxdqn.settings.baseline import pair_with_baselines
from jaxdqn.settings.combination import spell
from jaxdqn.settings.measures import CURVE_COLUMNS, MEASURES
from jaxdqn.store import audits
from jaxdqn.views import style
from jaxdqn.views.audit_plots import regret
from jaxdqn.views.run_plots import episode, evaluations, policy_map
from jaxdqn.views.verdicts import number, place

__all__ = [
    "curves",
    "episode",
    "evaluations",
    "exploitation",
    "policy_map",
    "regret",
    "response",
    "spread",
]

MAX_SPREAD = 24  # combinations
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


def _ranked(results: Results, measure: str = "auc") -> list[Combination]:
    pairs = zip(results.summary_rows, results.combinations, strict=True)
    return [c for _, c in sorted(pairs, key=lambda pair: place(pair[0], measure))]


def _name(c: Combination) -> str:
    return c.label + (f" ({c.diverged.sum()}/{len(c.seeds)} diverged)" if c.divergence else "")


def _featured(results: Results) -> list[tuple[Combination, str, str]]:
    """The best one's baseline and the best few, each with its colour and marker."""
    manifest, ranked = results.manifest, _ranked(results)
    pairs = pair_with_baselines(manifest.combinations, manifest.axes, manifest.baseline)
    base = next((pairs[c.number] for c in ranked if c.number in pairs), None)
    best = [c for c in ranked if c.number != base][: len(style.COLOURS)]
    best.sort(key=lambda c: c.number)
    first = [(c, style.BASELINE, "*") for c in ranked if c.number == base]
    return first + list(zip(best, style.COLOURS, style.MARKERS, strict=False))


def _draw_optimum(results: Results, line: Any) -> dict[str, Any]:
    """The optimal return, from the task or an audit in the folder, if the study has just one."""
    manifest = results.manifest
    audited = {row["env"]: row["optimal_return"] for row in audits.read(results.folder)}
    known: set[Any] = {
        audited.get(c.task_label) if task["optimal_return"] is None else task["optimal_return"]
        for c, task in zip(manifest.combinations, manifest.tasks, strict=True)
    }
    if len(known) != 1 or None in known:
        return {}
    optimum = known.pop()
    drawn = line(optimum, color="#666666", linestyle=":", linewidth=1.2)
    return {f"optimum {number(optimum)}": drawn}


def _samples(c: Combination, column: str) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and [points, seeds] of a column, from the runs that did not diverge."""
    values = c.curves[~c.diverged, :, CURVE_COLUMNS.index(column)].astype(float)
    starts = np.arange(0, len(c.steps), -(-len(c.steps) // MAX_POINTS))
    known = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        means = np.add.reduceat(np.where(known, values, 0), starts, axis=1)
        means /= np.add.reduceat(known, starts, axis=1, dtype=int)
    return np.maximum.reduceat(c.steps, starts), means.T


def _middle(samples: np.ndarray) -> np.ndarray:
    """The IQM at each point, over the seeds that have a value there."""
    if samples.size and np.isfinite(samples).all():
        return stats.iqm(samples)
    known = [row[np.isfinite(row)] for row in samples]
    return np.array([stats.iqm(row) if len(row) else np.nan for row in known])


def curves(results: Results, ax: Axes | None = None, column: str = "return") -> Axes:
    """The IQM over seeds against env steps: of the return, with 95% bands, or of a diagnostic.

    The baseline and the seven best combinations are in colour, and any others in grey.
    """
    if column not in CURVE_COLUMNS:
        raise unknown("column", column, CURVE_COLUMNS)
    ax, featured = style.axes(ax), _featured(results)
    entries: dict[str, Any] = {}
    if column == "return":
        shown = {c.number for c, *_ in featured}
        rest = [_samples(c, column) for c in results.combinations if c.number not in shown]
        lines = [np.column_stack([steps, _middle(samples)]) for steps, samples in rest]
        if lines:
            grey = LineCollection(lines, colors=style.FAINT, linewidths=0.5, alpha=0.5)
            entries[f"{len(lines):,} others"] = ax.add_collection(grey)
    for c, colour, marker in featured:
        steps, samples = _samples(c, column)
        every = max(1, len(steps) // 8)
        (entries[_name(c)],) = ax.plot(
            steps, _middle(samples), color=colour, marker=marker, markevery=every, markersize=4
        )
        if column == "return":
            _, low, high = stats.iqm_interval(samples)
            ax.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
    if column == "return":
        entries |= _draw_optimum(results, ax.axhline)
    if column == "td_loss" and any((np.asarray(x.get_ydata()) > 0).any() for x in ax.lines):
        ax.set_yscale("log")
    ax.set(xlabel="env steps", ylabel=TITLES[column])
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    style.legend(ax, entries)
    return ax


def exploitation(results: Results, ax: Axes | None = None) -> Axes:
    """True against shaped return over the last quarter of training, a point for each combination.

    A point far right and low belongs to an agent that collects its bonus and neglects the task.
    """
    ax, entries = style.axes(ax), {}
    marks = {c.number: (colour, marker) for c, colour, marker in _featured(results)}
    columns = [CURVE_COLUMNS.index(name) for name in ("shaped_return", "train_return")]
    others = []
    for c in results.combinations:
        late = c.curves[~c.diverged, 3 * len(c.steps) // 4 :][..., columns]
        x, y = _middle(late.reshape(-1, 2).T)
        if c.number in marks:
            colour, marker = marks[c.number]
            entries[_name(c)] = ax.scatter(x, y, color=colour, marker=marker, s=55, zorder=3)
        else:
            others.append((x, y))
    if others:
        xs, ys = zip(*others, strict=True)
        entries[f"{len(others):,} others"] = ax.scatter(xs, ys, color=style.FAINT, s=14)
    ax.set(xlabel=TITLES["shaped_return"], ylabel=TITLES["train_return"])
    style.legend(ax, entries)
    return ax


def spread(results: Results, ax: Axes | None = None, measure: str = "kept_return") -> Axes:
    """Every seed as a dot, and the IQM with its 95% interval, for the best combinations."""
    if measure not in MEASURES:
        raise unknown("measure", measure, MEASURES)
    ax, ranked = style.axes(ax), _ranked(results, measure)
    base = {c.number for c, colour, _ in _featured(results) if colour == style.BASELINE}
    shown = [c for i, c in enumerate(ranked) if i < MAX_SPREAD or c.number in base]
    rows = {row["combination"]: row for row in results.summary_rows}
    for y, c in enumerate(shown):
        values = c.counted(measure)
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
        ax.plot(values, y + jitter, ".", color=style.COLOURS[0], alpha=0.45)
        iqm, low, high = (rows[c.number][f"{measure}_{end}"] for end in ("iqm", "low", "high"))
        ax.plot([low, iqm, high], [y] * 3, "|-", color=style.BASELINE, markevery=[1], markersize=12)
    ax.set_yticks(range(len(shown)), [style.plain(_name(c), 36) for c in shown], fontsize="small")
    ax.set_ylim(len(shown) - 0.5, -0.5)
    cut = f", best {MAX_SPREAD} of {len(ranked):,}" if len(shown) < len(ranked) else ""
    ax.set_xlabel(measure + cut)
    if measure.endswith("return"):
        style.legend(ax, _draw_optimum(results, ax.axvline))
    return ax


def response_axes(results: Results) -> list[str]:
    """The axes that `response` uses: two for a heat map, one for lines, or none."""
    names, combinations = results.manifest.axes, results.manifest.combinations
    numeric = [n for n in names if all(type(c.get(n)) not in (str, bool) for c in combinations)]
    numeric.sort(key=lambda name: name != "coef")
    others = [name for name in names if name not in numeric and name != "shaping"]
    return (numeric + others)[:2] if numeric or len(others) > 1 else []


def response(results: Results, ax: Axes | None = None, measure: str = "auc") -> Axes:
    """A measure's IQM against the coefficient or another number; for two axes, a heat map."""
    if measure not in MEASURES:
        raise unknown("measure", measure, MEASURES)
    names = response_axes(results)
    if not names:
        raise InputError("This study has no numeric axis to plot against.")
    ax = style.axes(ax)
    if len(names) == 2:
        return _heat_map(results, ax, measure, *names)
    (name,), lines, entries = names, defaultdict(list), {}
    others = [other for other in results.manifest.axes if other != name]
    for c, row in zip(results.combinations, results.summary_rows, strict=True):
        ends = [row[f"{measure}_{end}"] for end in ("iqm", "low", "high")]
        lines[c.settings.label(others)].append([row.get(name), *ends, row["diverged"]])
    seen: list[float] = []
    for i, (label, points) in enumerate(lines.items()):
        table = np.array(points, float)
        x, iqm, low, high, diverged = table[table[:, 0].argsort()].T
        if np.isnan(x).all():  # the axis does not apply, as the coefficient with no shaping
            label += " (runs diverged)" * bool(diverged[0])
            entries[label] = ax.axhline(iqm[0], color=style.BASELINE, linewidth=1.2)
            ax.axhspan(low[0], high[0], color=style.BASELINE, alpha=0.08, linewidth=0)
            continue
        colour, marker = style.COLOURS[i % 7], style.MARKERS[i % 7]
        (entries[label],) = ax.plot(x, iqm, color=colour, marker=marker, markersize=4)
        ax.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
        seen += list(x[np.isfinite(x)])
        for at in x[diverged > 0]:
            entries["runs diverged"] = ax.axvline(at, color=style.FAINT, linestyle="--")
    style.log_x_if_wide(ax, seen)
    ax.set(xlabel=style.plain(name), ylabel=f"{measure} (IQM)")
    style.legend(ax, entries | (_draw_optimum(results, ax.axhline) if "return" in measure else {}))
    return ax


def _order(value: Any) -> tuple[bool, bool, Any]:
    """Sorts an axis that mixes kinds, as `auto` and 0.01: unset, then words, then numbers."""
    return value is not None, not isinstance(value, str), value


def _heat_map(results: Results, ax: Axes, measure: str, across: str, up: str) -> Axes:
    """A band of rows for each shaping, since one coefficient means different things to each."""
    rows, banded = results.summary_rows, "shaping" in results.manifest.axes
    names = (across,), ("shaping", up) if banded else (up,)
    places = [[tuple(row.get(name) for name in side) for row in rows] for side in names]
    xs, ys = (sorted(set(side), key=lambda p: list(map(_order, p))) for side in places)
    best: dict[tuple[int, int], dict[str, Any]] = {}
    for row, x, y in zip(rows, *places, strict=True):
        cell = ys.index(y), xs.index(x)
        best[cell] = min(best.get(cell, row), row, key=lambda row: place(row, measure))
    cells = np.full((len(ys), len(xs)), np.nan)
    for cell, row in best.items():
        cells[cell] = row[f"{measure}_iqm"]
    image = ax.imshow(cells, origin="lower", aspect="auto", cmap="cividis")
    shared = len(set(zip(*places, strict=True))) < len(rows)
    title = f"{measure} (IQM{', best over the other axes' if shared else ''})"
    ax.figure.colorbar(image, ax=ax, label=title)
    if marked := [cell[::-1] for cell, row in best.items() if row["diverged"]]:
        crosses = ax.scatter(*np.transpose(marked), marker="x", color=style.COLOURS[3])
        style.legend(ax, {"runs diverged": crosses})

    def short(x: Any) -> str:
        return style.plain(f"{x:.3g}" if isinstance(x, float) else spell(x) or "none", 16)

    for axis, values, side, most in ((ax.xaxis, xs, names[0], 8), (ax.yaxis, ys, names[1], 16)):
        ticks = range(0, len(values), -(-len(values) // most))
        axis.set_ticks(ticks, [" ".join(map(short, values[i])) for i in ticks], fontsize="small")
        axis.set_label_text(style.plain(", ".join(side)))
    return ax
