"""What the running code shows about a step that it starts. Nothing else reads frames or bytecode.

A journal with one round of a loop looks like one with no loop, and an item looks like a client.
Only the code can tell, so this module says which functions are running, how many loops they are in,
which items those loops are at, and which objects the functions have from outside them.
"""

import dis
import gc
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import pairwise
from types import CellType, CodeType, CoroutineType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

from graphflow.journal.traits import attributes_of
from graphflow.values.parts import SCALARS

_CACHED = type(lru_cache(int))
_TAKING = ("pop", "popleft", "popitem", "next", "fetchone", "get_nowait")
"""How a `while` loop takes its next item."""
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class CallStack:
    """The async functions through which users' code has come to where it is now."""

    _pinned: list[FrameType] | None = None

    def __init__(self, body: object, supervisor: CodeType) -> None:
        """`body` is the awaitable of that code, and `supervisor` is the function that awaits it."""
        self._body, self._supervisor = body, supervisor

    def pin(self) -> "CallStack":
        """Keep to the functions that are running now, even after they return. Returns itself."""
        self._pinned = self._frames()
        return self

    def position(self) -> "Position":
        """Where the code is."""
        return _position_at(tuple((frame.f_code, frame.f_lasti) for frame in self._frames()))

    def rounds(self) -> Iterator["Round"]:
        """The round that each loop around the code is in, outermost first."""
        for frame in self._frames():
            for targets, filled in _rounds_at(frame.f_code, frame.f_lasti):
                scope = frame.f_locals
                items = {name: scope[name] for name in targets if name in scope}
                yield Round(items, [scope[name] for name in filled if name in scope])

    def uses_any(self, names: Collection[str]) -> bool:
        """Whether the running functions have one of these names in their own code."""
        return any(name in code.co_names for code in self.position().functions for name in names)

    def may_be_in_with_block(self) -> bool:
        """Whether the running functions have a `with` or an `async with` in their own code."""
        return any(map(_has_with_block, self.position().functions))

    def is_from_outside_loops(self, value: object, deps: object, keys: Iterable[str]) -> bool:
        """Whether the code can name an object by `deps`, or a variable that no loop assigns.

        That may be through attributes and constant keys, as in `app.clients["bank"]`, or through
        the variables of a function, or what a getter keeps. `keys` are the texts in the step's own
        input, as in `banks[name]`. A list is no such way, since a loop may be running over it.
        """
        frames, position = self._frames(), self.position()
        names = {name for code in position.functions for name in _names_in(code)} | {*keys}
        outer = [frame.f_locals for frame in frames[: position.outer_frames]]
        roots = [v for scope in outer for name, v in scope.items() if name not in position.assigned]
        roots += [deps, *(frame.f_globals for frame in frames)]
        return _reaches(roots, value, partial(_parts_by_names, names, position.assigned))

    def is_local(self, value: object, is_shared: Callable[[object], bool]) -> bool:
        """Whether an object is in a variable of the running functions, or is a part of one.

        `self` outlives the run as globals do, and so does whatever `is_shared`.
        """
        roots = [
            local
            for frame in self._frames()
            for name, local in frame.f_locals.items()
            if name != "self" and name not in frame.f_code.co_freevars
        ]
        return _reaches(roots, value, lambda part: () if is_shared(part) else _data_parts(part))

    def outlives_run(self, value: object, deps: object) -> bool:
        """Whether an object is also a part of `deps`, of `self`, or of a variable further out."""
        frames = self._frames()
        names = {name for frame in frames for name in _names_in(frame.f_code)}
        roots = [deps]
        for index, frame in enumerate(frames):
            code = frame.f_code
            own = {name for outer in frames[:index] for name in outer.f_code.co_cellvars}
            roots += [frame.f_locals.get(name) for name in {*code.co_freevars, "self"} - own]
            roots += [frame.f_globals.get(name) for name in code.co_names]
        return _reaches(
            roots, value, lambda part: [*_data_parts(part), *_parts_by_names(names, (), part)]
        )

    def _frames(self) -> list[FrameType]:
        """Outermost first, and without the runtime's own."""
        if self._pinned is not None:
            return self._pinned
        # Functions that wait for another task, as in `asyncio.wait_for`, are not on its stack.
        waiting, awaited = [], self._body
        while isinstance(awaited, CoroutineType) and awaited.cr_frame is not None:
            waiting.append(awaited.cr_frame)
            # Python 3.12 may crash if a coroutine that is running is asked what it awaits.
            awaited = None if awaited.cr_running else awaited.cr_await
        running, frame = [], inspect.currentframe()
        while frame is not None and frame.f_code is not self._supervisor:
            if frame.f_code.co_flags & _ASYNC:
                running.append(frame)
            frame = frame.f_back
        return [
            frame
            for frame in dict.fromkeys([*waiting, *reversed(running)])
            if not frame.f_globals.get("__name__", "").startswith("graphflow.runtime.")
        ]


