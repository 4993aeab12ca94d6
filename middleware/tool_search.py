"""ToolSearch: an agent with more tools than its model should be shown."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import Field

from adk import AgentState, Handler, ToolInvocation, ToolRequest
from graphflow import (
    Context,
    DefinitionError,
    Message,
    Phrase,
    Tool,
    ToolArgumentsError,
    ToolError,
    pure,
    to_model_text,
    tools_by_name,
)
from graphflow.base.validate import check_counts
from graphflow.components import Embedder, ToolIndex

NAME = "tool_search"
"""The tool's name. It is also the key of the matches in a result's metadata, and the key in
`state.data` of {name found: whether it is loaded yet}. An agent can have only one ToolSearch."""

MAX_QUERY_LENGTH = 2000
_MAX_LISTED_LENGTH = 4000
_MAX_CARRIED_OVER = 30
_SELECTION = re.compile(r"select\s*:(.*)", re.I | re.S)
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
        self._hidden = tools_by_name(tools if isinstance(tools, Iterable) else ())
        if not self._hidden or NAME in self._hidden:
            raise DefinitionError(f"ToolSearch needs a list of tools, with none named {NAME!r}.")
        self._index = ToolIndex(self._hidden.values(), embedder)
        self.tools = (Tool(fn=self._answer, name=NAME, description=DESCRIPTION),)

    async def search(self, query: str, limit: int = 5) -> list[Tool]:
        """The tools that the model would get for this query, best first."""
        check_counts(limit=limit)
        query = _checked(query)
        selected = _selection(query)
        if selected is None:
            names = await self._index.rank(query, limit)
        else:
            names = [name for given in selected for name in self._index.named(given)]
        return [self._hidden[name] for name in dict.fromkeys(names)]

    async def before_agent(self, ctx: Context, state: AgentState) -> None:
        for tool in state.tools:
            if self._hidden.get(tool.name, tool) is not tool:  # Only one may need approval.
                raise DefinitionError(
                    f"The agent and its ToolSearch tool have their own tool named {tool.name!r}. "
                    "List it in one place only, or give one another name=."
                )
        # The conversation's earlier turns tell the model that these tools are loaded.
        earlier = [name for message in state.messages for name in self._found_in(message)]
        latest = list(dict.fromkeys(reversed(earlier)))[:_MAX_CARRIED_OVER]
        state.data[NAME] = dict.fromkeys(latest, False)
        names = ", ".join(self._hidden)
        note = INSTRUCTION(count=len(self._hidden))
        note += NAMES(names=names) if len(names) <= _MAX_LISTED_LENGTH else ""
        state.add_instruction(note)

    async def before_model_rewrite_state(self, ctx: Context, state: AgentState) -> None:
        state.data[NAME] = dict.fromkeys(state.data.get(NAME, ()), True)
        found = self._hidden.keys() & state.data[NAME]
        kept = [tool for tool in state.tools if tool.name in found or tool.name not in self._hidden]
        # New tools go last, for a provider's prompt cache, and by name, whichever search was first.
        new = sorted(found - {tool.name for tool in kept})
        state.tools = kept + [self._hidden[name] for name in new]

    async def wrap_tool(self, ctx: Context, request: ToolRequest, call: ToolInvocation) -> Message:
        if request.name in self._hidden and not request.data.get(NAME, {}).get(request.name):
            raise ToolError(NOT_LOADED(name=request.name))
        result = await call(request)
        if names := self._found_in(result):
            request.data[NAME] = dict.fromkeys(names, False) | request.data.get(NAME, {})
        return result

    @pure
    async def _answer(
        self, query: str, max_results: Annotated[int, Field(ge=1, le=50)] = 5
    ) -> Message:
        matches = [tool.name for tool in await self.search(query, max_results)]
        note = "" if matches else NO_MATCH()
        if unknown := [n for n in _selection(_checked(query)) or () if not self._index.named(n)]:
            note = UNKNOWN(names=", ".join(unknown))
            if similar := get_close_matches(unknown[0], self._hidden):
                note += SIMILAR(names=", ".join(similar))
        result = {"matches": matches, "note": note} if note else {"matches": matches}
        return Message("tool", to_model_text(result), metadata={NAME: matches})

    def _found_in(self, message: Message) -> list[str]:
        """The tools that a search result names."""
        if message.role != "tool" or message.name != NAME or message.is_error:
            return []
        names = message.metadata.get(NAME)
        names = _decode_matches(message.text) if names is None else names
        return [name for name in names if isinstance(name, str) and name in self._hidden]


def _decode_matches(text: str) -> list[Any]:
    """The matches of a result that has no metadata.

    Format 1 stored none, and a `wrap_tool` hook that returns a plain value drops it. That hook may
    have put the JSON amid other text, or within a JSON string.
    """
    _, _, rest = text.replace('\\"', '"').partition('"matches":')
    try:
        matches, _ = json.JSONDecoder().raw_decode(rest.lstrip())
    except (ValueError, RecursionError):
        return []
    return matches if isinstance(matches, list) else []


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
