"""Figures of one run. Those that play its policy load its task, so import JAX."""

import numpy as np
from matplotlib.axes import Axes

from jaxdqn.analysis.results import Results
from jaxdqn.views import style
from jaxdqn.views.verdicts import number


def evaluations(results: Results, run: int, ax: Axes | None = None) -> Axes:
    """Every evaluation as a dot, under the running high score."""
    results.settings(run)  # says so if there is no such run
    ax, c = style.axes(ax), next(c for c in results.combinations if run in c.runs)
    returns = c.curves[c.runs == run][0, :, 0]
    size = 5 if len(returns) <= 200 else 2
    (dots,) = ax.plot(c.steps, returns, ".", color=style.COLOURS[0], markersize=size)
    (line,) = ax.step(c.steps, np.fmax.accumulate(returns), where="post", color=style.COLOURS[3])
    title = f"run {run}: {style.plain(c.label, 44)}, seed {c.seeds[c.runs == run][0]}"
    ax.set(xlabel="env steps", ylabel="greedy return", title=title)
    style.whole_steps(ax)
    entries = {"evaluation": dots, "high score": line}
    if np.isfinite(step := c.diverged_at[c.runs == run][0]):
        entries["diverged"] = ax.axvline(step, color=style.BASELINE, linestyle="--")
    style.legend(ax, entries)
    return ax


def episode(results: Results, run: int, ax: Axes | None = None) -> Axes:
    """One episode of the kept network against time: the task's profile over its actions."""
    from jaxdqn.analysis.playback import Player

    ax, player = style.axes(ax), Player(results, run)
    (played,), entries = player.episodes(), {}
    for colour, (name, values) in zip(style.COLOURS, player.profile(played).items(), strict=False):
        (entries[name],) = ax.plot(values, color=colour, linewidth=2)
    ax.set(
        xlabel="step",
        ylabel=style.plain(", ".join(entries)),
        title=f"return {number(played.total)}",
    )
    behind = ax.twinx()
    time = range(len(played.actions))
    (entries["action"],) = behind.step(time, played.actions, where="post", color=style.FAINT)
    if names := player.task.action_names:
        behind.set_yticks(range(len(names)), map(style.plain, names))
    behind.spines["top"].set_visible(False)
    ax.set_zorder(behind.get_zorder() + 1)
    ax.patch.set_visible(False)
    style.legend(ax, entries)
    return ax


def policy_map(results: Results, run: int, ax: Axes | None = None, value: bool = False) -> Axes:
    """The kept network's action over the state plane, or its value there."""
    from jaxdqn.analysis.playback import Player

    ax, player = style.axes(ax), Player(results, run)
    names, points, q_values = player.plane()
    colours, patches = style.action_colours(player.task.num_actions, player.task.action_names)
    shade = q_values.max(axis=-1) if value else colours[q_values.argmax(axis=-1)]
    palette = "cividis" if value else None
    if points.ndim == 3:
        drawn = ax.pcolormesh(*points, shade, cmap=palette, rasterized=True)
    else:
        drawn = ax.scatter(points[0], points[1], c=shade, cmap=palette, s=8)  # type: ignore[assignment]
    if value:
        ax.figure.colorbar(drawn, ax=ax, label="value, shaping included")
    else:
        style.legend(ax, {str(patch.get_label()): patch for patch in patches})
    ax.set(xlabel=style.plain(names[0]), ylabel=style.plain(names[1]))
    return ax
