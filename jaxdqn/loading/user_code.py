"""Loading the user's code, telling where it failed, and noticing when it changed."""

import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jaxdqn.errors import InputError, unknown
from jaxdqn.settings.values import split_reference

METHOD = "2"  # of tracing the user's code; computations compare only within one
LIBRARIES = {"jaxdqn", "jax", "jaxlib", "flax", "gymnax", "numpy", "optax", "envs"}


@contextmanager
def blame(what: str, usage: str = "", traced: Sequence[str] = ()) -> Iterator[None]:
    """Turn an exception into an InputError that shows the user's own file and line.

    `usage` is added if the code was called or read in a way that it did not expect. `traced` names
    the numbers that --param gives it.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        place = ""
        for frame, line in traceback.walk_tb(error.__traceback__):
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            ours = package in LIBRARIES or package in sys.stdlib_module_names
            if not ours and not frame.f_code.co_filename.startswith(("<frozen", "<string")):
                place = f" at {frame.f_code.co_filename}, line {line}"
        cause = (str(error).strip().splitlines() or [""])[0]
        if isinstance(error, SyntaxError):
            place, cause = f" at {error.filename}, line {error.lineno}", error.msg
        if 'needs PRNG for "dropout"' in cause:
            cause = "Its dropout is always on. Give __call__ an argument `train` that switches it."
        if "not a valid JAX type" in cause:
            cause = "It holds a value that JAX cannot trace; make a state a NamedTuple of arrays."
        if advice := _advice(error, what, usage, traced):
            cause = " ".join([cause.rstrip(".") + ".", *advice])
        raise InputError(f"{what} failed{place}: {type(error).__name__}: {cause}") from error


def _advice(error: Exception, what: str, usage: str, traced: Sequence[str]) -> list[str]:
    text, owner, advice = str(error), getattr(error, "obj", None), []
    if type(error).__name__.startswith(("Tracer", "Concretization")):
        advice += ["It cannot be jitted: use jax.numpy, and jnp.where in place of `if`."]
        advice += ["Write &, | and ~ for and, or and not."] * ("Bool" in type(error).__name__)
    elif isinstance(error, AttributeError):
        kind = type(owner).__name__
        if kind == "Transition" and what.startswith("--shaping"):
            advice += ["A function of a state belongs in --signal."]
        fields = getattr(owner, "_fields", None) or getattr(owner, "__dataclass_fields__", None)
        if fields and kind not in usage:
            advice += [f"It has {', '.join(fields)}."]
        elif fields or isinstance(owner, dict):
            advice += [usage]
    elif isinstance(error, TypeError) and re.search(r"\(\) (takes|missing|got) ", text):
        advice += [usage]
    elif "unhashable" in text and "Tracer" in text:
        advice += ["A traced value cannot be a key: keep a table in an array, and use .at[]."]
    # JAX names the argument that a value came from, except where it was used as a shape.
    culprits = [x for x in traced if f"param[{x!r}]" in text or "Shapes must be" in text]
    if culprits:
        advice += [f"--param {', '.join(culprits)} is traced, and so unfit for a shape or an `if`."]
    return list(filter(None, advice))


@contextmanager
def pointing_at(code: Any) -> Iterator[None]:
    """Add where the function `code` is defined to an InputError that names no line."""
    try:
        yield
    except InputError as error:
        body = getattr(inspect.unwrap(getattr(code, "func", code)), "__code__", None)
        if body is None or re.search(r", line \d", str(error)):
            raise
        place = f"See {body.co_filename}, line {body.co_firstlineno}."
        raise InputError(f"{error} {place}") from error.__cause__


def import_file(path: Path) -> ModuleType:
    """Import a file, or a package by its `__init__.py`, under a name that clashes with nothing.

    The name covers the contents, so a file edited in a notebook session is read again.
    """
    path = path.resolve()
    source = path.read_bytes()
    name = "_jaxdqn_" + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # Not through the bytecode cache, which misses an edit made within the same second.
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load(reference: str, objects: dict[str, Any]) -> Any:
    """What `file.py`, `file.py:name` or `module:name` names, unless `objects` holds it."""
    if reference in objects:
        return objects[reference]
    source, name = split_reference(reference)
    if source == "python":
        raise InputError(f"{reference} was a Python object; pass it again, or name its file.")
    if source.endswith(".py") and not Path(source).is_file():
        raise InputError(f"There is no file {source}, which {reference} names.")
    with blame(f"Importing {source}"):
        if source.endswith(".py"):
            # Like a script, the file can import its neighbours.
            if (folder := str(Path(source).resolve().parent)) not in sys.path:
                sys.path.append(folder)
            module = import_file(Path(source))
        else:
            module = importlib.import_module(source)
            if hasattr(module, "__path__") and importlib.util.find_spec(f"{source}.{name}"):
                importlib.import_module(f"{source}.{name}")
    if name and not hasattr(module, name):
        raise unknown(f"name in {source}:", name, (n for n in vars(module) if n[0] != "_"))
    return getattr(module, name) if name else module


def fingerprint(code: Any, traced: Callable[..., Any], *args: Any) -> dict[str, str]:
    """Hashes of the text of the file that defines `code`, and of the computation `traced`.

    The computation covers helpers, constants and closures, and ignores comments, but can be
    compared only under one version of JAX and one METHOD. The text serves across versions.
    """
    try:
        owner = code if inspect.ismodule(code) or inspect.isroutine(code) else type(code)
        path = inspect.getfile(code if inspect.isclass(code) else owner)
        text = Path(path).read_bytes().replace(b"\r\n", b"\n")
    except (OSError, TypeError):  # typed at a prompt
        text = b""
    jaxpr = jax.make_jaxpr(traced)(*args)
    computation = hashlib.sha256(re.sub(r"0x[0-9a-f]+| at \S+:\d+", "", str(jaxpr)).encode())
    for constant in _constants(jaxpr):
        computation.update(np.asarray(constant).tobytes())
    return {
        "source": hashlib.sha256(text).hexdigest(),
        "computation": computation.hexdigest(),
        "jax": jax.__version__,
        "method": METHOD,
    }


def _constants(jaxpr: Any) -> Iterator[Any]:
    """The arrays that a jaxpr closes over, at any depth. Its text shows only their shapes."""
    for constant in getattr(jaxpr, "consts", ()):
        is_key = jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key)
        yield jax.random.key_data(constant) if is_key else constant
    for equation in jaxpr.eqns:
        for value in jax.tree.leaves(list(equation.params.values())):
            if hasattr(value, "eqns"):
                yield from _constants(value)
