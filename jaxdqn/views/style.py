"""What all figures share."""

import io
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

# Okabe and Ito's colours, which stay distinct for colour-blind readers. Markers differ too.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#B8A800")
MARKERS = "osD^vPX"
BASELINE = "#222222"
FAINT = "#BBBBBB"


def plain(text: str, most: int = 60) -> str:
    """The user's text, whole, in lines of `most` letters, and never read as mathematics."""
    return "\n".join(textwrap.fill(line, most) for line in text.split("\n")).replace("$", r"\$")


def axes(ax: Axes | None) -> Axes:
    """`ax`, or those of a new pyplot figure, without the usual box."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend(ax: Axes, entries: dict[str, Any]) -> None:
    """Below the axes, where it hides no data."""
    if entries:
        ax.legend(
            entries.values(),
            map(plain, entries),
            loc="upper center",
            bbox_to_anchor=(0.5, -0.16 - 0.07 * ax.get_xlabel().count("\n")),
            ncols=1 if max(map(len, entries)) > 36 else 2 if max(map(len, entries)) > 20 else 3,
            frameon=False,
            fontsize="small",
        )


def action_colours(count: int, names: tuple[str, ...]) -> tuple[np.ndarray, list[Patch]]:
    """A colour for each action, [count, 4], and a legend's entries for them."""
    colours = to_rgba_array([COLOURS[a % len(COLOURS)] for a in range(count)])
    labels = names or [f"action {a}" for a in range(count)]
    return colours, [
        Patch(color=c, label=plain(x)) for c, x in zip(colours[:7], labels, strict=False)
    ]


def whole_steps(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.0f}"))


def log_x_if_wide(ax: Axes, values: Any) -> None:
    if len(values) and min(values) > 0 and max(values) / min(values) >= 10:
        ax.set_xlim(min(values) / 1.2, max(values) * 1.2)  # needed where every y is NaN
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())


def figure(draw: Callable[[Axes], Any], height: float = 4.2, width: float = 6.0) -> Figure:
    """A figure of one plot, made without pyplot and so without a display."""
    made = Figure(figsize=(width, height), layout="constrained")
    draw(made.add_subplot())
    return made


def render(made: Figure, format: str = "png") -> bytes:
    data = io.BytesIO()
    made.savefig(data, format=format, dpi=130)
    return data.getvalue()
