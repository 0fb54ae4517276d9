"""How a task was read, in words."""

from typing import Any

from jaxdqn.settings.measures import MAX_VALIDATION_STEPS
from jaxdqn.settings.study import Study

MAX_NOTES = 8


def task_notes(study: Study, tasks: list[dict[str, Any]]) -> list[str]:
    """`tasks` are the facts of each combination."""
    given = any("time_limit" in axes for axes in (study.source.axes, *study.source.cases))
    notes = []
    for c, facts in zip(study.combinations, tasks, strict=True):
        limit = f"{c.env}: the time limit of {facts['max_steps']:,} steps {c.time_limit}"
        if facts.get("unlimited"):
            notes.append(
                f"{c.env} sets no time limit; an episode may last {facts['max_steps']:,} steps."
            )
        elif c.time_limit == "terminates" and not given:
            notes.append(
                f"{limit} it, since the agent sees the clock. --time-limit overrules this."
            )
        elif not given:
            notes.append(f"{limit} it, and the future still counts, since the agent sees no clock.")
        if facts["max_steps"] > MAX_VALIDATION_STEPS:
            notes.append(
                f"The learning curve follows an episode for {MAX_VALIDATION_STEPS:,} steps at "
                "most; the final test follows it to its end."
            )
        if guessed := [
            str(feature) for feature, *_, declared in facts.get("ids", ()) if not declared
        ]:
            notes.append(
                f"{c.env}: feature {', '.join(guessed)} may be an id, so it is read both as one "
                "and as a quantity. OBS_CATEGORIES in the task settles it."
            )
    return list(dict.fromkeys(notes))[:MAX_NOTES]
