"""One combination of settings, and how it is named."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from jaxdqn.settings.config import RUN_SETTINGS, Static


class Settings(dict[str, Any]):
    """One combination, fully resolved. A setting with no effect on it is None."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    @property
    def env_params(self) -> dict[str, Any]:
        return {k.removeprefix("env."): x for k, x in self.items() if k.startswith("env.")}

    @property
    def params(self) -> dict[str, Any]:
        """What --param sets, of the keyword-only numbers that this combination's functions take."""
        return {k.removeprefix("param."): x for k, x in self.items() if k.startswith("param.")}

    @property
    def static(self) -> Static:
        values = self | {"pop_art": self.reward_scale == "auto"}
        return Static(**{field.name: values[field.name] for field in fields(Static)})

    @property
    def task_label(self) -> str:
        """The env and the parameters set on it."""
        return " ".join(
            [self.env, *(f"{k}={spell(x)}" for k, x in sorted(self.env_params.items()))]
        )

    @property
    def identity(self) -> frozenset[tuple[str, Any]]:
        """Equal for combinations that train the same thing."""
        return frozenset(self.items())

    def label(self, axes: Sequence[str]) -> str:
        """A short name that tells this combination from others along `axes`."""
        words = [
            spell(self[name]) if name in ("env", "shaping") else f"{name}={spell(self[name])}"
            for name in axes
            if self.get(name) is not None
        ]
        return " ".join(words) or self.env


def differing(combinations: Sequence[Settings]) -> list[str]:
    """The settings that differ between `combinations`, among those on which they have an effect."""
    return [
        name
        for name, spec in RUN_SETTINGS.items()
        if len({c[name] for c in combinations} - ({None} if spec.needs else set())) > 1
    ]


def label_names(combinations: Sequence[Settings], axes: Sequence[str]) -> list[str]:
    """The axes, then whatever follows them within an env, as the steps follow --num-envs."""
    by_env: dict[str, list[Settings]] = {}
    for c in combinations:
        by_env.setdefault(c.env, []).append(c)
    return list(dict.fromkeys([*axes, *(name for x in by_env.values() for name in differing(x))]))


def env_defaults(combinations: Sequence[Settings], axes: Sequence[str]) -> list[str]:
    """For each env, a sentence with the differing settings that its labels leave out."""
    labelled = label_names(combinations, axes)
    names = [name for name in differing(combinations) if name not in labelled]
    sentences = []
    for env in dict.fromkeys(c.env for c in combinations):
        own = {k: c[k] for k in names for c in combinations if c.env == env and c[k] is not None}
        sentences += [f"{env} has {Settings(own).label(names)}."] if own else []
    return sentences


def spell(value: Any) -> str:
    """A value as the user would type it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)
