"""Whether a value is the recorded one in all but a model's wording.

A model words its text anew each time, so that may differ. What it decides may not, nor may what
code writes, apart from the time and new ids.
"""

import json
import re
import time
from collections.abc import Iterable, Set
from contextlib import suppress
from datetime import datetime
from enum import Enum
from functools import cached_property
from typing import Any
from uuid import UUID

from pydantic import PydanticUserError

from adk.agents.output import EXIT
from adk.runner.differences import Rehearsal
from adk.runner.recording import comparable
from graphflow.messages.as_data import is_message
from graphflow.runtime.observe.callbacks import CallbackHandler, StepInfo
from graphflow.typecheck import type_adapter
from graphflow.values.answers import FINAL_ANSWER
from graphflow.values.delta import Data
from graphflow.values.display import to_display_json, untagged
from graphflow.values.parts import walk
from graphflow.values.plain import schema_nodes

_LABEL = re.compile(r"[!-~]*[\w%)]", re.ASCII)
"""A single word, code or address, which does not end as a sentence does."""
_JSON_ESCAPES = re.compile(r"(?:\\[bfnrt]|\\u[0-9a-fA-F]{4})+")
"""A typed answer may be JSON within a reply's text."""
_RECENT = 3600  # seconds


class ModelWords(CallbackHandler):
    """Collects the words that the models of a run write."""

    def __init__(self) -> None:
        self.words: set[str] = set()

    def on_end(self, info: StepInfo, output: Any, token: Any) -> None:
        if info.kind == "model":
            texts = (part for part in walk(to_display_json(output), set()) if type(part) is str)
            text = " ".join(texts)
            unescaped = _JSON_ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text)
            self.words |= _words_in(text) | _words_in(unescaped)


class Rewording:
    """Compares a rehearsal, whose models wrote `words`, with its recording."""

    def __init__(self, rehearsal: Rehearsal[Any], output_type: Any, words: Set[str]) -> None:
        self._rehearsal, self._recording, self._words = rehearsal, rehearsal.recording, words
        parts = [*walk(rehearsal.output)]
        self._sets = [to_display_json(part) for part in parts if isinstance(part, Set)]
        self._choices = [
            *_literals_in(output_type),
            *(p.value for p in parts if isinstance(p, Enum)),
        ]

    def has_same_calls(self) -> bool:
        """Whether no call differs, other than those which only deliver an agent's answer."""
        return all(
            call.kind == "tool"
            and (call.name == FINAL_ANSWER or (call.name, call.change) == (EXIT, "changed"))
            for call in self._rehearsal.differences
        )

    def has_same_answer(self) -> bool:
        """Whether the output is the recorded one, or a rewording of it."""
        old, new = self._recording.output, to_display_json(self._rehearsal.output)
        return self._is_same(old, new, is_field=False)

    def has_same_session(self) -> bool:
        """The same for the session as it ends."""
        old, new = self._recording.session_at_end, self._rehearsal.session
        return self._is_same(untagged(old), untagged(new))

    def _is_same(self, old: Data, new: Data, *, is_field: bool = True) -> bool:
        if old == new or self._is_fresh(old, new):
            return True
        if isinstance(old, str) and isinstance(new, str):
            return not (is_field and self._is_label(old)) and self._is_reworded(old, new)
        if is_message(old) and is_message(new):
            texts = old.get("text", ""), new.get("text", "")
            calls = ([call.get("name") for call in m.get("tool_calls", ())] for m in (old, new))
            return next(calls) == next(calls) and self._is_same(*texts, is_field=False)
        if isinstance(old, dict) and isinstance(new, dict):
            return old.keys() == new.keys() and all(self._is_same(old[k], new[k]) for k in old)
        if not (isinstance(old, list) and isinstance(new, list)):
            return False
        if all(isinstance(item, str) for item in old + new) and not any(map(self._is_label, old)):
            return self._is_same("\n".join(old), "\n".join(new), is_field=False)
        if new in self._sets and sorted(map(comparable, old)) == sorted(map(comparable, new)):
            return True
        return len(old) == len(new) and all(map(self._is_same, old, new))

    def _is_label(self, text: str) -> bool:
        """A choice, a code, or a name that was taken from the input."""
        is_name = not any(word.islower() for word in text.split()) and text in self._input
        return bool(text) and (is_name or text in self._choices or bool(_LABEL.fullmatch(text)))

    def _is_reworded(self, old: str, new: str) -> bool:
        """Code may put a model's text into a template, so only the words that are new count."""
        if new in self._choices or not (old.strip() and new.strip()):
            return False
        words = _words_in(new) - _words_in(old) or _words_in(new)
        return 2 * len(words & self._words) >= len(words)

    def _is_fresh(self, old: Data, new: Data) -> bool:
        """Whether both are what differs in every run: its time, or an id that it has made."""
        with suppress(ValueError, TypeError, AttributeError):
            if UUID(old) != UUID(new):
                is_given = new in self._input or new in self._results
                return not (is_given or _words_in(new) <= self._words)
        with suppress(ValueError, TypeError, OverflowError):
            then, now = (
                datetime.fromisoformat(value).timestamp() if isinstance(value, str) else value
                for value in (old, new)
            )
            return bool(0 <= time.time() - now < _RECENT and then < now)
        return False

    @cached_property
    def _input(self) -> str:
        return json.dumps([self._recording.input, self._recording.conversation], ensure_ascii=False)

    @cached_property
    def _results(self) -> str:
        return json.dumps([self._recording.session, *(c.result for c in self._recording.calls)])


def _words_in(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _literals_in(output_type: Any) -> Iterable[Any]:
    with suppress(PydanticUserError):
        for node in schema_nodes(type_adapter(output_type).core_schema):
            yield from node["expected"] if node["type"] == "literal" else ()
