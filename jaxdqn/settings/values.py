"""Kinds of value that a setting takes. Each reads text, TOML and Python values alike."""

import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from jaxdqn.errors import InputError, flag, unknown

Kind = Callable[[str, Any], Any]  # (the setting's name, one raw value) -> a checked value

MAX_RANGE = 100_000
MAX_WIDTH, MAX_LAYERS = 16_384, 32


class Spaced(float):
    """One value of a range. It is rounded where a whole number is needed."""

    range: str


class Open(NamedTuple):
    """A range without a count, which is for a search."""

    log: bool
    low: float
    high: float


def _refuse(name: str, wanted: str, raw: Any) -> InputError:
    return InputError(f"{flag(name)} must be {wanted}, not {raw!r}.")


def _refuse_number(name: str, wanted: str, raw: Any) -> InputError:
    error = _refuse(name, wanted, raw)
    if isinstance(raw, str) and re.search(r"\d,\d", raw):
        hint = "Write a point for a decimal comma, and give several values one by one."
        return InputError(f"{error} {hint}")
    return error


def _as_float(raw: Any) -> float:
    try:
        return math.nan if isinstance(raw, bool) else float(raw)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def number(low: float = -1e30, high: float = 1e30, *, above: bool = False) -> Kind:
    """A finite number from `low` (excluded, if `above`) to `high`."""
    limits = [f"{'above' if above else 'at least'} {low:g}"] if low > -1e30 else []
    limits += [f"at most {high:g}"] if high < 1e30 else []
    wanted = f"a number {' and '.join(limits)}" if limits else "a finite number"

    def read(name: str, raw: Any) -> float:
        value = _as_float(raw)
        if not low <= value <= high or (above and value == low):
            raise _refuse_number(name, wanted, raw)
        return value

    return read


def whole(low: int, high: int) -> Kind:
    """A whole number from `low` to `high`; 1e5 and 100_000 count."""

    def read(name: str, raw: Any) -> int:
        value = float(round(raw)) if isinstance(raw, Spaced) else _as_float(raw)
        if not (low <= value <= high and value.is_integer()):
            raise _refuse_number(name, f"a whole number from {low:,} to {high:,}", raw)
        return int(value)

    return read


def switch(name: str, raw: Any) -> bool:
    if str(raw).lower() not in ("true", "false"):
        raise _refuse(name, "true or false", raw)
    return str(raw).lower() == "true"


def text(name: str, raw: Any) -> str:
    if not isinstance(raw, str | os.PathLike) or not os.fspath(raw):
        raise _refuse(name, "a name", raw)
    return os.fspath(raw)


def choice(*options: str) -> Kind:
    def read(name: str, raw: Any) -> str:
        if raw not in options:
            raise unknown(flag(name), raw, options)
        return raw

    return read


def is_reference(value: Any) -> bool:
    """Whether `value` names the user's code: `file.py`, `file.py:name` or `module:name`."""
    return isinstance(value, str) and (":" in value or value.endswith(".py"))


def split_reference(reference: str) -> tuple[str, str]:
    """The file or module, and the name in it (empty for a whole file). A drive letter is kept."""
    if reference.endswith(".py"):
        return reference, ""
    source, _, name = reference.rpartition(":")
    return source, name


def not_built_in(name: str, raw: str, options: Iterable[str]) -> InputError:
    own = "optax:NAME or file.py:name" if name == "optimizer" else "file.py:name"
    return InputError(f"{unknown(flag(name), raw, options)} Any other is given as {own}.")


def code(*options: str) -> Kind:
    """A name (one of `options`, if any), a reference to the user's code, or the object itself."""

    def read(name: str, raw: Any) -> Any:
        if (
            isinstance(raw, numbers.Number | Mapping | list)
            or type(raw) is tuple
            or raw is None
            or raw == ""
        ):
            raise _refuse(name, "a name or file.py:name", raw)
        if not isinstance(raw, str) or is_reference(raw) or not options:
            return raw
        if raw not in options:
            raise not_built_in(name, raw, options)
        return raw

    return read


def widths(name: str, raw: Any) -> str:
    """Layer widths, as `32x32`."""
    spelt = str(raw).lower().replace("×", "x")
    layers = [int(n) for n in spelt.split("x")] if re.fullmatch(r"\d+(x\d+)*", spelt) else []
    if not 0 < len(layers) <= MAX_LAYERS or not all(0 < n <= MAX_WIDTH for n in layers):
        wanted = f"up to {MAX_LAYERS} layer widths from 1 to {MAX_WIDTH:,}, written as 32x32"
        raise _refuse(name, wanted, raw)
    return "x".join(map(str, layers))


