"""An audit's figures."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxdqn.store import audits
from jaxdqn.store.files import as_rows
from jaxdqn.views import style

if TYPE_CHECKING:
    from jaxdqn.host.auditor import Audit

MAX_MAPS = 12


def regret(audit: "Audit", ax: Axes | None = None) -> Axes:
    """An audit's regret against the coefficient, with its numerical error as bars."""
    ax, lines, entries = style.axes(ax), defaultdict(list), {}
    rows = as_rows(audit.table)[1:]
    for row in rows:
        name = row["shaping"] + (f" on {row['signal']}" if row["signal"] else "")
        lines[name].append([row["coef"], row["regret"], row["error"]])
    for i, (name, points) in enumerate(lines.items()):
        coef, cost, error = np.array(sorted(points)).T
        colour, marker = style.COLOURS[i % 7], style.MARKERS[i % 7]
        entries[name] = ax.errorbar(coef, cost, error, color=colour, marker=marker, capsize=3)
    ax.axhline(0, color=style.FAINT, linewidth=1, zorder=0)
    style.log_x_if_wide(ax, [row["coef"] for row in rows])
    ax.set(xlabel="coef", ylabel="regret: return lost to shaping")
    style.legend(ax, entries)
    return ax


def policies(audit: "Audit") -> Figure:
    """The optimal policies side by side: the unshaped one, and an even pick of the others."""
    assert audit.maps is not None
    rows, ranges = as_rows(audit.table), audit.task.state_ranges
    shown = np.unique(np.linspace(0, len(rows) - 1, MAX_MAPS).round().astype(int))
    across = min(len(shown), 4)
    down = -(-len(shown) // across)
    made = Figure(figsize=(max(2.6 * across, 4), 2.5 * down + 0.5), layout="constrained")
    colours, patches = style.action_colours(audit.task.num_actions, audit.task.action_names)
    for place, i in enumerate(shown):
        ax = made.add_subplot(down, across, place + 1)
        ax.imshow(
            colours[audit.maps[i]], origin="lower", extent=(*ranges[0], *ranges[1]), aspect="auto"
        )
        title = f"{style.plain(audits.label(rows[i]), 34)}\nreturn {rows[i]['true_return']:.1f}"
        ax.set_title(title, fontsize="small")
        ax.set(xlabel=ranges._fields[0], ylabel="" if place % across else ranges._fields[1])
        ax.tick_params(labelsize="x-small")
    made.legend(handles=patches, loc="outside lower center", ncols=7, frameon=False)
    return made
