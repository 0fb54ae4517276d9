"""gymnax, without the second that it spends on importing plotting libraries."""

import importlib
import sys
from types import ModuleType
from typing import Any

PLOTTING = ("seaborn", "matplotlib.pyplot")  # only its `render` methods use them


class Deferred(ModuleType):
    """Stands for a module, which it imports when it is first used."""

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def gymnax() -> Any:
    """Whoever imports the plotting libraries afterwards gets the real ones."""
    deferred = [Deferred(name) for name in PLOTTING if name not in sys.modules]
    sys.modules.update({module.__name__: module for module in deferred})
    try:
        return importlib.import_module("gymnax")
    finally:
        for module in deferred:
            module.withdraw()
