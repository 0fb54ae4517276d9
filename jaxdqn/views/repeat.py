"""How someone who has only the page repeats the study, from an empty folder."""

import math
import os
import shlex
import tomllib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from jaxdqn.analysis.results import Results
from jaxdqn.errors import flag
from jaxdqn.settings import paths
from jaxdqn.settings.combination import Settings, spell
from jaxdqn.settings.values import is_reference
from jaxdqn.store import audits, files, searches
from jaxdqn.store.folder import CONFIG
from jaxdqn.store.manifest import NAME, Manifest, locate

STUDY, OUT = "study.toml", "repeat"
MAX_VALUES = 12  # of a setting, in the table

Row = dict[str, Any]


class Recipe(NamedTuple):
    script: str  # for a POSIX shell; empty if the folder has lost its config
    files: list[str]  # of the author's code
    modules: list[str]  # to be installed
    objects: list[str]  # given in Python, and so not to be had by a command


class _Code:
    """Gives each file that it meets a short name of its own."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        self.others: dict[str, None] = {}

    def __call__(self, value: Any, folder: Path = Path()) -> Any:
        if isinstance(value, dict):
            return {name: self(x, folder) for name, x in value.items()}
        if isinstance(value, list):
            return [self(x, folder) for x in value]
        if not (source := paths.file_of(value)):
            if is_reference(value) and not value.startswith(("log:", "lin:", "random:")):
                self.others[value] = None
            return value
        path = Path(os.path.realpath(folder / source))
        tails = (Path(*path.parts[-n:]).as_posix() for n in range(1, len(path.parts) + 1))
        free = next((tail for tail in tails if tail not in self.files.values()), "")
        return self.files.setdefault(str(path), free) + value.removeprefix(source)


def _command(module: str, *words: Any) -> str:
    return shlex.join(["python", "-m", f"jaxdqn.{module}", *map(str, words)])


def _values(rows: list[Row], name: str) -> list[str]:
    given = (row.get(name) for row in rows)
    kept = (x for x in given if x is not None and not (isinstance(x, float) and math.isnan(x)))
    return list(dict.fromkeys(map(spell, kept)))


def _family(option: str, prefix: str, rows: list[Row]) -> list[str]:
    names = dict.fromkeys(name for row in rows for name in row if name.startswith(prefix))
    words = [f"{k.removeprefix(prefix)}={','.join(x)}" for k in names if (x := _values(rows, k))]
    return [option, *words] if words else []


def audit_command(
    task: Settings, shapings: list[Any], *more: Any, rename: Callable[[Any], Any] = str
) -> str:
    """The audit of a task under `shapings`, which are combinations or an audit's rows."""
    words = []
    for name in ("env", "gamma", "action_bins", "time_limit", "shaping", "signal", "coef"):
        values = _values(shapings if name in ("shaping", "signal", "coef") else [task], name)
        words += [flag(name), *map(rename, values)] if values else []
    words += _family("--param", "param.", shapings) + _family("--env-param", "env.", [task])
    return _command("audit", *words, *more)


def _audit(results: Results, code: _Code) -> list[str]:
    every = results.manifest.combinations
    if not (rows := [r for r in audits.of_tasks(results.folder, every) if r["shaping"] != "none"]):
        return []
    task = next(c for c in every if c.task_label == rows[0]["env"])
    more = [word for n in _values(rows, "points") for word in ("--points", n)]
    more += ["--find-limit"] if _values(rows, "coef_safe") + _values(rows, "coef_limit") else []
    task = Settings(task | {"gamma": rows[0]["gamma"]})
    return [audit_command(task, rows, *more, "--out", OUT, rename=code)]


def _evaluations(results: Results, code: _Code) -> list[str]:
    folder, alike = results.folder, defaultdict(list)
    scores = searches.read(folder / searches.EVALUATION)
    trained = {str(run): c.settings for c in results.combinations for run in c.runs}
    asked = {
        name
        for row in scores
        for name, x in row.items()
        if row["agent"] in trained and x != trained[row["agent"]].get(name)
    }
    for row in scores:
        row = {k: x for k, x in row.items() if k in asked or not k.startswith("env.")}
        changed = (name for name, x in row.items() if name.startswith("env.") and x is not None)
        alike[row.get("episodes"), *changed].append(row)
    commands = []
    for (episodes, *_), rows in alike.items():
        names = [name for name in _values(rows, "agent") if not name.isdigit()]
        own = [code(locate(x, folder) if is_reference(x) else f"python:{x}") for x in names]
        words = _family("--env-param", "env.", rows) + (["--controller", *own] if own else [])
        commands.append(_command("evaluate", OUT, "--trust", *words, "--episodes", spell(episodes)))
    return commands


def _toml(config: Row) -> str:
    """With each list on one line. A line break within a string is always escaped."""
    text = tomli_w.dumps(config).replace("[\n    ", "[")
    return text.replace(",\n    ", ", ").replace(",\n]", "]")


def recipe(results: Results) -> Recipe:
    """The training, then what was added to the folder, and any baseline chosen afterwards."""
    folder, code, first = results.folder, _Code(), ["sweep"]
    try:
        text = (folder / CONFIG).read_text("utf-8-sig") if files.is_own(folder / CONFIG) else ""
        if (folder / searches.FOLDER / NAME).exists():
            search = Manifest.read(folder / searches.FOLDER).design["search"]
            text, first = search["space"], ["search"]
            for name in ("budget", "measure", "for_each"):
                first += [flag(name), search[name]] if search[name] else []
        config = code(tomllib.loads(text), folder)
    except ValueError:
        config = {}
    if not config:
        return Recipe("", [], [], [])
    if first[0] == "search":
        del config["seeds"]
    # No line of TOML is a bare word, so none ends the quoted here-document early.
    lines = [f"cat > {STUDY} <<'END'", _toml(config) + "END"]
    lines.append(_command(*first, "--config", STUDY, "--out", OUT))
    lines += _audit(results, code) + _evaluations(results, code)
    if (marks := results.manifest.baseline) != Manifest.read(folder).baseline:
        asked = (f"{name}={spell(code(x))}" for name, x in marks.items())
        lines.append(_command("report", OUT, "--baseline", *asked))
    objects = [name for name in code.others if name.startswith("python:")]
    modules = [
        name for name in code.others if not name.startswith(("python:", "jaxdqn.", "optax:"))
    ]
    return Recipe("\n".join(lines), list(code.files.values()), modules, objects)


def every_setting(combinations: list[Settings]) -> dict[str, str]:
    """The values that each setting takes; env by env, where they differ."""

    def listed(members: list[Any], name: str) -> str:
        values = _values(members, name)
        more = f" and {len(values) - MAX_VALUES:,} more" if len(values) > MAX_VALUES else ""
        return ", ".join(values[:MAX_VALUES]) + more

    by_env = defaultdict(list)
    for c in combinations:
        by_env[c.env].append(c)
    table = {}
    for name in dict.fromkeys(name for c in combinations for name in c):
        texts = {env: listed(members, name) for env, members in by_env.items()}
        apart = name != "env" and len(set(texts.values())) > 1
        each = "; ".join(f"{text or 'unset'} on {env}" for env, text in texts.items())
        table[name] = each if apart else listed(combinations, name)
    return {name: text for name, text in table.items() if text}
