"""The table of verdicts as LaTeX and as Markdown. Users' text stays text in both."""

import re
from collections.abc import Callable
from typing import Any

from jaxdqn.settings.measures import JUDGED
from jaxdqn.views.sections import Section

CAPTION = (
    "IQM over seeds with its 95% bootstrap interval, and the paired mean difference from the "
    "baseline with its 95% t-interval. Verdicts are corrected over all comparisons."
)
LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line's end it would open an option
    "]": "{]}",
    "*": "{*}",
    "–": "--",
}

Row = dict[str, Any]  # of `verdicts.ranking`


def _cells(rows: list[Row], escape: Callable[[str], str]) -> list[list[str]]:
    def difference(row: Row, measure: str) -> str:
        if not (test := row["against"].get(measure)):
            return "baseline" if row["is_baseline"] else ""
        return f"{test['text']} {test['short']}".strip()

    head = ["combination", "seeds", *(x for name in JUDGED for x in (name, "difference"))]
    body = [
        [
            row["label"],
            str(row["seeds"]),
            *(x for m in JUDGED for x in (row[m], difference(row, m))),
        ]
        for row in rows
    ]
    return [[escape(" ".join(cell.split())) for cell in line] for line in (head, *body)]


def _latex_text(text: str) -> str:
    escaped = text.translate(str.maketrans(LATEX))
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped)


def _latex(name: str, rows: list[Row]) -> str:
    head, *body = (" & ".join(line) + r" \\" for line in _cells(rows, _latex_text))
    return "\n".join(
        [
            r"\begin{table}  % needs the packages booktabs and graphicx",
            rf"\caption{{{_latex_text(' '.join(name.split()))}. {_latex_text(CAPTION)}}}",
            r"\resizebox{\linewidth}{!}{\begin{tabular}{lrllll}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
    )


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_<>|$&~!]|\](?=[(\[]))", r"\\\1", text)


def _markdown(name: str, rows: list[Row]) -> str:
    head, *body = _cells(rows, _markdown_text)
    lines = (f"| {' | '.join(line)} |" for line in (head, ["---"] * len(head), *body))
    return "\n".join([f"**{_markdown_text(' '.join(name.split()))}.** {CAPTION}", "", *lines])


FORMATS = {"tex": _latex, "md": _markdown}


def written(
    suffix: str, sections: list[Section], ranking: list[Row], most: int | None = None
) -> str:
    """A table for each task, of its `most` best rows."""
    by_number = {row["combination"]: row for row in ranking}
    tables = (
        FORMATS[suffix](s.name, [by_number[c.number] for c in s.ranked[:most]]) for s in sections
    )
    return "\n\n".join(tables) + "\n"