class Position(NamedTuple):
    """A place in users' code."""

    functions: tuple[CodeType, ...]
    """The running functions, outermost first."""
    loops: int
    """How many loops are around it. A recursion counts as one."""
    outer_frames: int
    """How many of the functions were called outside all loops."""
    assigned: Collection[str]
    """Those functions' variables that may differ from round to round."""


class Round(NamedTuple):
    """One round of a loop."""

    items: dict[str, Any]
    """The loop's variables."""
    filled: list[Any]
    """The objects that the loop may have filled from them, as in `request.to = name`."""


@lru_cache(maxsize=4096)
def _has_with_block(code: CodeType) -> bool:
    return any(i.opname == "WITH_EXCEPT_START" for i in dis.get_instructions(code))


@lru_cache(maxsize=4096)
def _rounds_at(code: CodeType, offset: int) -> list[tuple[list[str], set[str]]]:
    """For each loop, the variables that hold its item, and those that it fills from them.

    A loop is left out if nothing that the code has made up to `offset` can have come from its item.
    """
    rounds = []
    for loop in sorted(_loops_around(code, offset), key=lambda loop: loop.start):
        body = [i for i in dis.get_instructions(code) if loop.start <= i.offset <= offset]
        statements = [*_statements([i for i in body if i.opname != "EXTENDED_ARG"])]
        targets = [name for found in statements if found.takes_item for name in found.stored]
        uses = [found for found in statements if found.loaded.intersection(targets)]
        uses = [
            found for found in uses if found.stored or not found.awaits or found is statements[-1]
        ]
        if uses:
            edits = (found for found in uses if not (found.stored or found is statements[-1]))
            rounds.append(
                (targets, {name for found in edits for name in found.loaded} - {*targets})
            )
    return rounds


@dataclass
class _Statement:
    """What a statement, or a condition, does with the variables of its function."""

    takes_item: bool = False
    awaits: bool = False
    loaded: set[str] = field(default_factory=set)
    stored: list[str] = field(default_factory=list)


def _statements(body: list[dis.Instruction]) -> Iterator[_Statement]:
    """Split the start of a loop's body. The last statement is the one that is under way."""
    is_for = body[0].opname in ("FOR_ITER", "GET_ANEXT")
    statement = _Statement(takes_item=is_for)
    for instruction in body:
        operation, names = instruction.opname, _variables_of(instruction)
        if operation.startswith("STORE_") and names:
            count = operation.count("STORE_")
            statement.stored += names[:count]
            names = names[count:]
        if statement.stored and (names or not operation.startswith(("STORE_", "UNPACK_"))):
            yield statement
            statement = _Statement()
        statement.loaded.update(names)
        statement.awaits |= operation == "GET_AWAITABLE"
        if not is_for and operation.startswith("LOAD_") and operation != "LOAD_CONST":
            statement.takes_item |= instruction.argval in _TAKING
        if operation.startswith(("POP_TOP", "POP_JUMP", "STORE_ATTR", "STORE_SUBSCR")):
            yield statement
            statement = _Statement()
    yield statement


