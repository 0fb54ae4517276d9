"""The two articles' claims, measured: prints the tables and draws the pictures of their pages.

    python -m benchmarks.articles mountain-car
    python -m benchmarks.articles pendulum

Studies are stored under runs/, so an interrupted one resumes and a finished one is only read.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxdqn
from benchmarks.common import OUT, Row, show
from jaxdqn import plots
from jaxdqn.analysis import stats
from jaxdqn.analysis.measures import Combination
from jaxdqn.analysis.playback import Player
from jaxdqn.views import animation, style
from jaxdqn.views.verdicts import with_interval

Measure = Callable[[Combination], np.ndarray]  # a value for each seed
EPISODE = 300  # steps of the pendulum


def tenths(c: Combination) -> np.ndarray:
    """The curve's mean over each tenth of the run, [seeds, 10]."""
    tenth = (10 * c.steps - 1) // c.steps[-1]
    return np.stack([c.returns[:, tenth == i].mean(axis=1) for i in range(10)], axis=1)


COMMON: dict[str, Measure] = {
    "curve mean": lambda c: c.measured["auc"],
    "first fifth": lambda c: tenths(c)[:, :2].mean(axis=1),
    "last tenth": lambda c: tenths(c)[:, -1],
    "kept return": lambda c: c.measured["kept_return"],
}
PENDULUM = {name: COMMON[name] for name in ("curve mean", "last tenth", "kept return")} | {
    "best tenth": lambda c: tenths(c).max(axis=1),
    "fall from best to last tenth": lambda c: tenths(c).max(axis=1) - tenths(c)[:, -1],
    "episodes to 1,000": lambda c: np.fmin(c.measured["steps_to_solve"], c.steps[-1]) / EPISODE,
    "high score by 10,000 episodes": lambda c: c.curves[:, c.steps <= 10_000 * EPISODE, 0].max(1),
    "final return": lambda c: c.measured["final_return"],
}


def study(name: str, measures: dict[str, Measure], **settings: Any) -> jaxdqn.Results:
    """Train or read a study; print its IQMs, and the paired differences of every two cases."""
    results = jaxdqn.run(out=Path("runs") / name, **settings)
    cases, levels = results.combinations, []
    for title, measure in measures.items():
        sound = {c.label: measure(c)[None, ~c.diverged] for c in cases}
        cells = {name: with_interval(*stats.iqm_interval(x)[:, 0]) for name, x in sound.items()}
        levels.append({"IQM": title} | cells)
    for count in ("solved", "diverged"):
        levels.append({"IQM": count} | {c.label: c.counts[count] for c in cases})
    show(name, levels)

    pairs = [(b, a) for i, a in enumerate(cases) for b in cases[i + 1 :]]
    tests = [
        (title, b, a, np.where(a.diverged | b.diverged, np.nan, f(b) - f(a)))
        for title, f in measures.items()
        for b, a in pairs
    ]
    rows: dict[str, Row] = {title: {"difference": title} for title in measures}
    for (title, b, a, _), test in zip(tests, stats.judge([t[-1] for t in tests]), strict=True):
        text = with_interval(test["difference"], test["low"], test["high"], "+")
        rows[title][f"{b.label} − {a.label}"] = f"{text}{'*' * (test['p_holm'] < stats.ALPHA)}"
    show("* significant after Holm's correction over this table", list(rows.values()))
    return results


def draw(path: Path, plot: Callable[..., Any], *args: Any) -> None:
    path.write_bytes(style.render(style.figure(partial(plot, *args), 3.6, 5.2)))


def typical_run(c: Combination) -> int:
    """The seed with the median curve, so that no picture is a lucky pick."""
    return int(c.runs[np.argsort(c.measured["auc"])[(~c.diverged).sum() // 2]])


def mountain_car(out: Path) -> None:
    printed = study("mountain-car-article-printed", COMMON, preset="mountain-car-article-printed")
    correct = study("mountain-car-article", COMMON, preset="mountain-car-article")
    cases = [{"shaping": "none"}, {"shaping": "bonus", "coef": 10}]
    cases.append({"shaping": "potential", "coef": 300})
    tuned = study("mountain-car-tuned", COMMON, env="mountain_car", case=cases, seeds=16)
    for name, results in {"printed": printed, "correct": correct, "tuned": tuned}.items():
        draw(out / f"mountain-car-{name}.png", plots.curves, results)
    run = typical_run(printed.combinations[2])
    draw(out / "mountain-car-evaluations.png", plots.evaluations, printed, run)
    draw(out / "mountain-car-episode.png", plots.episode, printed, run)
    draw(out / "mountain-car-policy.png", plots.policy_map, printed, run)
    (out / "mountain-car-stages.gif").write_bytes(animation.stages(Player(printed, run)))


def pendulum(out: Path) -> None:
    article = study("pendulum-article", PENDULUM, preset="pendulum-article")
    study("pendulum-tuned", COMMON, env="pendulum", replay="best", lottery=[1, 0.01, 0], seeds=16)
    draw(out / "pendulum-curves.png", plots.curves, article)
    for c in article.combinations:
        name = f"pendulum-lottery-{c.settings.lottery:g}.png"
        draw(out / name, plots.evaluations, article, typical_run(c))
    run = typical_run(article.combinations[1])
    draw(out / "pendulum-episode.png", plots.episode, article, run)
    (out / "pendulum-stages.gif").write_bytes(animation.stages(Player(article, run)))


if __name__ == "__main__":
    studies = {"mountain-car": mountain_car, "pendulum": pendulum}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--out", type=Path, default=OUT, help="where the pictures go")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    studies[arguments.study](arguments.out)
