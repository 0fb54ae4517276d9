"""The figures for a paper: which of them a folder has, and their names."""

import re
from collections.abc import Callable
from functools import partial

from matplotlib.figure import Figure

from jaxdqn.analysis.results import Results
from jaxdqn.settings.measures import JUDGED
from jaxdqn.store import searches
from jaxdqn.views import evaluation_text, plots, search_text, series, style
from jaxdqn.views.sections import Section, sections

DIAGNOSTICS = ("td_loss", "mean_q", "terminated_share")
MAX_PANELS = 6

Makers = dict[str, Callable[[], Figure]]


def curves(results: Results) -> Figure:
    """The main chart: a panel for each of the first tasks."""
    names = [section.name for section in sections(results)][:MAX_PANELS]
    made = Figure(figsize=(7.5, 4.8 * len(names)), layout="constrained")
    for i, name in enumerate(names):
        plots.curves(results, made.add_subplot(len(names), 1, i + 1), task=name)
    return made


def _of_task(results: Results, section: Section) -> Makers:
    def maker(plot: Callable[..., object], *size: float, **options: str) -> Callable[[], Figure]:
        return partial(style.figure, partial(plot, results, task=section.name, **options), *size)

    shown = section.ranked[: plots.MAX_SPREAD + 1]
    height = max(2.4, 1.5 + len(shown) * (0.12 + 0.14 * max(1 + len(c.label) // 36 for c in shown)))
    made: Makers = {}
    for measure in JUDGED:
        if series.response_axes(section):
            made[f"response-{measure}"] = maker(plots.response, measure=measure)
        made[f"spread-{measure}"] = maker(plots.spread, height, measure=measure)
    if series.is_shaped(section):
        made["diagnostic-exploitation"] = maker(plots.exploitation)
    return made | {f"diagnostic-{x}": maker(plots.curves, column=x) for x in DIAGNOSTICS}


def others(results: Results) -> Makers:
    """All but the main chart. With several tasks, a name starts with its task's number and name."""
    made: Makers = {}
    every = sections(results)
    for i, section in enumerate(every, 1):
        prefix = re.sub(r"[^\w=.]+", "-", f"{i} {section.name[:60]} ") if len(every) > 1 else ""
        made |= {prefix + name: make for name, make in _of_task(results, section).items()}
    if trials := searches.read(results.folder / searches.TRIALS):
        made["search"] = partial(search_text.responses, trials)
    if scores := searches.read(results.folder / searches.EVALUATION):
        made["evaluation"] = partial(style.figure, partial(evaluation_text.draw, scores))
    return made
