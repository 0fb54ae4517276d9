"""report.html: one file, with its charts' library in it. Building it runs no user's code."""

import base64
import hashlib
import io
import math
from contextlib import suppress
from functools import cache
from pathlib import Path

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from jaxdqn.analysis.results import Results
from jaxdqn.settings.combination import spell
from jaxdqn.settings.measures import JUDGED
from jaxdqn.store import audits, files, searches
from jaxdqn.views import (
    answer,
    audit_text,
    evaluation_text,
    figures,
    page_data,
    repeat,
    search_text,
    style,
    tables,
    vega,
    verdicts,
)
from jaxdqn.views.sections import sections

WEB = Path(__file__).parent / "web"
OPEN_TASKS = 4  # the others fold away
ANIMATIONS = ["best.gif", *(f"best-{i}.gif" for i in range(2, OPEN_TASKS + 1))]  # one a task
PAPER_ROWS = 50  # of each open task, in the tables to copy


def _embedded(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _digest(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(WEB),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"spell": spell, "number": verdicts.number, "audit_label": audits.label}
    environment.filters["key"] = lambda x: "" if x is None or math.isnan(x) else f"{x:.7g}"
    return environment


def _caption(gif: bytes) -> str:
    """That which was stored in the animation, and names its run."""
    with suppress(OSError):
        return Image.open(io.BytesIO(gif)).info.get("comment", b"").decode(errors="replace")
    return ""


def write(results: Results, curves: Figure | None = None) -> Path:
    """Write report.html, and curves.png from `curves` if the caller has made that figure."""
    folder, manifest, tasks = results.folder, results.manifest, sections(results)
    if tasks:
        files.write_bytes(folder / "curves.png", style.render(curves or figures.curves(results)))
    stored = (name for name in (*ANIMATIONS, *audits.PICTURES) if files.is_own(folder / name))
    images = {name: (folder / name).read_bytes() for name in stored}
    ranking, audit = verdicts.ranking(results), audits.of_tasks(folder, manifest.combinations)
    scores = searches.read(folder / searches.EVALUATION)
    own = "".join((WEB / name).read_text("utf-8") for name in ("charts.js", "page.js"))
    scripts = [vega.script(), f'(() => {{\n"use strict";\n{own}}})();']
    page = (
        _templates()
        .get_template("page.html")
        .render(
            results=results,
            manifest=manifest,
            envs=list(dict.fromkeys(c.env for c in manifest.combinations)),
            sections=tasks,
            open_tasks=OPEN_TASKS,
            answers=answer.answers(results, tasks, ranking),
            rows={row["combination"]: row for row in ranking},
            judged=JUDGED,
            footnotes=verdicts.footnotes(results),
            search=search_text.findings(folder),
            evaluation=evaluation_text.table(scores) if scores else None,
            evaluation_caption=evaluation_text.CAPTION,
            audit=audit,
            audit_details=audit_text.details(audit),
            images={name: _embedded(data, name[-3:]) for name, data in images.items()},
            played={name: _caption(images[name]) for name in ANIMATIONS if name in images},
            paper={
                x: tables.written(x, tasks[:OPEN_TASKS], ranking, PAPER_ROWS)
                for x in tables.FORMATS
            },
            paper_rows=PAPER_ROWS,
            recipe=repeat.recipe(results),
            settings=repeat.every_setting(manifest.combinations),
            data=page_data.as_json(results, tasks),
            scripts={_digest(script): script for script in scripts},
        )
    )
    files.write_bytes(folder / "report.html", page.encode())
    return folder / "report.html"


def for_notebook(results: Results) -> str:
    """The answers and the main chart, as HTML without scripts."""
    tasks = sections(results)
    chart = _embedded(style.render(figures.curves(results)), "png") if tasks else None
    answers = answer.answers(results, tasks[: figures.MAX_PANELS], verdicts.ranking(results))
    template = _templates().get_template("notebook.html")
    return template.render(results=results, answers=answers, chart=chart)