def scale(name: str, raw: Any) -> float | str:
    return raw if raw == "auto" else number(0, above=True)(name, raw)


def parameter(name: str, raw: Any) -> float | bool | str:
    """A parameter of an env. Whether it must be whole is known only once the env is loaded."""
    if str(raw).lower() in ("true", "false"):
        return switch(name, raw)
    if isinstance(raw, str) and raw.startswith("random"):
        return "random:{!r}:{!r}".format(*random_range(name, raw))
    value = number()(name, raw)
    return raw if isinstance(raw, Spaced) else value


def random_range(name: str, raw: str) -> tuple[float, float]:
    word, *ends = raw.split(":")
    low, high = map(_as_float, ends) if len(ends) == 2 and word == "random" else [math.nan] * 2
    if not -1e30 < low < high < 1e30:
        raise _refuse_number(name, "random:LOW:HIGH, with LOW below HIGH", raw)
    return low, high


def seeds(name: str, raw: Any) -> int | str:
    try:
        return raw if raw == "auto" else whole(1, 1_000_000)(name, raw)
    except InputError:
        raise _refuse(name, "auto, or a whole number from 1 to 1,000,000", raw) from None


def open_range(name: str, raw: Any) -> Open | None:
    """`log:0.1:100` or `lin:0:1`, given alone."""
    items = raw if isinstance(raw, list | tuple) else [raw]
    found = [x for x in items if isinstance(x, str) and re.fullmatch(r"(log|lin):[^:]*:[^:]*", x)]
    if not found:
        return None
    spacing, *ends = found[0].split(":")
    low, high = map(_as_float, ends)
    if len(items) > 1 or not (0 if spacing == "log" else -math.inf) < low < high < math.inf:
        wanted = "one range lin:LOW:HIGH with LOW below HIGH, or log: with ends above 0"
        raise _refuse_number(name, wanted, " ".join(map(str, items)))
    return Open(spacing == "log", low, high)


def comma_list(name: str, raw: str) -> list[str]:
    """`0,10,30` as its values. No list has `001` or `-0` in it, so those are refused."""
    if re.search(r"\d,0\d|(?<![eE])-0,\d", raw):
        raise InputError(
            f"{flag(name)}={raw} seems to have a decimal comma or a thousands separator, but a "
            "comma separates values; write numbers as 0.001 and 1000."
        )
    return [value for value in raw.split(",") if value]


def share(name: str, raw: Any) -> tuple[int, int]:
    """`I/N`, as (I, N)."""
    match = re.fullmatch(r"(\d+)/(\d+)", str(raw))
    if not match or int(match[1]) >= int(match[2]):
        raise _refuse(name, "I/N with I from 0 to N-1", raw)
    return int(match[1]), int(match[2])


def _expand(name: str, raw: Any) -> list[Any]:
    """`log:1:1000:20` and `lin:0:1:5` as their values, to six digits; anything else as itself."""
    if not (isinstance(raw, str) and re.match(r"(log|lin):[-+.\d]", raw)):
        return [raw]
    spacing, *parts = raw.split(":")
    first, last, count = map(_as_float, parts) if len(parts) == 3 else [math.nan] * 3
    ends = all(math.isfinite(end) and (spacing == "lin" or end > 0) for end in (first, last))
    if not (ends and 2 <= count <= MAX_RANGE and count.is_integer()):
        wanted = f"lin:FIRST:LAST:COUNT, or log: with ends above 0, of 2 to {MAX_RANGE:,} values"
        raise _refuse_number(name, wanted, raw)
    spaced = []
    for s in (i / (count - 1) for i in range(int(count))):
        exact = first * (last / first) ** s if spacing == "log" else first * (1 - s) + last * s
        spaced.append(Spaced(f"{exact:.6g}"))
        spaced[-1].range = raw
    return spaced


def axis(name: str, kind: Kind, raw: Any) -> list[Any]:
    """The checked values of a setting that was given one value or several."""
    if hasattr(raw, "tolist"):  # a NumPy or JAX array
        raw = raw.tolist()
    several = isinstance(raw, Iterable) and not isinstance(raw, str | Mapping | type)
    several = several and not hasattr(
        raw, "_fields"
    )  # a Rule and optax's transformations are named tuples
    items = list(raw) if several else [raw]
    if not items:
        raise InputError(f"{flag(name)} was given an empty list.")
    if kind is widths and len(items) > 1:  # [64, 32] or `64 64` is meant as layers, not as an axis
        texts = {item for item in items if isinstance(item, str)}
        if not texts or (len(texts) < len(items) and all(map(str.isdigit, texts))):
            raise _refuse(name, 'written as "32x32", or as several such texts for an axis', raw)
    return [kind(name, value) for item in items for value in _expand(name, item)]
