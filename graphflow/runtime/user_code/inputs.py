"""What counts as the input of a function that users' code starts as a step."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from types import CodeType
from typing import Any

from graphflow.journal.traits import Trait, Unseen, is_connection, traits_of
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.objects import ROUND, Input
from graphflow.runtime.core.replay import NO_REPLAY
from graphflow.runtime.core.step import Step
from graphflow.runtime.user_code.bindings import Bindings, is_unbound
from graphflow.runtime.user_code.call_stack import CallStack, Position, Round
from graphflow.runtime.user_code.code import code_of
from graphflow.runtime.user_code.loop_items import LoopItems
from graphflow.values.copying import entries_of, is_resource
from graphflow.values.parts import SCALARS


class Inputs:
    """Makes the inputs of the steps that the code starts where it is now.

    Each is None if no record will be kept to hold it.
    """

    _known_position: Position | None = None

    def __init__(
        self, step: Step, stack: CallStack, items: LoopItems, *, fans_out: bool = False
    ) -> None:
        self._step, self._stack, self._items, self._fans_out = step, stack, items, fans_out

    def of_call(self, fn: Any, /, *args: Any, **kwargs: Any) -> Input | None:
        """A call's arguments, and the data that is bound into its function."""
        if not self._step.keeps_records:
            return None
        bindings = Bindings(self._callers)
        if not kwargs and SCALARS.issuperset(map(type, args)) and is_unbound(fn):  # Most steps.
            is_blank = args.count(None) == len(args)
            return self._input(
                [[], [*args], {}], bindings, (fn, *args), code_of(fn), is_blank=is_blank
            )
        named = {name: bindings.argument(value) for name, value in kwargs.items()}
        bound, positional = bindings.of(fn), [*map(bindings.argument, args)]
        is_blank = not bound and all(map(self._has_no_data, (*positional, *named.values())))
        values = [fn, *bound, *args, *kwargs.values()]
        code = code_of(fn, bindings.left_out)
        return self._input([bound, positional, named], bindings, values, code, is_blank=is_blank)

    def of_items(self, fn: Any, items: Iterable[Any]) -> Iterator[Input | None]:
        """Each item of a map, with the data that is bound into its function."""
        shared = Bindings(self._callers)
        bound = self._step.digest_of(shared.of(fn), shared.left_out)
        code = code_of(fn, shared.left_out)
        for item in items:
            bindings = Bindings(self._callers)
            bindings.left_out += shared.left_out
            bindings.outer_variables += shared.outer_variables
            data = [bound, bindings.argument(item)]
            yield self._input(data, bindings, [item], code, is_item=True)

    def of_question(self, info: Any) -> Input | None:
        """What an interrupt shows."""
        return self._input(info, Bindings())

    def blank(self, digest: str | None) -> Input | None:
        """The input of a step that takes none, such as an event. `digest` is that of None."""
        if digest is None:
            return None
        if self._step.replay is NO_REPLAY:
            return Input(digest)
        return Input(digest, is_blank=True, count_loops=self._loops)

    def _input(
        self,
        data: Any,
        bindings: Bindings,
        values: Sequence[Any] = (),
        code: int | None = None,
        *,
        is_blank: bool = False,
        is_item: bool = False,
    ) -> Input | None:
        step, left_out = self._step, list(bindings.left_out)
        if (digest := step.digest_of(data, left_out)) is None:
            return None
        traits = self._traits(left_out, bindings) if left_out or bindings.outer_variables else {}
        if values:
            rounds = [Round({"item": values[0]}, [])] if is_item else self._stack.rounds()
            if trait := self._items.trait(rounds, values, left_out):
                traits[ROUND] = trait
        keys = [
            [*entries_of(value)]
            for value in values
            if isinstance(value, dict) and self._has_an_order(value)
        ]
        key_order, sizes = (step.digest_of(keys), [*map(len, keys)]) if keys else (None, [])
        if not traits and step.replay is NO_REPLAY:  # There is nothing to tell apart.
            return Input(digest, code, key_order)
        if self._fans_out:
            self._position()  # Its items are matched later, when the stack has changed.
        is_client = partial(self._is_client, values)
        return Input(digest, code, key_order, sizes, traits, is_blank, self._loops, is_client)

    def _traits(self, left_out: list[Any], bindings: Bindings) -> dict[str, Trait]:
        # A function in a list or a dict shows what is bound into it.
        objects = [
            Unseen(type(value).__name__, value, Bindings(self._callers).argument(value))
            for value in left_out
        ]
        unseen = [
            found
            for found in (*objects, *bindings.outer_variables)
            if not (isinstance(found.value, Component) or self._step.run.shared.holds(found.value))
        ]
        return traits_of(unseen, self._step.digest_of)

    def _position(self) -> Position:
        if self._known_position is None:
            self._known_position = self._stack.position()
        return self._known_position

    def _loops(self) -> int:
        return self._position().loops + self._fans_out

    def _callers(self) -> Iterable[CodeType]:
        return self._position().functions

    def _has_an_order(self, value: dict[Any, Any]) -> bool:
        return len(value) > 1 and not self._step.run.shared.holds(value)

    def _is_client(self, values: Sequence[Any], value: object) -> bool:
        deps, keys = self._step.run.deps, [key for key in values if isinstance(key, str)]
        return is_connection(value) or self._stack.is_from_outside_loops(value, deps, keys)

    def _has_no_data(self, value: Any) -> bool:
        if value is None or self._step.run.shared.holds(value):
            return True
        if type(value) in SCALARS:
            return False
        has_data = isinstance(value, type | Collection) or hasattr(value, "__dataclass_fields__")
        return is_resource(value) and not (has_data or hasattr(type(value), "__step_input__"))
