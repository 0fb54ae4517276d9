"""An audit's figures."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxdqn.store import audits
from jaxdqn.store.files import as_rows
from jaxdqn.views import style
from jaxdqn.views.audit_text import liveliest, regret_lines

if TYPE_CHECKING:
    from jaxdqn.exact.auditor import Audit

MAX_MAPS = 12
MAX_PATHS = 4


def regret(audit: "Audit", ax: Axes | None = None) -> Axes:
    """An audit's discounted regret against the coefficient, with its error as bars.

    If there is one coefficient and a --param varies, it is against that.
    """
    ax, entries = style.axes(ax), {}
    across, lines = regret_lines(as_rows(audit.table))
    for i, (name, points) in enumerate(lines.items()):
        coef, cost, error = np.array(points).T
        colour, marker = style.COLOURS[i % 7], style.MARKERS[i % 7]
        entries[name] = ax.errorbar(coef, cost, error, color=colour, marker=marker, capsize=3)
    ax.axhline(0, color=style.FAINT, linewidth=1, zorder=0)
    style.log_x_if_wide(ax, [x for points in lines.values() for x, *_ in points])
    ax.set(xlabel=style.plain(across), ylabel="discounted return lost to shaping")
    style.legend(ax, entries)
    return ax


def policies(audit: "Audit") -> Figure:
    """The optimal policies side by side: the unshaped one, and an even pick of the others."""
    assert audit.maps is not None
    rows, ranges = as_rows(audit.table), audit.task.state_ranges
    solved = np.flatnonzero(np.isfinite(audit.table["true_return"]))
    shown = solved[np.unique(np.linspace(0, len(solved) - 1, MAX_MAPS).round().astype(int))]
    across = min(len(shown), 4)
    down = -(-len(shown) // across)
    made = Figure(figsize=(max(2.6 * across, 4), 2.5 * down + 0.5), layout="constrained")
    colours, patches = style.action_colours(audit.task.num_actions, audit.task.action_names)
    for place, i in enumerate(shown):
        ax = made.add_subplot(down, across, place + 1)
        ax.imshow(
            colours[audit.maps[i]], origin="lower", extent=(*ranges[0], *ranges[1]), aspect="auto"
        )
        title = f"{style.plain(audits.label(rows[i]), 34)}\nreturn {rows[i]['true_return']:.4g}"
        ax.set_title(title, fontsize="small")
        ax.set(xlabel=ranges._fields[0], ylabel="" if place % across else ranges._fields[1])
        ax.tick_params(labelsize="x-small")
    made.legend(handles=patches, loc="outside lower center", ncols=7, frameon=False)
    return made


def paths(audit: "Audit") -> Figure:
    """One episode of the optimum beside one of each shaping that changes it, with any loop marked.

    They are drawn in the plane of the two numbers that vary most, or as one number against time.
    """
    rows = as_rows(audit.table)
    changed = [i for i, row in enumerate(rows) if audits.changes(row)]
    shown = [0, *changed[:: -(-len(changed) // (MAX_PATHS - 1))]]
    names = liveliest([audit.paths[i] for i in shown], 2)
    made = Figure(figsize=(2.8 * len(shown) + 0.5, 3.3), layout="constrained")
    for ax, i in zip(made.subplots(1, len(shown), sharex=True, sharey=True), shown, strict=True):
        path, limit = audit.paths[i], audit.task.max_steps
        columns = [np.arange(len(path.actions) + 1), *(path.fields[name] for name in names)]
        x, y = columns[-2:]
        ax.plot(x[: limit + 1], y[: limit + 1], color=style.COLOURS[0], linewidth=1.2)
        ax.plot(x[0], y[0], "o", color=style.BASELINE, label="start")
        if path.terminated and len(path.actions) <= limit:
            ax.plot(x[-1], y[-1], "*", color=style.COLOURS[2], markersize=12, label="end")
        if loop := path.loop:
            first = loop.first if len(names) == 2 else min(loop.first, max(limit - loop.steps, 0))
            lap = slice(first, first + loop.steps + 1)
            ax.plot(x[lap], y[lap], ".-", color=style.COLOURS[3], label="loop that earns the bonus")
        title = f"{style.plain(audits.label(rows[i]), 34)}\nreturn {rows[i]['true_return']:.4g}"
        ax.set_title(title, fontsize="small")
        across, up = (style.plain(name) for name in ["step", *names][-2:])
        style.axes(ax).set(xlabel=across, ylabel="" if i else up)
    keys = {str(line.get_label()): line for ax in made.axes for line in ax.lines[1:]}
    made.legend(keys.values(), keys, loc="outside lower center", ncols=3, frameon=False)
    return made
