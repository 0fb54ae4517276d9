"""Time jaxdqn beside its peers: print tables, save JSON and draw the README's chart."""

import argparse
import json
from importlib.metadata import version
from pathlib import Path

from matplotlib.axes import Axes

from benchmarks import latency, scaling, solving, stepping, throughput
from benchmarks.common import OUT, Row, save, show
from jaxdqn.running.machine import cores, processor
from jaxdqn.views import style

SECTIONS = {
    "shapes": throughput.shapes,
    "switches": throughput.switches,
    "solving": solving.solving,
    "stable-baselines": solving.stable_baselines,
    "stepping": stepping.stepping,
    "latency": latency.latency,
    "waiting": latency.waiting,
    "scaling": scaling.scaling,
}


def chart(rows: list[Row], ax: Axes) -> None:
    ratios = [row["ratio"] for row in rows]
    bars = style.axes(ax).barh([row["shape"] for row in rows], ratios, color=style.COLOURS[0])
    ax.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios], padding=3)
    ax.axvline(1, color=style.BASELINE, linewidth=1)
    ax.invert_yaxis()
    ax.set_xlabel("agent-updates/s, as a multiple of rejax at its strongest")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument(
        "--quick", action="store_true", help="tiny sizes: checks only that it works"
    )
    parser.add_argument("--no-peers", action="store_true", help="install and run no other trainer")
    parser.add_argument("--out", type=Path, default=OUT)
    arguments = parser.parse_args()
    path = arguments.out / "speed.json"
    machine = f"{cores()} cores of {processor()}, JAX {version('jax')}"
    print(machine)
    if arguments.quick:
        print("Quick mode: these figures show only that the benchmarks work.")
    for name in arguments.only:
        rows = SECTIONS[name](arguments.quick, not arguments.no_peers)
        show(name, rows)
        save(path, {"machine": machine, name: rows})
    shapes = json.loads(path.read_text()).get("shapes", [])
    if shapes and "ratio" in shapes[0]:
        (arguments.out / "speed.png").write_bytes(
            style.render(style.figure(lambda ax: chart(shapes, ax), 4.2, 7.0))
        )
    print(f"\nSaved in {arguments.out}")


if __name__ == "__main__":
    main()
