"""manifest.json: which study a folder holds, and how that study may grow."""

import json
import os
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jaxdqn.errors import InputError, flag
from jaxdqn.settings import paths
from jaxdqn.settings.combination import Settings, spell
from jaxdqn.settings.config import CODE_SETTINGS, MAX_RUNS, RUN_SETTINGS
from jaxdqn.store import files, history

FORMAT = 2
NAME = "manifest.json"


@dataclass(frozen=True)
class Manifest:
    command: str
    combinations: list[Settings]
    tasks: list[dict[str, Any]]  # for each combination: obs_shape, num_actions, optimal_return
    axes: list[str]
    baseline: dict[str, Any]
    blocks: list[list[int]]  # [combination, first seed, seeds], in the order of the runs' numbers
    code: dict[str, dict[str, str]]  # fingerprints of the user's code
    versions: dict[str, str]
    device: str
    timing: dict[str, float] = field(default_factory=dict)
    # `margin` if one was given; `max_seeds` if seeds come in stages; `search` for its trials
    design: dict[str, Any] = field(default_factory=dict)
    compiled_as: list[str] = field(default_factory=list)  # on CPU: one kernel, or why not
    format: int = FORMAT  # that of the release that trained its runs

    def runs(self) -> list[tuple[int, int]]:
        """The combination and the seed of each run."""
        return [(c, first + i) for c, first, count in self.blocks for i in range(count)]

    def including(self, settings: Settings, task: dict[str, Any], seeds: range) -> "Manifest":
        """With these runs too. Those that it has keep their numbers."""
        grown = self
        if settings not in self.combinations:
            grown = replace(
                self, combinations=[*self.combinations, settings], tasks=[*self.tasks, task]
            )
        c = grown.combinations.index(settings)
        return replace(
            grown, blocks=grown.blocks + _missing(c, [b for b in grown.blocks if b[0] == c], seeds)
        )

    def write(self, folder: Path) -> None:
        first = self.combinations[0]
        common = {
            name: value
            for name, value in first.items()
            if all(name in c and c[name] == value for c in self.combinations)
        }
        varied = [{k: x for k, x in c.items() if k not in common} for c in self.combinations]
        content = (
            {"format": self.format, "settings": common} | vars(self) | {"combinations": varied}
        )
        files.write_bytes(folder / NAME, json.dumps(content, indent=1).encode())

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / NAME
        if not path.is_file():
            raise InputError(f"{folder} is not a results folder: it has no {NAME}.")
        try:
            content = json.loads(path.read_text(encoding="utf-8-sig"))
            if (version := content["format"]) > FORMAT:
                raise InputError(
                    f"{folder} has format {version}, newer than the {FORMAT} that this jaxdqn "
                    "reads; upgrade jaxdqn."
                )
            common = content.pop("settings")
            merged = [common | varied for varied in content["combinations"]]
            content["combinations"] = [_completed(c) for c in merged]
            manifest = cls(**content)
            known = range(len(merged))
            if not all(c.keys() >= history.ALWAYS for c in merged):
                raise ValueError("it lacks settings")
            if len(manifest.tasks) != len(merged) or not manifest.blocks:
                raise ValueError("its lists disagree")
            if not all(c in known and 0 < count <= MAX_RUNS for c, _, count in manifest.blocks):
                raise ValueError("it lists impossible runs")
            return manifest._located(folder)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({type(error).__name__}: {error}).") from None

    def _located(self, folder: Path) -> "Manifest":
        """With the user's files named as this process would name them."""
        stored = {c[name] for c in self.combinations for name in CODE_SETTINGS}
        now = {name: locate(name, folder) for name in stored if paths.file_of(name)}
        if all(old == new for old, new in now.items()):
            return self

        def renamed(settings: dict[str, Any]) -> dict[str, Any]:
            return {name: now.get(value, value) for name, value in settings.items()}

        def key(old: str) -> str:
            name, _, variant = old.partition(" | ")
            env = next((env for env in now if variant.startswith(f"{env} ")), "")
            return code_key(now.get(name, name), now.get(env, env) + variant.removeprefix(env))

        return replace(
            self,
            combinations=[Settings(renamed(c)) for c in self.combinations],
            baseline=renamed(self.baseline),
            code={key(old): hashes for old, hashes in self.code.items()},
        )

    def grown_to(self, new: "Manifest", folder: Path) -> "Manifest":
        """`new`, with the runs already here keeping their numbers. It must contain them all."""

        def refuse(difference: str) -> InputError:
            return InputError(f"{folder} holds a different study: {difference}. Use another --out.")

        place = {c.identity: i for i, c in enumerate(new.combinations)}
        order = []
        for old in self.combinations:
            # Before 0.3.0 changed physics kept the task's threshold, which training never reads.
            if old.env_params and old.identity not in place:
                unjudged = Settings(old | {"solved_at": None})
                old = unjudged if unjudged.identity in place else old
            if old.identity not in place:
                raise refuse(_difference(old, new.combinations))
            order.append(place.pop(old.identity))
            if reason := history.trained_otherwise(self.format, old, new.tasks[order[-1]]):
                raise InputError(
                    f"{folder} was trained by an earlier jaxdqn, and {reason} Its results still "
                    "open; to train more, use another --out."
                )
        if changed := changed_code(self.code, new.code):
            raise refuse(f"the code of {changed} has changed")

        _, first, count = new.blocks[0]
        low, high = min(b[1] for b in self.blocks), max(b[1] + b[2] for b in self.blocks)
        if low < first or high > first + new.design.get("max_seeds", count):
            raise refuse(
                f"it has seeds {low} to {high - 1}, and --seeds and --first-seed give only "
                f"{first} to {first + new.design.get('max_seeds', count) - 1}"
            )

        order += place.values()
        own: list[list[list[int]]] = [[] for _ in order]
        for block in self.blocks:
            own[block[0]].append(block)
        more = [
            x
            for c, blocks in enumerate(own)
            for x in _missing(c, blocks, range(first, first + count))
        ]
        return replace(
            new,
            combinations=[new.combinations[i] for i in order],
            tasks=[new.tasks[i] for i in order],
            blocks=self.blocks + more,
            timing=self.timing,
            compiled_as=self.compiled_as,
        )


