"""What a folder of an earlier format means today."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxdqn.settings.combination import Settings
from jaxdqn.settings.config import RUN_SETTINGS
from jaxdqn.settings.measures import MAX_VALIDATION_STEPS

ALWAYS = {"env", "shaping", "steps", "num_envs", "evals", "network", "lr", "gamma"}  # in any format


class Change(NamedTuple):
    """A change to what some settings do. Runs from before it cannot be joined by new ones."""

    format: int  # the first to have it
    applies: Callable[
        [Settings, dict[str, Any]], bool
    ]  # to a combination and its task as read today
    reason: str


CHANGES = [
    Change(
        2, lambda _, task: "ids" in task, "an id in its observation was then read as a quantity."
    ),
    Change(
        2, lambda s, _: s.reward_scale == "auto", "its rewards were then scaled by random play."
    ),
    Change(
        2, lambda _, task: "adaptive" in task, "its observations were then scaled by random play."
    ),
    Change(2, lambda _, task: "masked" in task, "its legal actions were then ignored."),
    Change(2, lambda _, task: "actions" in task, "its action space was then taken to start at 0."),
    Change(2, lambda _, task: "unlimited" in task, "its episodes were then cut after one step."),
    Change(
        2,
        lambda _, task: task["max_steps"] > MAX_VALIDATION_STEPS,
        "its validation episodes then ran to the time limit.",
    ),
]


def value_before(name: str) -> Any:
    """Of a setting, in a folder that predates it."""
    spec = RUN_SETTINGS[name]
    return spec.default if spec.before is ... else spec.before


def trained_otherwise(format: int, settings: Settings, task: dict[str, Any]) -> str | None:
    """Why runs of `settings` in a folder of `format` differ from today's, if they do."""
    changes = (change for change in CHANGES if change.format > format)
    return next((change.reason for change in changes if change.applies(settings, task)), None)
