"""References to the user's files. A file has one name here, however its path was spelt."""

import os
from pathlib import Path
from typing import Any

from jaxdqn.settings.values import split_reference


def file_of(value: Any) -> str:
    """The path in `file.py` or `file.py:name`; empty for any other value."""
    source = split_reference(value)[0] if isinstance(value, str) else ""
    return source if source.endswith(".py") else ""


def canonical(value: Any, folder: Path = Path()) -> Any:
    """A reference read in `folder`, with links followed. Any other value is left as it is.

    The path starts from the working folder, so that a project can move, unless the two have only
    the root in common.
    """
    if not (source := file_of(value)):
        return value
    real, here = Path(os.path.realpath(folder / source)), Path.cwd()
    if real.suffix != ".py":  # a link into a store of blobs
        real = Path(os.path.realpath((folder / source).parent), Path(source).name)
    path = os.path.relpath(real) if real.parts[:2] == here.parts[:2] else str(real)
    return path + value.removeprefix(source)


def seen_from(folder: Path, value: Any) -> Any:
    """A reference made relative to `folder`, unless either path is absolute."""
    if not (source := file_of(value)):
        return value
    absolute = os.path.isabs(source) or folder.is_absolute()
    path = os.path.abspath(source) if absolute else os.path.relpath(source, folder.resolve())
    return Path(path).as_posix() + value.removeprefix(source)
