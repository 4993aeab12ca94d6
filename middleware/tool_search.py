"""ToolSearch: an agent with more tools than its model should be shown."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Annotated, Any

import anyio.to_thread
from pydantic import Field

from adk.agents.handler import Handler, ToolInvocation, ToolRequest
from adk.agents.state import AgentState
from adk.toolkits.instruction import add_instruction
from graphflow.base.language import Phrase
from graphflow.base.validate import check_counts
from graphflow.components.search.keywords import spelled_out
from graphflow.components.search.text_index import TextIndex
from graphflow.errors import DefinitionError
from graphflow.messages.message import Message
from graphflow.models.embedder import Embedder
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.works.policies import Limits
from graphflow.tools.errors import ToolArgumentsError, ToolError
from graphflow.tools.tool import Tool, by_name

NAME = "tool_search"
"""The tool's name, and the key in `state.data` of {name found: whether it is loaded yet}."""

MAX_QUERY_LENGTH = 2000
_MAX_EMBEDDED_LENGTH = 2000
_MAX_LISTED_LENGTH = 4000
_MAX_CARRIED_OVER = 30
_SELECTION = re.compile(r"select\s*:(.*)", re.I | re.S)
_REQUIRED = re.compile(r"(?<![^\s,])\+(?!\d+\b)(\w[\w-]*)")  # Not a phone number.
_MATCHES = re.compile(r"matches\W+?\[([^\]]*)")
_TOOL_NAME = re.compile(r"[\w-]+")

DESCRIPTION = Phrase(
    "Find and load more tools, which you can call from your next turn on. The query is a few words "
    "for what the tool does. Put + before a word that has to match. To load tools by name, write "
    "select:name1,name2.",
    "查找并加载更多工具，加载后即可在下一轮调用。query 用几个词描述工具的功能；"
    "在必须匹配的词前加 +；按名称加载请写 select:name1,name2。",
)
INSTRUCTION = Phrase(
    "{count} more tools are not loaded yet. If a task needs one, load it with tool_search first.",
    "还有 {count} 个工具尚未加载。任务需要时，请先用 tool_search 加载。",
)
NAMES = Phrase(" They are: {names}.", "它们是：{names}。")
NOT_LOADED = Phrase(
    "{name} is not loaded. Call it in a turn after tool_search has found it: select:{name}.",
    "{name} 尚未加载。请先用 tool_search 找到它（select:{name}），再在之后的轮次调用。",
)
BAD_QUERY = Phrase(
    "the query needs from 1 to {limit} characters: what the tool does, or select:name.",
    "query 须为 1 到 {limit} 个字符：描述工具的功能，或写 select:name。",
)
NO_MATCH = Phrase(
    "No tool matches. Try other or fewer words, in the language of the tools' descriptions.",
    "没有匹配的工具。请换用其他词或减少词数，并使用工具描述所用的语言。",
)
UNKNOWN = Phrase("No tool is named {names}.", "没有名为 {names} 的工具。")
SIMILAR = Phrase(" Similar names: {names}.", "相近的名称：{names}。")


class ToolSearch(Handler):
    """Hides `tools` until the model finds them with `tool_search(query, max_results=5)`.

    With an `embedder`, tools are found by meaning as well as by their words.
    """

    def __init__(
        self, tools: Iterable[Tool | Callable[..., Any]], embedder: Embedder | None = None
    ) -> None:
        self._hidden = by_name(tools if isinstance(tools, Iterable) else ())
        if not self._hidden or NAME in self._hidden:
            raise DefinitionError(f"ToolSearch needs a list of tools, with none named {NAME!r}.")
        self._catalog = _Catalog(self._hidden, embedder)
        self.tools = (Tool(fn=self._answer, name=NAME, description=DESCRIPTION),)

    async def search(self, query: str, limit: int = 5) -> list[Tool]:
        """The tools that the model would get for this query, best first."""
        check_counts(limit=limit)
        query = _checked(query)
        selected = _selection(query)
        if selected is None:
            names = await self._catalog.rank(query, limit)
        else:
            names = [name for each in selected for name in self._catalog.named(each)]
        return [self._hidden[name] for name in dict.fromkeys(names)]

    async def before_agent(self, ctx: Context, state: AgentState) -> None:
        for each in state.tools:
            if self._hidden.get(each.name, each) is not each:  # One may lack the other's guards.
                raise DefinitionError(
                    f"The agent and its ToolSearch each have their own tool named {each.name!r}. "
                    "List it in one place only, or give one another name=."
                )
        # The model reads in a conversation's earlier turns that these are loaded.
        earlier = [name for message in state.messages for name in self._found_in(message)]
        latest = list(dict.fromkeys(reversed(earlier)))[:_MAX_CARRIED_OVER]
        state.data[NAME] = dict.fromkeys(latest, False)
        names = ", ".join(self._hidden)
        note = INSTRUCTION(count=len(self._hidden))
        note += NAMES(names=names) if len(names) <= _MAX_LISTED_LENGTH else ""
        add_instruction(state, note)

    async def before_model_rewrite_state(self, ctx: Context, state: AgentState) -> None:
        state.data[NAME] = dict.fromkeys(state.data.get(NAME, ()), True)
        found = self._hidden.keys() & state.data[NAME]
        kept = [each for each in state.tools if each.name in found or each.name not in self._hidden]
        # New tools go last, for a provider's prompt cache, and by name, whichever search was first.
        new = sorted(found - {each.name for each in kept})
        state.tools = kept + [self._hidden[name] for name in new]

    async def wrap_tool(self, ctx: Context, request: ToolRequest, call: ToolInvocation) -> Message:
        if request.name in self._hidden and not request.data.get(NAME, {}).get(request.name):
            raise ToolError(NOT_LOADED(name=request.name))
        result = await call(request)
        if names := self._found_in(result):
            request.data[NAME] = dict.fromkeys(names, False) | request.data.get(NAME, {})
        return result

    async def _answer(
        self, query: str, max_results: Annotated[int, Field(ge=1, le=50)] = 5
    ) -> dict[str, Any]:
        matches = [each.name for each in await self.search(query, max_results)]
        note = "" if matches else NO_MATCH()
        if unknown := [n for n in _selection(_checked(query)) or () if not self._catalog.named(n)]:
            note = UNKNOWN(names=", ".join(unknown))
            if similar := get_close_matches(unknown[0], self._hidden):
                note += SIMILAR(names=", ".join(similar))
        return {"matches": matches, "note": note} if note else {"matches": matches}

    def _found_in(self, message: Message) -> list[str]:
        """The tools that a result tells the model of, even if another handler has reshaped it."""
        is_ours = message.role == "tool" and message.name == NAME and not message.is_error
        listed = _MATCHES.search(message.text) if is_ours else None
        names = _TOOL_NAME.findall(listed[1]) if listed else []
        return [name for name in names if name in self._hidden]


