"""The terminal: the grid before training, progress during it, and the tables after it."""

import sys
import time
from collections.abc import Iterable
from datetime import timedelta
from types import TracebackType
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table

from jaxdqn.analysis.results import Results
from jaxdqn.settings.combination import differing, env_defaults, label_names, spell
from jaxdqn.settings.measures import JUDGED
from jaxdqn.settings.study import Study
from jaxdqn.views import answer, verdicts
from jaxdqn.views.sections import sections

MAX_ROWS = 24
MAX_TASKS = 6
LINE_SECONDS = 5.0


class Screen:
    def __init__(self, quiet: bool = False) -> None:
        # No markup: names from the user stay text.
        width = None if sys.stdout.isatty() else 200
        self.console = Console(quiet=quiet, markup=False, highlight=False, emoji=False, width=width)

    def say(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)

    def table(self, headers: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for header in headers:
            table.add_column(header, overflow="fold")
        for row in rows:
            table.add_row(*row)
        self.console.print(table)

    def grid(self, study: Study) -> None:
        if description := study.options.get("description"):
            self.say(description)
        combinations, seeds = study.combinations, study.seeds
        self.say(
            f"{len(combinations):,} × {len(seeds):,} = {len(combinations) * len(seeds):,} runs: "
            f"seeds {seeds[0]} to {seeds[-1]} of"
        )
        names = label_names(combinations, study.axes)
        for settings in combinations[:MAX_ROWS]:
            self.say(f"  {settings.label(names)}")
        if len(combinations) > MAX_ROWS:
            self.say(f"  and {len(combinations) - MAX_ROWS:,} more")
        if marks := [f"{k}={spell(x)}" for k, x in study.baseline.items() if x is not None]:
            self.say("against the baseline " + " ".join(marks))
        common, varied = [], {*names, *differing(combinations)}
        for name in dict.fromkeys(name for c in combinations for name in c):
            values = {c.get(name) for c in combinations} - {None}
            if len(values) == 1 and name not in varied:
                common.append(f"{name}={spell(values.pop())}")
        self.console.print("with " + " ".join(common), width=100, style="dim")
        for sentence in env_defaults(combinations, study.axes):
            self.say(sentence)
        widths = study.source.axes.get("hidden", [])
        if len(widths) > 1 and all(map(str.isdigit, widths)):
            self.say(
                f"--hidden {' '.join(widths)} means {len(widths)} networks of one layer each. "
                f"For one network of {len(widths)} layers, write --hidden {'x'.join(widths)}."
            )

    def closing(self, results: Results, advice: Iterable[str] = (), reported: bool = True) -> None:
        tasks, ranking = sections(results), verdicts.ranking(results)
        by_number = {row["combination"]: row for row in ranking}

        def cell(row: dict[str, Any], measure: str) -> str:
            if test := row["against"].get(measure):
                verdict = test["short"] + (f": {test['text']}" if test["text"] else "")
                return "\n".join(filter(None, [row[measure], verdict, test["note"]]))
            return row[measure] + ("\nbaseline" if row["is_baseline"] else "")

        shown, each = [], MAX_ROWS // min(max(len(tasks), 1), MAX_TASKS)
        for task in tasks[:MAX_TASKS]:
            base = task.leading[0]
            shown += [
                by_number[c.number] for i, c in enumerate(task.ranked) if i < each or c is base
            ]
        counted = "seeds" if all(row["solved"] is None for row in ranking) else "solved"

        def counts(row: dict[str, Any]) -> str:
            return "? of " * (counted == "solved" and row["solved"] is None) + row["counts"]

        self.table(
            ["combination", counted, *(f"{name}: {meaning}" for name, meaning in JUDGED.items())],
            ([row["label"], counts(row), *(cell(row, m) for m in JUDGED)] for row in shown),
        )
        if len(ranking) > len(shown):
            self.say(f"{len(ranking) - len(shown):,} more combinations are in summary.csv.")
        self.say(
            "Best auc first. Each cell: the IQM over seeds, then the paired difference, with 95% "
            "intervals."
        )
        answers = answer.as_text(answer.answers(results, tasks[:MAX_TASKS], ranking))
        if len(tasks) > MAX_TASKS:
            answers += f"\n\nThe report answers for {len(tasks) - MAX_TASKS:,} more tasks."
        for sentence in (*verdicts.footnotes(results), "", answers, *advice):
            self.say(sentence)
        if reported and (report := results.folder / "report.html").exists():
            self.say(f"\nReport: {report}")


class Meter:
    """A progress bar on a terminal, and a plain line now and then elsewhere."""

    def __init__(self, screen: Screen, total: int) -> None:
        self.screen, self.total, self.done, self.trained = screen, total, 0, 0
        self.started = self.printed = self.moved = 0.0
        console = screen.console
        self.bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
            console=console,
            disable=console.quiet or not (console.is_terminal or console.is_jupyter),
        )
        self.task = self.bar.add_task("compiling", total=total)

    def __enter__(self) -> "Meter":
        if not self.bar.disable:
            self.bar.start()
        return self

    def __exit__(self, kind: Any, error: Any, traceback: TracebackType | None) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def __call__(self, steps: int, restored: bool = False) -> None:
        now = time.perf_counter()
        if not self.started:
            self.started = self.printed = self.moved = now
            if self.bar.disable:
                self.screen.say("Training.")
        self.done += steps
        self.trained += 0 if restored else steps
        if steps or restored:
            self.moved = now
        elif now - max(self.moved, self.printed) > LINE_SECONDS:
            self.printed, words = now, f"playing long episodes, for {now - self.moved:.0f} s"
            self.bar.update(self.task, description=words)
            if self.bar.disable:
                self.screen.say(f"{self.done / self.total:4.0%}  {words}")
        if not steps or not self.trained:
            return
        rate = self.trained / (now - self.started)
        left = timedelta(seconds=round((self.total - self.done) / rate))
        words = f"{rate:,.0f} steps/s, {left} left"
        self.bar.update(self.task, completed=self.done, description=words)
        if self.bar.disable and (now - self.printed > LINE_SECONDS or self.done == self.total):
            self.printed = now
            self.screen.say(f"{self.done / self.total:4.0%}  {words}")
