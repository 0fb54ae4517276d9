"""A study's figures. Each function draws on the matplotlib `ax` it is given, and returns it.

A figure shows one `task`, by default the study's first.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxdqn.analysis.measures import Combination
from jaxdqn.analysis.results import Results
from jaxdqn.errors import InputError, unknown
from jaxdqn.settings.measures import CURVE_COLUMNS, MEASURES
from jaxdqn.views import series, style
from jaxdqn.views.audit_plots import regret
from jaxdqn.views.run_plots import episode, evaluations, policy_map
from jaxdqn.views.sections import FEATURED, Section, section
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
MAX_WRITTEN = 10, 20  # cells of a heat map, across and up, in which the values fit
DASHES = ("-", "--", "-.", ":")


def _begin(results: Results, task: str | None, ax: Axes | None) -> tuple[Section, Axes]:
    own, ax = section(results, task), style.axes(ax)
    if len(own.ranked) < len(results.combinations):
        ax.set_title(style.plain(own.name))
    return own, ax


def _name(own: Section, c: Combination) -> str:
    notes = ["baseline"] if own.baselines.get(c.number) == c.number else []
    notes += [f"{c.diverged.sum()}/{len(c.seeds)} diverged"] if c.divergence else []
    return c.label + (f" ({', '.join(notes)})" if notes else "")


def _featured(own: Section) -> list[tuple[Combination, str, str]]:
    """The leading family's baseline and best few, each with its colour and marker."""
    base, family = own.leading
    best = sorted(family[:FEATURED], key=lambda c: c.number)
    first = [(base, style.BASELINE, "*")] if base else []
    return first + list(zip(best, style.COLOURS, style.MARKERS, strict=False))


def _optimum(own: Section, line: Any) -> dict[str, Any]:
    if own.optimum is None:
        return {}
    drawn = line(own.optimum, color="#666666", linestyle=":", linewidth=1.2)
    return {f"optimum {number(own.optimum)}": drawn}


