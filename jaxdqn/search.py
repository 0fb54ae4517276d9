"""Find the best settings within a budget of runs, and confirm them on fresh seeds.

  python -m jaxdqn.search --env mountain_car --shaping bonus --coef log:0.1:100 --lr log:1e-4:0.1
  python -m jaxdqn.search --env pendulum --rule dqn quantile --lr log:1e-4:0.1 --for-each rule

It takes the sweep's flags. A range without a count is searched, as is a list.
"""

import shlex
from collections.abc import Sequence

from jaxdqn import cli
from jaxdqn.errors import InputError
from jaxdqn.settings.config import SPECS
from jaxdqn.settings.space import OWN_SEEDS, Space, Spending
from jaxdqn.settings.study import resolve

BUDGET = 300


def main(argv: Sequence[str]) -> None:
    if {"--seeds", "--max-seeds"} & {word.partition("=")[0] for word in argv}:
        raise InputError(OWN_SEEDS)
    parser = cli.Parser("search", "[flags]", __doc__)
    parser.add_settings(
        name for name in SPECS if name not in ("case", "seeds", "max_seeds", "shard")
    )
    add = parser.section("study").add_argument
    add("--budget", type=int, default=BUDGET, metavar="N", help=f"runs in all (default: {BUDGET})")
    add(
        "--measure",
        default="auc",
        metavar="TEXT",
        help="auc (the default), kept_return or final_return",
    )
    add(
        "--for-each",
        metavar="SETTING",
        help="find a winner for each of its values, and compare them",
    )
    arguments = parser.read(argv)
    config = cli.config_from(arguments)
    study = resolve(config, searching=True)  # most mistakes, before JAX loads
    Spending.of(arguments.budget, len(Space.of(study, arguments.for_each).arms))

    from jaxdqn.fast import xla
    from jaxdqn.jobs.searching import Search
    from jaxdqn.running import machine
    from jaxdqn.views.console import Screen

    xla.use_cores(machine.cores())
    command = ["python", "-m", "jaxdqn.search", *argv]
    with xla.preferred_tile():
        search = Search(config, arguments.budget, arguments.measure, arguments.for_each, Screen())
        try:
            search.run(shlex.join(command))
        except KeyboardInterrupt as stop:
            cli.say_how_to_resume(stop, command, None if study.options["out"] else search.folder)
            raise


if __name__ == "__main__":
    cli.execute(main)
