"""Score a folder's policies on other physics, beside your own controllers, on the same episodes.

  python -m jaxdqn.evaluate runs/car --env-param force=0.0008,0.001,0.0012
  python -m jaxdqn.evaluate runs/heat --trust --env-param leak=0.02 --controller mine.py:pid

The scores go into the folder's evaluation.csv and its report.
"""

from collections.abc import Sequence

from jaxdqn import cli

EPISODES = 1024


def main(argv: Sequence[str]) -> None:
    parser = cli.Parser("evaluate", "FOLDER [flags]", __doc__)
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="a results folder")
    add(
        "--controller",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE:NAME",
        help="functions of (state, params) that return an action",
    )
    add(
        "--episodes",
        type=int,
        default=EPISODES,
        metavar="N",
        help=f"for each score (default: {EPISODES})",
    )
    add("--trust", action="store_true", help="import the code that the folder names")
    parser.add_settings(["env_param"])
    arguments = parser.read(argv)

    from jaxdqn.api import run_evaluation

    run_evaluation(
        arguments.folder,
        env_param=cli.config_from(arguments).env_param,
        controller=arguments.controller,
        episodes=arguments.episodes,
        trust=arguments.trust,
    )


if __name__ == "__main__":
    cli.execute(main)
