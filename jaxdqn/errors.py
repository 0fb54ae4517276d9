"""The errors that users meet, and the wording they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A setting, file or folder that cannot be used. The message names the cause."""


class StorageError(OSError):
    """A file could not be written. Whatever was stored before is intact."""


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the likeliest one suggested."""
    by_lower = {option.lower(): option for option in known}
    if close := get_close_matches(str(name).lower(), by_lower, n=1):
        hint = f"; did you mean {by_lower[close[0]]!r}?"
    elif 0 < len(by_lower) <= 15:
        hint = f"; choose from {', '.join(by_lower.values())}."
    else:
        hint = "."
    return InputError(f"Unknown {what} {name!r}{hint}")


def flag(name: str) -> str:
    """How a setting is spelt on the command line."""
    if name.startswith("env."):
        return f"--env-param {name.removeprefix('env.')}"
    if name.startswith("param."):
        return f"--param {name.removeprefix('param.')}"
    return "--" + name.replace("_", "-")
