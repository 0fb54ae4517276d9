"""report.html, and the files that go with it. Building it runs no code that the folder names."""

import base64
from functools import partial
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from jaxdqn.analysis.results import Results
from jaxdqn.settings.combination import spell
from jaxdqn.settings.measures import JUDGED
from jaxdqn.store import audits, files, searches
from jaxdqn.store.folder import CONFIG
from jaxdqn.views import audit_text, evaluation_text, plots, search_text, style, verdicts

OPEN_ROWS = 16  # of the table; the rest fold away
MAX_ROWS = 2000
DIAGNOSTICS = ("td_loss", "mean_q", "terminated_share")
ANIMATION = "best.gif"


def figures(results: Results) -> dict[str, Figure]:
    """The report's figures, by name."""
    if not results.combinations:
        return {}
    made = {"curves": style.figure(partial(plots.curves, results), 4.8, 7.5)}
    rows = min(len(results.combinations), plots.MAX_SPREAD + 1)
    for measure in JUDGED:
        if plots.response_axes(results):
            made[f"response-{measure}"] = style.figure(
                partial(plots.response, results, measure=measure)
            )
        draw = partial(plots.spread, results, measure=measure)
        made[f"spread-{measure}"] = style.figure(draw, max(2.4, 1.5 + 0.26 * rows))
    made["diagnostic-exploitation"] = style.figure(partial(plots.exploitation, results))
    for column in DIAGNOSTICS:
        made[f"diagnostic-{column}"] = style.figure(partial(plots.curves, results, column=column))
    if trials := searches.read(results.folder / searches.TRIALS):
        made["search"] = search_text.responses(trials)
    if scores := searches.read(results.folder / searches.EVALUATION):
        made["evaluation"] = style.figure(partial(evaluation_text.draw, scores))
    return made


def write(results: Results) -> Path:
    """Write report.html and curves.png."""
    folder, manifest = results.folder, results.manifest
    images = {name: style.render(figure) for name, figure in figures(results).items()}
    if images:
        files.write_bytes(folder / "curves.png", images["curves"])
    for name in (ANIMATION, *audits.PICTURES):
        if _is_own(folder / name):
            images[name] = (folder / name).read_bytes()

    def embedded(name: str) -> str:
        kind = "gif" if name == ANIMATION else "png"
        return f"data:image/{kind};base64,{base64.b64encode(images[name]).decode()}"

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxdqn.views", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"spell": spell, "number": verdicts.number, "audit_label": audits.label}
    rows = verdicts.ranking(results)
    first = [row for i, row in enumerate(rows) if i < OPEN_ROWS]
    first += [row for row in rows[OPEN_ROWS:] if row["is_baseline"]][:1]
    scores = searches.read(folder / searches.EVALUATION)
    audit = audits.of_tasks(folder, manifest.combinations)
    page = environment.get_template("page.html").render(
        results=results,
        manifest=manifest,
        envs=list(dict.fromkeys(c.env for c in manifest.combinations)),
        evaluation=evaluation_text.table(scores) if scores else None,
        evaluation_caption=evaluation_text.CAPTION,
        headline=search_text.headline(folder)
        + verdicts.headline(rows)
        + audit_text.headline(audit),
        footnotes=verdicts.footnotes(results),
        first=first,
        rows=rows,
        max_rows=MAX_ROWS,
        judged=JUDGED,
        images={name: embedded(name) for name in images},
        audit=audit,
        audit_details=audit_text.details(audit),
        config=(folder / CONFIG).read_text("utf-8", "replace") if _is_own(folder / CONFIG) else "",
    )
    files.write_bytes(folder / "report.html", page.encode())
    return folder / "report.html"


def _is_own(path: Path) -> bool:
    """A link in someone else's folder must not draw the reader's own files into the page."""
    return path.is_file() and not path.is_symlink()
