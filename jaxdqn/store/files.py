"""Plain files, each written whole and then renamed."""

import csv
import io
import math
import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxdqn.errors import StorageError
from jaxdqn.settings.combination import spell

Table = dict[str, np.ndarray]  # columns of equal length: `pandas.DataFrame(table)` takes it

# What reading a truncated or altered npz file raises.
DAMAGE = (zipfile.BadZipFile, EOFError, KeyError, ValueError, OSError, NotImplementedError)


@contextmanager
def storing(path: Path) -> Iterator[None]:
    """Report a failure to write `path` as a StorageError."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(
            f"Cannot write {path}: {error.strerror or error}. Everything stored so far is intact; "
            "repeat the command once this is mended."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete and on the disk."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with storing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(draft, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, path)
    finally:
        with suppress(OSError):
            draft.unlink()


def is_own(path: Path) -> bool:
    """A link in someone else's folder must not draw the reader's own files into a page."""
    return path.is_file() and not path.is_symlink()


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        np.savez(file, **arrays)


@contextmanager
def open_arrays(path: Path) -> Iterator[Any]:
    """An npz file whose members are read only when they are asked for."""
    with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        yield arrays


def as_column(values: list[Any]) -> np.ndarray:
    """Numbers, with NaN where one is missing, or else objects."""
    kinds = {type(value) for value in values}
    if type(None) in kinds and kinds <= {type(None), int, float}:
        return np.array(values, float)
    return np.array(values, object if str in kinds or type(None) in kinds else None)


def as_table(rows: list[dict[str, Any]], names: Any = ()) -> Table:
    names = dict.fromkeys([*names, *(name for row in rows for name in row)])
    return {name: as_column([row.get(name) for row in rows]) for name in names}


def as_rows(table: Table) -> list[dict[str, Any]]:
    columns = (column.tolist() for column in table.values())
    return [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]


def _cell(value: Any) -> str:
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return "'" + value  # or a spreadsheet would take it for a formula
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.12g}"
    return spell(value)


def write_csv(path: Path, table: Table) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, table))
    writer.writerows(zip(*(map(_cell, column.tolist()) for column in table.values()), strict=True))
    write_bytes(path, text.getvalue().encode())