class _Catalog:
    """Ranks tools. The first search builds the index, which never changes after that."""

    def __init__(self, tools: Mapping[str, Tool], embedder: Embedder | None) -> None:
        self._tools, self._embedder = tools, embedder
        self._index, self._built = TextIndex(embedder), False
        self._building = Limits(concurrency=1, rate_limit=None)
        self._by_lowercase: dict[str, list[str]] = {}
        for name in sorted(tools):
            self._by_lowercase.setdefault(name.lower(), []).append(name)

    def named(self, name: str) -> list[str]:
        return [name] if name in self._tools else self._by_lowercase.get(name.lower(), [])

    async def rank(self, query: str, limit: int) -> list[str]:
        if not self._built:
            await self._build()
        among: set[str] | None = None
        for word in set(_REQUIRED.findall(query.lower())):
            in_name = (names for name, names in self._by_lowercase.items() if word in name)
            holders = self._index.containing(word).union(*in_name)
            if not (among := holders if among is None else among & holders):
                return []
        (vector,) = await self._index.embed([_REQUIRED.sub(r"\1", query)])
        ranked = self._index.rank(query, vector, limit, among=among)
        return list(dict.fromkeys([*self.named(query), *ranked, *sorted(among or ())]))[:limit]

    async def _build(self) -> None:
        async with self._building.slot():  # So that runs which start together pay for it once.
            if self._built:
                return
            index = TextIndex(self._embedder)
            texts = await anyio.to_thread.run_sync(lambda: [*map(_text_of, self._tools.values())])
            vectors = await index.embed([text[:_MAX_EMBEDDED_LENGTH] for text in texts])

            def fill() -> None:
                for name, text, vector in zip(self._tools, texts, vectors, strict=True):
                    index.put(name, text, vector, name=name)

            await anyio.to_thread.run_sync(fill)
            self._index, self._built = index, True


def _checked(query: str) -> str:
    fits = isinstance(query, str) and len(query) <= MAX_QUERY_LENGTH
    # A Chinese keyboard writes its own colon, comma and plus.
    query = unicodedata.normalize("NFKC", query).strip() if fits else ""
    if not query or _selection(query) == []:
        raise ToolArgumentsError(BAD_QUERY(limit=MAX_QUERY_LENGTH))
    return query


def _selection(query: str) -> list[str] | None:
    selection = _SELECTION.match(query)
    return _TOOL_NAME.findall(selection[1]) if selection else None


def _text_of(tool: Tool) -> str:
    parts = [f"{spelled_out(tool.name)}:", tool.description, *_words_in(tool.parameters)]
    return " ".join(parts)


def _words_in(schema: Any) -> Iterator[str]:
    """The names, descriptions and choices in a JSON Schema, without the schema's own keywords."""
    pending = [schema]
    for node in pending:
        if isinstance(node, list):
            pending += node
        elif isinstance(node, Mapping):
            for key, value in node.items():
                if key in ("properties", "$defs", "definitions") and isinstance(value, Mapping):
                    yield from value if key == "properties" else ()
                    pending += value.values()
                elif key in ("description", "const", "enum"):
                    texts = value if isinstance(value, list) else [value]
                    yield from (text for text in texts if isinstance(text, str))
                else:
                    pending.append(value)
