"""Where settings come from: a preset, a config file and the caller, each read as a Source."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxdqn.errors import InputError, flag, unknown
from jaxdqn.settings import paths, values
from jaxdqn.settings.config import CODE_SETTINGS, FAMILIES, RUN_SETTINGS, SPECS, Config, kind_of
from jaxdqn.settings.hints import unknown_names

PRESETS = Path(__file__).parent / "presets"
DEFAULT_PRESET = "default-study"

Axes = dict[str, list[Any]]


@dataclass
class Source:
    axes: Axes = field(default_factory=dict)
    cases: list[Axes] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)  # what cannot be an axis
    ranges: dict[str, values.Open] = field(
        default_factory=dict
    )  # axes of which only the ends are listed

    def add(self, name: str, raw: Any) -> None:
        if found := values.open_range(name, raw):
            self.ranges[name], raw = (
                found,
                f"{'log' if found.log else 'lin'}:{found.low}:{found.high}:2",
            )
        self.axes[name] = values.axis(name, kind_of(name), raw)


def read_sources(config: Config, objects: dict[str, Any], searching: bool = False) -> list[Source]:
    """The sources of `config`, weakest first. Python objects are filed in `objects` by name."""
    given = {name: value for name, value in vars(config).items() if value is not None}
    sources = [_read(given, Path(), objects)]
    if "config" in given:
        sources.insert(0, _read_file(Path(sources[0].options["config"])))
    presets = [source.options["preset"] for source in sources if "preset" in source.options]
    if not presets and not searching and "config" not in given and not names(sources[0], "env"):
        presets = [DEFAULT_PRESET]
    if presets:
        known = sorted(path.stem for path in PRESETS.glob("*.toml"))
        if presets[-1] not in known:
            raise unknown("--preset", presets[-1], known)
        sources.insert(0, _read_file(PRESETS / f"{presets[-1]}.toml"))
    return sources


def names(source: Source, name: str) -> bool:
    """Whether `source` gives the setting `name`, at the top or in a case."""
    return any(name in axes for axes in (source.axes, *source.cases))


def merge(sources: list[Source]) -> Source:
    """One source in which each setting comes from the strongest that gives it."""
    merged = Source()
    for source in sources:
        kept = [{k: x for k, x in case.items() if k not in source.axes} for case in merged.cases]
        ranges = {k: x for k, x in merged.ranges.items() if k not in source.axes} | source.ranges
        merged = Source(
            merged.axes | source.axes, source.cases or kept, merged.options | source.options, ranges
        )
    return merged


def read_baseline(raw: Any, folder: Path = Path()) -> dict[str, Any]:
    """`lottery=1`, several such words, or a mapping, as checked settings."""
    if not isinstance(raw, Mapping):
        words = [str(word) for word in raw] if isinstance(raw, list | tuple) else str(raw).split()
        raw = dict(word.split("=", 1) if "=" in word else ["shaping", word] for word in words)
    baseline = {}
    for key, value in raw.items():
        name = key.replace("-", "_")
        if name not in RUN_SETTINGS and not name.startswith(tuple(FAMILIES.values())):
            error = unknown("setting in --baseline", key, RUN_SETTINGS)
            raise InputError(f"{error} For a parameter, write param.{name} or env.{name}.")
        try:
            baseline[name] = kind_of(name)(name, value)
        except InputError as error:
            raise InputError(f"In --baseline, which takes SETTING=VALUE: {error}") from None
        if source := paths.file_of(baseline[name]):
            beside = (folder / source).is_file()  # older config files count from the working folder
            baseline[name] = paths.canonical(baseline[name], folder if beside else Path())
    return baseline


def _read_file(path: Path) -> Source:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read --config {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    if not table:
        raise InputError(f"{path} has no settings in it.")
    description = str(table.pop("description", "")).strip()
    try:
        if "config" in table:
            raise InputError("A config file cannot name another --config.")
        source = _read(table, path.parent, {})
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None
    if description:
        source.options["description"] = description
    return source


def _read(table: Mapping[str, Any], folder: Path, objects: dict[str, Any]) -> Source:
    if strange := [key for key in table if key.replace("-", "_") not in SPECS]:
        raise unknown_names("setting", strange, SPECS)
    source = Source()
    for key, raw in table.items():
        name = key.replace("-", "_")
        if name != key and name in table:
            raise InputError(f"{key} and {name} are the same setting; give one.")
        if name == "case":
            source.cases = _read_cases(raw, folder, objects)
        elif name in FAMILIES:
            if not isinstance(raw, Mapping):
                raise InputError(f"{name} must map names to values, as {{ gravity = 0.002 }}.")
            for entry, given in raw.items():
                column = f"{FAMILIES[name]}{entry}"
                source.add(column, given)
        elif name == "baseline":
            source.options[name] = read_baseline(raw, folder)
        elif name in RUN_SETTINGS:
            source.add(name, raw)
            if name in CODE_SETTINGS:
                source.axes[name] = [_name(x, folder, objects) for x in source.axes[name]]
        else:
            source.options[name] = kind_of(name)(name, raw)
    return source


def _read_cases(raw: Any, folder: Path, objects: dict[str, Any]) -> list[Axes]:
    if not isinstance(raw, list | tuple) or not all(isinstance(case, Mapping) for case in raw):
        raise InputError("case must be a list of tables; in TOML, write each as [[case]].")
    cases = [_read(case, folder, objects) for case in raw]
    for case in cases:
        for name in case.ranges:
            raise InputError(f"In a case, the range of {flag(name)} needs a count, as lin:0:1:5.")
        for name in [*case.options, *(["case"] if case.cases else [])]:
            raise InputError(f"{flag(name)} holds for the whole study and cannot be in a case.")
    return [case.axes for case in cases]


def _name(value: Any, folder: Path, objects: dict[str, Any]) -> str:
    """The text that stands for a code setting: a file's one name, or a label."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        return paths.canonical(value, folder)
    named = value.update if type(value).__name__ == "Rule" else value
    title = getattr(named, "__name__", type(value).__name__)
    label, copies = f"python:{title}", 1
    while objects.setdefault(label, value) is not value:
        copies += 1
        label = f"python:{title}#{copies}"
    return label
