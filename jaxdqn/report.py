"""Write a results folder's tables and report again, with figures for a paper or pictures of runs.

python -m jaxdqn.report runs/coef
python -m jaxdqn.report runs/coef --figures pdf --tables
python -m jaxdqn.report runs/coef --run 0 12
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from jaxdqn import cli
from jaxdqn.settings.baseline import choose_baseline
from jaxdqn.settings.sources import read_baseline

if TYPE_CHECKING:
    from jaxdqn.analysis.results import Results


def main(argv: Sequence[str]) -> None:
    parser = cli.Parser("report", "FOLDER [flags]", __doc__)
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="a results folder, finished or not")
    add("--figures", choices=("pdf", "svg", "png"), help="also write each figure to figures/")
    add("--tables", action="store_true", help="also write table.tex and table.md")
    add("--run", type=int, nargs="+", default=[], metavar="N", help="draw these runs, in run-N/")
    add("--baseline", nargs="+", metavar="SETTING=VALUE", help="compare with this instead")
    add("--trust", action="store_true", help="let --run import the code that the folder names")
    arguments = parser.read(argv)

    from jaxdqn.store import files
    from jaxdqn.views import figures, page, style
    from jaxdqn.views.console import Screen
    from jaxdqn.views.results import Results

    results, screen = Results(arguments.folder, arguments.trust), Screen()
    own = results.manifest
    if arguments.baseline:
        manifest, asked = results.manifest, read_baseline(arguments.baseline)
        baseline = choose_baseline(manifest.combinations, manifest.axes, asked)
        results.manifest = replace(manifest, baseline=baseline)
    for run in arguments.run:
        results.builder(results.settings(run))  # refuse before anything is written
    screen.say(results.status)
    if results.finished and results.manifest is own:  # the tables keep the sweep's baseline
        results.write_tables()
    curves = figures.curves(results) if results.combinations else None
    page.write(results, curves)
    screen.closing(results)
    if arguments.tables:
        files.write_bytes(results.folder / "table.tex", results.to_latex().encode())
        files.write_bytes(results.folder / "table.md", results.to_markdown().encode())
        screen.say(f"Tables: {results.folder / 'table.tex'} and table.md")
    if (format := arguments.figures) and curves:
        for name, make in ({"curves": lambda: curves} | figures.others(results)).items():
            path = results.folder / "figures" / f"{name}.{format}"
            files.write_bytes(path, style.render(make(), format))
        screen.say(f"Figures: {results.folder / 'figures'}")
    for run in arguments.run:
        for name, data in _pictures(results, run, format or "png"):
            files.write_bytes(results.folder / f"run-{run}" / name, data)
        screen.say(f"Pictures of run {run}: {results.folder / f'run-{run}'}")


def _pictures(results: "Results", run: int, format: str) -> Iterator[tuple[str, bytes]]:
    from jaxdqn.analysis.playback import Player
    from jaxdqn.views import animation, plots, style

    drawings = {
        "evaluations": partial(plots.evaluations, results, run),
        "episode": partial(plots.episode, results, run),
        "policy": partial(plots.policy_map, results, run),
        "value": partial(plots.policy_map, results, run, value=True),
    }
    for name, draw in drawings.items():
        yield f"{name}.{format}", style.render(style.figure(draw), format)
    player = Player(results, run)
    yield "playing.gif", animation.playing(player)
    yield "stages.gif", animation.stages(player)


if __name__ == "__main__":
    cli.execute(main)