def _variables_of(instruction: dis.Instruction) -> tuple[str, ...]:
    if not any(kind in instruction.opname for kind in ("_FAST", "_DEREF", "LOAD_CLOSURE")):
        return ()
    names = instruction.argval  # One instruction may stand for two.
    return names if isinstance(names, tuple) else (names,)


@lru_cache(maxsize=4096)
def _position_at(places: tuple[tuple[CodeType, int], ...]) -> Position:
    functions = tuple(code for code, _ in places)
    called = {name for code in functions for name in _callees(code, functions)}
    recursive = next((code for code in functions if code.co_name in called), None)
    loops, outer_frames, assigned = int(recursive is not None), 0, set[str]()
    is_outside = True
    for code, offset in places:
        own_loops = _loops_around(code, offset)
        loops += len(own_loops)
        if is_outside:
            outer_frames += 1
            assigned = {name for loop in own_loops for name in _assigned_in(code, loop)}
            if code is recursive:
                assigned |= {*code.co_varnames, *code.co_cellvars} - {"self"}
            is_outside = not own_loops and code is not recursive
    return Position(functions, loops, outer_frames, assigned)


def _loops_around(code: CodeType, offset: int) -> list[range]:
    """The stretches that the code jumps back over, other than to go on with an `await`.

    An exception handler may pass for a loop, which only makes a resume more careful.
    """
    ends = {
        jump.argval: jump.offset
        for before, jump in pairwise(dis.get_instructions(code))
        if "JUMP_BACKWARD" in jump.opname
        and jump.opname != "JUMP_BACKWARD_NO_INTERRUPT"
        and before.opname != "CLEANUP_THROW"
    }
    return [range(start, end) for start, end in ends.items() if start <= offset < end]


def _assigned_in(code: CodeType, loop: range) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.offset in loop and instruction.opname.startswith("STORE_"):
            names = instruction.argval  # One instruction may stand for two.
            yield from names if isinstance(names, tuple) else [names]


def _callees(code: CodeType, functions: tuple[CodeType, ...]) -> Iterator[str]:
    """The names by which a function refers to itself, or to those of `functions` that called it."""
    callers = {caller.co_name for caller in functions[: functions.index(code) + 1]}
    for before, load in pairwise(dis.get_instructions(code)):
        is_function = load.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
        is_method = load.opname in ("LOAD_METHOD", "LOAD_ATTR") and before.argval == "self"
        if (is_function or is_method) and load.argval in callers:
            yield load.argval


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    yield from (constant for constant in code.co_consts if isinstance(constant, str))


def _reaches(roots: list[Any], goal: object, parts_of: Callable[[Any], Iterable[Any]]) -> bool:
    seen = set()
    for value in roots:  # It grows, so the nearest objects come first.
        if value is goal:
            return True
        if type(value) not in SCALARS and id(value) not in seen:
            seen.add(id(value))
            roots.extend(parts_of(value))
    return False


def _parts_by_names(names: Collection[str], assigned: Collection[str], value: Any) -> Iterator[Any]:
    cls = type(value)
    if cls is FunctionType:
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        yield from (cell for name, cell in cells if name not in assigned)
        if _takes_nothing(value):  # A getter, as in `get_client()`.
            yield from (value.__globals__.get(name) for name in value.__code__.co_names)
    elif cls is _CACHED and value.cache_info().currsize == 1 and _takes_nothing(value.__wrapped__):
        for part in gc.get_referents(value):  # The only way to the result, short of a call.
            yield part.get(()) if type(part) is dict else part
    elif cls is CellType:
        with suppress(ValueError):  # It has not been assigned yet.
            yield value.cell_contents
    elif cls is partial:
        yield from (value.func, *value.args, *value.keywords.values())
    elif cls is MethodType:
        yield value.__self__
    else:
        entries = value if cls is dict else attributes_of(value)
        yield from (entries[name] for name in names if name in entries)


def _takes_nothing(fn: object) -> bool:
    return isinstance(fn, FunctionType) and not fn.__code__.co_argcount


def _data_parts(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple):
        return value
    if callable(value) or inspect.ismodule(value):
        return ()
    return [part for name, part in attributes_of(value).items() if not name.startswith("_")]