def curves(
    results: Results, ax: Axes | None = None, column: str = "return", task: str | None = None
) -> Axes:
    """The IQM over seeds against env steps: of the return, with 95% bands, or of a diagnostic.

    It shows the best combination's baseline, and the best seven that are compared with that.
    """
    if column not in CURVE_COLUMNS:
        raise unknown("column", column, CURVE_COLUMNS)
    own, ax = _begin(results, task, ax)
    entries: dict[str, Any] = {}
    for c, colour, marker in (featured := _featured(own)):
        steps, every_column = series.samples(c)
        samples, every = every_column[CURVE_COLUMNS.index(column)], max(1, len(steps) // 8)
        (entries[_name(own, c)],) = ax.plot(
            steps, series.middle(samples), color=colour, marker=marker, markevery=every, ms=4
        )
        if column == "return":
            ax.fill_between(steps, *series.bands([samples])[0], color=colour, alpha=0.15, lw=0)
    if column == "return":
        entries |= _optimum(own, ax.axhline)
    if column == "td_loss" and any((np.asarray(x.get_ydata()) > 0).any() for x in ax.lines):
        ax.set_yscale("log")
    cut = f"\n{len(featured)} of {len(own.ranked):,} combinations"
    ax.set(xlabel="env steps" + cut * (len(featured) < len(own.ranked)))
    ax.set(ylabel=series.TITLES[column])
    style.whole_steps(ax)
    style.legend(ax, entries)
    return ax


def exploitation(results: Results, ax: Axes | None = None, task: str | None = None) -> Axes:
    """True against shaped return over the last quarter of training, a point for each combination.

    A point far right and low belongs to an agent that collects its bonus and neglects the task.
    """
    own, ax = _begin(results, task, ax)
    entries = {
        _name(own, c): ax.scatter(*series.earnings(c), color=colour, marker=marker, s=55, zorder=3)
        for c, colour, marker in _featured(own)
    }
    if others := [series.earnings(c) for c in own.ranked if _name(own, c) not in entries]:
        xs, ys = zip(*others, strict=True)
        entries[f"{len(others):,} others"] = ax.scatter(xs, ys, 14, style.FAINT)
    ax.set(xlabel=series.TITLES["shaped_return"], ylabel=series.TITLES["train_return"])
    style.legend(ax, entries)
    return ax


def spread(
    results: Results, ax: Axes | None = None, measure: str = "kept_return", task: str | None = None
) -> Axes:
    """Every seed as a dot, and the IQM with its 95% interval, for the best combinations."""
    if measure not in MEASURES:
        raise unknown("measure", measure, MEASURES)
    own, ax = _begin(results, task, ax)
    ranked = sorted(own.ranked, key=lambda c: place(own.summary[c.number], measure))
    colours, base = {c.number: colour for c, colour, _ in _featured(own)}, own.leading[0]
    shown = [c for i, c in enumerate(ranked) if i < MAX_SPREAD or c is base]
    for y, c in enumerate(shown):
        values = c.counted(measure)
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
        ax.plot(values, y + jitter, ".", color=colours.get(c.number, "#777777"), alpha=0.45)
        ends = [own.summary[c.number][f"{measure}_{end}"] for end in ("low", "iqm", "high")]
        ax.plot(ends, [y] * 3, "|-", color=style.BASELINE, markevery=[1], markersize=12)
    labels = [style.plain(_name(own, c), 44) for c in shown]
    ax.set_yticks(range(len(shown)), labels, fontsize="small")
    ax.set_ylim(len(shown) - 0.5, -0.5)
    cut = f", best {MAX_SPREAD} of {len(ranked):,}" if len(shown) < len(ranked) else ""
    ax.set_xlabel(measure + cut)
    if measure.endswith("return"):
        style.legend(ax, _optimum(own, ax.axvline))
    return ax


def response(
    results: Results, ax: Axes | None = None, measure: str = "auc", task: str | None = None
) -> Axes:
    """A measure's IQM against the coefficient or another number; for two axes, a heat map.

    Its lines differ by marker and dash, since a colour stands for one combination elsewhere.
    """
    if measure not in MEASURES:
        raise unknown("measure", measure, MEASURES)
    if not (names := series.response_axes(section(results, task))):
        raise InputError("This study has no numeric axis to plot against.")
    own, ax = _begin(results, task, ax)
    if len(names) == 2:
        return _heat_map(series.heat_map(own, measure, *names), ax, measure)
    (name,), entries, seen = names, dict[str, Any](), list[float]()
    columns = (name, *(f"{measure}_{end}" for end in ("iqm", "low", "high")), "diverged")
    for i, (label, rows) in enumerate(series.lines(own, name).items()):
        x, iqm, low, high, diverged = np.array([list(map(r.get, columns)) for r in rows], float).T
        look: dict[str, Any] = {"color": style.BASELINE, "linestyle": DASHES[i % 4], "lw": 1.2}
        if np.isnan(x).all():  # the axis does not apply, as the coefficient with no shaping
            entries[label + " (runs diverged)" * bool(diverged[0])] = ax.axhline(iqm[0], **look)
            ax.axhspan(low[0], high[0], color=style.BASELINE, alpha=0.08, linewidth=0)
            continue
        (entries[label],) = ax.plot(x, iqm, marker=style.MARKERS[i % 7], markersize=5, **look)
        ax.fill_between(x, low, high, color=style.BASELINE, alpha=0.12, linewidth=0)
        seen += list(x[np.isfinite(x)])
        for at in x[diverged > 0]:
            entries["runs diverged"] = ax.axvline(at, color=style.FAINT, linestyle="--")
    style.log_x_if_wide(ax, seen)
    ax.set(xlabel=style.plain(name), ylabel=f"{measure} (IQM)")
    style.legend(ax, entries | (_optimum(own, ax.axhline) if "return" in measure else {}))
    return ax


def _heat_map(heat: series.HeatMap, ax: Axes, measure: str) -> Axes:
    values = np.full([len(ticks) for ticks in heat.ticks], np.nan)
    for cell, row in heat.cells.items():
        values[cell] = row[f"{measure}_iqm"]
    image = ax.imshow(values.T, origin="lower", aspect="auto", cmap="cividis")
    ax.figure.colorbar(image, ax=ax, label=heat.scale)
    if np.less_equal(values.shape, MAX_WRITTEN).all():
        middle = sum(image.get_clim()) / 2
        for cell in (cell for cell in heat.cells if np.isfinite(values[cell])):
            ink = "white" if values[cell] < middle else "black"
            ax.text(*cell, number(values[cell]), color=ink, ha="center", va="center", size=7)
    if marked := [cell for cell, row in heat.cells.items() if row["diverged"]]:
        crosses = ax.scatter(*np.transpose(marked) + 0.3, marker="x", color="red")
        style.legend(ax, {"runs diverged": crosses})
    for axis, ticks, title, most in zip(
        (ax.xaxis, ax.yaxis), heat.ticks, heat.titles, MAX_WRITTEN, strict=True
    ):
        shown = range(0, len(ticks), -(-len(ticks) // most))
        axis.set_ticks(shown, [style.plain(ticks[i], 24) for i in shown], fontsize="small")
        axis.set_label_text(style.plain(title))
    return ax
