"""Train a grid of settings × seeds, and say what won.

  python -m jaxdqn.sweep
  python -m jaxdqn.sweep --env mountain_car --shaping none potential --coef 30 100 --seeds 16
  python -m jaxdqn.sweep --env CartPole-v1 --lr log:1e-4:1e-2:5 --double true false
  python -m jaxdqn.sweep --config study.toml --out runs/study

A setting given several values, or a range (lin:FIRST:LAST:COUNT or log:...), is an axis.
Flags override a config file, which overrides a preset, which overrides the defaults.
The defaults below are the general ones. Pictures and a few tasks have their own, which
--dry-run shows.
"""

import os
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxdqn import cli
from jaxdqn.settings.config import SPECS
from jaxdqn.settings.study import resolve

if TYPE_CHECKING:
    from jaxdqn.jobs.sweeping import Sweep


def main(argv: Sequence[str]) -> None:
    parser = cli.Parser("sweep", "[flags]", __doc__)
    parser.add_settings(name for name in SPECS if name != "case")
    running = parser.section("running")
    running.add_argument(
        "--coordinator",
        metavar="HOST:PORT",
        help="with --shard: meet the other processes here, and share out each host's GPUs",
    )
    running.add_argument(
        "--dry-run", action="store_true", help="print the runs, groups, memory and disk, and stop"
    )
    arguments = parser.read(argv)
    config = cli.config_from(arguments)
    options = resolve(config).options  # most mistakes, before JAX loads
    if options["device"] == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"  # leave any GPU's memory alone
    if options["report"] and not (options["shard"] or arguments.dry_run):
        from jaxdqn.views import vega

        vega.bundle_meanwhile()  # on a core that is idle while JAX loads

    from jaxdqn.fast import xla
    from jaxdqn.jobs.sweeping import Sweep
    from jaxdqn.jobs.training import Workshop
    from jaxdqn.running import cluster, machine
    from jaxdqn.views.console import Screen

    xla.use_cores(machine.cores())
    with xla.preferred_tile():
        place = cluster.launched()
        if arguments.coordinator:
            place = cluster.meet(arguments.coordinator, options["shard"], options["out"])
        sweep = Sweep(config, Screen(), Workshop(config, place))
        if arguments.dry_run:
            sweep.print_plan()
        else:
            _run(sweep, ["python", "-m", "jaxdqn.sweep", *argv])


def _run(sweep: "Sweep", command: list[str]) -> None:
    try:
        sweep.run(command=shlex.join(_without_share(command)))
    except KeyboardInterrupt as stop:
        fresh = sweep.folder and not sweep.study.options["out"]
        cli.say_how_to_resume(stop, command, sweep.folder if fresh else None)
        raise


def _without_share(command: list[str]) -> list[str]:
    """The command for the whole study, from that of one process."""
    own = ("--shard", "--coordinator")
    pairs = zip(["", *command], command, strict=False)
    return [word for before, word in pairs if before not in own and not word.startswith(own)]


if __name__ == "__main__":
    cli.execute(main)
