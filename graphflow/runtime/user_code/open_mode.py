"""Telling whether a call of `open` is about to write, of which a profiler is shown no argument.

An audit hook is shown them, but cannot be removed, and makes `id()` five times slower throughout
the process. So the mode is read from the caller's bytecode.
"""

import dis
from itertools import takewhile
from types import FrameType
from typing import Any

_UNKNOWN = object()


def opens_for_writing(frame: FrameType) -> bool:
    """Whether the call that a frame is making may write. It may if its mode is not known."""
    mode = _argument(frame, 1, "mode", default="r")
    if not isinstance(mode, str):  # It may be made from the caller's own, as in `gzip.open`.
        mode = frame.f_locals.get("mode")
    return not (isinstance(mode, str) and set(mode) <= set("rbt"))


def _argument(frame: FrameType, position: int, name: str, default: Any) -> Any:
    """An argument of the call that a frame is making, if that is a constant or a variable."""
    code, keywords = frame.f_code, ()
    *before, call = takewhile(lambda at: at.offset <= frame.f_lasti, dis.get_instructions(code))
    if call.opname not in ("CALL", "CALL_KW"):
        return _UNKNOWN
    passed = [call]
    if before[-1].opname == "PRECALL":  # Python 3.11
        passed.append(before.pop())
    if before[-1].opname == "KW_NAMES" or call.opname == "CALL_KW":
        passed.append(before.pop())
        keywords = code.co_consts[passed[-1].arg or 0]
    names: list[int | str] = [*range((call.arg or 0) - len(keywords)), *keywords]
    if position not in names and name not in names:
        return default
    later = names[::-1].index(position if position in names else name)
    while later > 0:  # Go back past the instructions that push the later arguments.
        passed.append(before.pop())
        later -= dis.stack_effect(passed[-1].opcode, passed[-1].arg)
    if any(instruction.is_jump_target for instruction in passed):
        return _UNKNOWN
    # Since Python 3.13, one instruction may load two variables.
    return _loaded_by(frame, passed[-1], 0) if later else _loaded_by(frame, before[-1], -1)


def _loaded_by(frame: FrameType, instruction: dis.Instruction, which: int) -> Any:
    operation, operand = instruction.opname, instruction.argval
    if operation == "LOAD_CONST":
        return operand
    if operation.startswith(("LOAD_FAST", "LOAD_DEREF")):
        return frame.f_locals.get(operand[which] if isinstance(operand, tuple) else operand)
    return frame.f_globals.get(operand) if operation == "LOAD_GLOBAL" else _UNKNOWN
