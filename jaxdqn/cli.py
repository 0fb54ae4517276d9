"""What the commands share: flags made from Config, and exit statuses."""

import _thread
import argparse
import gc
import io
import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from threading import Timer
from typing import Any, NoReturn

from jaxdqn.errors import InputError, StorageError, flag
from jaxdqn.settings.combination import spell
from jaxdqn.settings.config import FAMILIES, RUN_SETTINGS, SPECS, Config
from jaxdqn.settings.hints import unknown_names
from jaxdqn.settings.values import comma_list


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one sentence."""

    def __init__(self, command: str, usage: str, description: str | None) -> None:
        super().__init__(
            prog=f"python -m jaxdqn.{command}",
            usage=f"%(prog)s {usage}",
            description=description,
            allow_abbrev=False,
            formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, 2, 28),
        )
        self._negative_number_matcher = re.compile(r"-\.?\d")  # -1e3 too, as from Python 3.14
        self.sections: dict[str, Any] = {}

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}.")

    def section(self, title: str) -> Any:
        if title not in self.sections:
            self.sections[title] = self.add_argument_group(title)
        return self.sections[title]

    def add_settings(self, names: Iterable[str]) -> None:
        for name in names:
            spec = SPECS[name]
            options: dict[str, Any] = {}
            if name in (*RUN_SETTINGS, *FAMILIES, "baseline"):
                options = {"nargs": "*" if type(spec.default) is bool else "+", "action": "extend"}
            elif type(spec.default) is bool:
                options = {"nargs": "?", "const": "true"}
            default = "" if spec.default is None else f" (default: {spell(spec.default)})"
            kind = {bool: "BOOL", int: "N", float: "X"}.get(type(spec.default), "TEXT")
            self.section(spec.section).add_argument(
                flag(name), help=spec.help + default, metavar=kind, **options
            )

    def read(self, argv: Sequence[str]) -> argparse.Namespace:
        arguments, extra = self.parse_known_args(argv)
        if extra and extra[0].startswith("-"):
            known = re.findall(r"(?m)^  (--[a-z-]+)", self.format_help())
            flags = [word.split("=")[0] for word in extra if word.startswith("--")]
            raise unknown_names("flag", flags or extra[:1], known)
        if extra:
            raise InputError(f"Unexpected {extra[0]!r}: the flag before it takes only one value.")
        return arguments


def config_from(arguments: argparse.Namespace) -> Config:
    given = {k: x for k, x in vars(arguments).items() if k in SPECS and x is not None}
    given = {name: True if value == [] else value for name, value in given.items()}
    for family in FAMILIES.keys() & given.keys():
        given[family] = _entries(family, given[family])
    return Config(**given)


def _entries(family: str, words: list[str]) -> dict[str, list[str]]:
    """`gravity=1,2 force=3`; spaces may stand for `=` and `,`."""
    found: dict[str, list[str]] = {}
    name, values = "", None
    for word in words:
        key, equals, rest = word.partition("=")
        if equals or (
            word.isidentifier() and word.lower() not in ("true", "false") and values != []
        ):
            name, values = key, found.setdefault(key, [])
        elif values is None:
            raise InputError(f"{flag(family)} takes NAME=VALUE, not {word!r}.")
        else:
            rest = word
        values += comma_list(FAMILIES[family] + name, rest)
    return found


def say_how_to_resume(stop: KeyboardInterrupt, command: list[str], new_folder: Any) -> None:
    where = ["--out", str(new_folder)] if new_folder else []
    stop.add_note(f"Finished runs are stored. To resume:\n  {shlex.join(command + where)}")


def execute(main: Callable[[Sequence[str]], None]) -> NoReturn:
    """Run a command: 2 for bad input, 1 for a failed write, 130 on Ctrl-C, 143 on SIGTERM."""

    def terminate(number: int, frame: Any) -> None:
        raise Terminated

    def try_again(lost: Any) -> None:
        """A signal that lands in a finaliser, or in JAX's garbage-collection hook, is dropped."""
        if not issubclass(lost.exc_type, KeyboardInterrupt):
            return sys.__unraisablehook__(lost)
        number = signal.SIGTERM if lost.exc_type is Terminated else signal.SIGINT
        return Timer(0.05, _thread.interrupt_main, [number]).start()

    sys.unraisablehook = try_again
    gc.set_threshold(100_000)  # importing and tracing make many objects, and little garbage
    signal.signal(signal.SIGINT, signal.default_int_handler)  # also where the shell ignores it
    signal.signal(signal.SIGTERM, terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # γ and ε, on a console that lacks them
    try:
        main(sys.argv[1:])
    except (InputError, StorageError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt as stop:
        print("Stopped.", *getattr(stop, "__notes__", []), file=sys.stderr, flush=True)
        sys.stdout.flush()
        os._exit(143 if isinstance(stop, Terminated) else 130)  # without waiting for a compiler
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # nothing is left to unwind
    gc.freeze()  # or Python spends half a second on collecting what the system is about to free
    sys.exit(0)
