"""Did shaping change the task? Solve it exactly under each shaping, and compare the optima.

  python -m jaxdqn.audit --env mountain_car --shaping bonus potential --coef 10 30
  python -m jaxdqn.audit --env FrozenLake-misc --shaping bonus --signal mine.py:f --find-limit
  python -m jaxdqn.audit --config runs/coef/repeat.toml --out runs/coef

An audit written into a sweep's folder becomes part of its report.
"""

from collections.abc import Sequence

from jaxdqn import cli

SETTINGS = (
    "preset",
    "config",
    "env",
    "env_param",
    "shaping",
    "signal",
    "coef",
    "param",
    "action_bins",
    "time_limit",
    "gamma",
    "device",
)


def main(argv: Sequence[str]) -> None:
    parser = cli.Parser("audit", "[flags]", __doc__)
    parser.add_settings(SETTINGS)
    add = parser.section("running").add_argument
    add("--out", metavar="FOLDER", help="where to write (default: a new folder under runs/)")
    add(
        "--points",
        type=int,
        metavar="N",
        help="points a side of a continuous task's grid (default: refined as needed)",
    )
    add("--find-limit", action="store_true", help="find the coefficient at which the verdict turns")
    arguments = parser.read(argv)

    from jaxdqn.api import run_audit

    run_audit(cli.config_from(arguments), points=arguments.points, find_limit=arguments.find_limit)


if __name__ == "__main__":
    cli.execute(main)
