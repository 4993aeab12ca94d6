"""The names that a module defines under `if TYPE_CHECKING:`, which Python never runs.

Linters move an import there once only annotations use it. Such a statement is read from the
module's source, and is run only when an annotation needs its name. The module is not changed.
The source also tells which names were local to a function that has returned.
"""

import ast
import builtins
import linecache
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

_failed_imports: dict[str, tuple[object, str]] = {}
"""By module: how far the program had loaded when its import failed, and why it did."""
_defined: dict[tuple[str, ast.stmt, str], Any] = {}
"""A class or a type variable must be the same object each time it is looked up."""


def type_checking_name(name: str, module: dict[str, Any], entered: Sequence[str] = ()) -> Any:
    """What a type checker takes a name to be, given a module's globals. KeyError if nothing."""
    source = _source_of(module)
    statements = _statements_by_name(source).get(name) if "TYPE_CHECKING" in source else None
    if not statements or name in entered:
        raise KeyError(name)
    if (key := (module["__name__"], statements[-1], name)) in _defined:
        return _defined[key]
    names = module | {"__builtins__": vars(builtins) | {"__import__": _import}}
    for statement in statements:
        used = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        for other in used - names.keys():
            with suppress(KeyError):
                names[other] = type_checking_name(other, module, (*entered, name))
        exec(compile(ast.Module([statement], []), module["__file__"], "exec"), names)
    if isinstance(statements[-1], ast.Import | ast.ImportFrom):
        return names[name]
    return _defined.setdefault(key, names[name])


def is_assigned_around(name: str, path: str, module: dict[str, Any]) -> bool:
    """Whether a function around the definition with this qualified name has such a variable.

    Its imports do not count, since one that repeats a global name mostly means the same thing.
    """
    if "<locals>" not in path:
        return False
    variables, scopes = _variables_by_function(_source_of(module)), path.split(".<locals>.")
    return any(
        name in variables.get(".<locals>.".join(scopes[:depth]), ())
        for depth in range(1, len(scopes))
    )


def _source_of(module: dict[str, Any]) -> str:
    return "".join(linecache.getlines(module.get("__file__") or "", module))


@lru_cache(maxsize=256)
def _variables_by_function(source: str) -> dict[str, set[str]]:
    """The variables that each function assigns, by its qualified name."""
    from symtable import Function, symtable

    found: dict[str, set[str]] = {}
    try:
        pending = [("", symtable(source, "<module>", "exec"))]
    except SyntaxError:  # The file has changed since it was loaded.
        return found
    while pending:
        prefix, table = pending.pop()
        for child in table.get_children():
            path = prefix + child.get_name()
            if isinstance(child, Function):
                local = map(child.lookup, child.get_locals())
                found[path] = {symbol.get_name() for symbol in local if not symbol.is_imported()}
                path += ".<locals>"
            pending.append((f"{path}.", child))
    return found


@lru_cache(maxsize=256)
def _statements_by_name(source: str) -> dict[str, list[ast.stmt]]:
    found = defaultdict(list)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.If) and ast.unparse(node.test).split(".")[-1] == "TYPE_CHECKING":
            for statement in node.body:
                for single in _one_name_each(statement):
                    for name in set(_bound_names(single)):
                        found[name].append(single)
    return dict(found)


def _one_name_each(statement: ast.stmt) -> list[ast.stmt]:
    """Split an import, since some of its names may exist only in stubs."""
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return [statement]
    make: Any = type(statement)
    return [make(**vars(statement) | {"names": [alias]}) for alias in statement.names]


def _bound_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        yield node.name
    else:
        for child in ast.iter_child_nodes(node):
            yield from _bound_names(child)


def _import(
    name: str, module: Any, local_names: Any, fromlist: Sequence[str] | None, level: int
) -> Any:
    """`__import__`, but it never runs the main script again, or repeats a failed import."""
    target = resolve_name("." * level + name, module.get("__package__"))
    if (main := _name_of_main()) and main not in sys.modules:
        if target == main and (fromlist or "." not in target):
            return sys.modules["__main__"]
        if main in (target, *(f"{target}.{item}" for item in fromlist or ())):
            raise ImportError(f"importing {main} would run the program again")
    # A circular import may succeed once the modules in the circle have loaded.
    progress, reason = _failed_imports.get(target, (None, ""))
    if progress == _progress(module):
        raise ImportError(reason)
    try:
        return __import__(name, module, local_names, fromlist or (), level)
    except (Exception, SystemExit) as error:
        _failed_imports[target] = _progress(module), str(error)
        raise ImportError(str(error)) from error


def _progress(module: dict[str, Any]) -> object:
    """A value that changes when modules load, and when this one has finished loading."""
    return len(sys.modules), getattr(module.get("__spec__"), "_initializing", False)


def _name_of_main() -> str | None:
    """The name by which other modules would import the script that is running."""
    main = sys.modules.get("__main__")
    if spec := getattr(main, "__spec__", None):
        return str(spec.name)
    return Path(file).stem if (file := getattr(main, "__file__", None)) else None