def _missing(combination: int, blocks: list[list[int]], seeds: range) -> list[list[int]]:
    """The blocks that a combination lacks of `seeds`, before and after those that it has."""
    low = min((first for _, first, _ in blocks), default=seeds.stop)
    high = max((first + count for _, first, count in blocks), default=seeds.stop)
    gaps = (seeds.start, low - seeds.start), (high, seeds.stop - high)
    return [[combination, first, count] for first, count in gaps if count > 0]


def _completed(stored: dict[str, Any]) -> Settings:
    """With the settings that the folder predates."""
    s = Settings({k: stored[k] if k in stored else history.value_before(k) for k in RUN_SETTINGS})
    for name, spec in RUN_SETTINGS.items():
        if name not in stored and spec.needs and not spec.needs[1](s[spec.needs[0]]):
            s[name] = None
    return Settings(s | stored)


def locate(reference: Any, folder: Path) -> Any:
    """A reference stored in `folder`, as it is named from the working folder.

    If its file is not here, the sweep ran elsewhere, and repeat.toml tells where the file is.
    """
    source = paths.file_of(reference)
    if not source or Path(source).is_file():
        return paths.canonical(reference)
    try:
        config = tomllib.loads((folder / "repeat.toml").read_text(encoding="utf-8-sig"))
        given = [t.get(name) for t in (config, *config.get("case", ())) for name in CODE_SETTINGS]
    except (OSError, ValueError, TypeError, AttributeError):
        return reference
    named = {paths.file_of(x) for axis in given for x in (axis if type(axis) is list else [axis])}
    tail = tuple(part for part in Path(source).parts if part != "..")
    for file in sorted(named - {""}, key=lambda file: (len(file), file)):
        path = Path(os.path.normpath(folder.resolve() / file))
        if path.parts[-len(tail) :] == tail and path.is_file():
            return paths.canonical(str(path) + reference.removeprefix(source))
    return reference


def code_key(name: str, *variant: Any) -> str:
    """Code is fingerprinted for each variant of the task, since each may take other branches."""
    return f"{name} | {' '.join(map(str, variant))}"


def changed_code(before: dict[str, Any], now: dict[str, Any]) -> str | None:
    """The first name whose fingerprints differ, among those in both."""
    for name in sorted(before.keys() & now.keys()):
        alike = all(before[name].get(key) == now[name].get(key) for key in ("jax", "method"))
        comparable = "computation" if alike else "source"
        if before[name][comparable] != now[name][comparable]:
            return name.partition(" | ")[0]
    return None


def _difference(old: Settings, combinations: list[Settings]) -> str:
    """How `old` differs from the nearest of `combinations`."""
    nearest = min(combinations, key=lambda c: len(c.identity ^ old.identity))
    names = [name for name in old | nearest if old.get(name) != nearest.get(name)]
    if not names:
        return "two of its combinations are now one, such as two spellings of a file"
    applying = [name for name in names if None not in (old.get(name), nearest.get(name))]
    names = ["env"] if "env" in names else applying or names

    def words(settings: Settings) -> str:
        return ", ".join(f"{flag(name)} {spell(settings.get(name)) or 'unset'}" for name in names)

    return f"it has runs with {words(old)}, where this study has {words(nearest)}"
