"""Exports that load on first use, so that a program pays only for the parts that it uses."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_exports(package: str, **homes: str) -> tuple[Callable[[str], Any], Callable[[], Any]]:
    """A package's `__getattr__` and `__dir__`.

    `homes` has each name's module: one in the package, or one of `graphflow` by its full name.
    """
    names = vars(sys.modules[package])

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = homes[name]
        module = import_module(home if home.startswith("graphflow.") else f"{package}.{home}")
        names[name] = getattr(module, name)
        return names[name]

    return load, lambda: [*{*names, *homes}]
