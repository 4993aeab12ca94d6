"""A to-do list whose items can wait for one another."""

from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field, with_config
from typing_extensions import TypedDict

from adk.agents.handlers.handler import Handler
from adk.shared_data import SharedData
from graphflow.base.language import Phrase
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.pure import pure
from graphflow.tools.errors import ToolError
from graphflow.tools.tool import Tool
from graphflow.values.classes import register_own_types

MAX_TODOS = 500
_TODOS = SharedData("todos", per="agent", lasting=True)

WRITE_TODOS = Phrase(
    "Add, change or delete items of your to-do list. Send only what is new or changes: a new item "
    "needs a short `id` of your choice and its `content`. An item cannot be started or completed "
    "before the items in its `depends_on` are completed.",
    "添加、修改或删除待办事项。只需发送新增或变化的部分：新事项需要一个自定的简短 `id` 和 "
    "`content`。`depends_on` 中的事项全部完成后，该事项才能开始或完成。",
)
READ_TODOS = Phrase("Show your whole to-do list.", "显示完整的待办清单。")
PROGRESS = Phrase("{done} of {total} completed.", "已完成 {done} 项，共 {total} 项。")
READY = Phrase(" Ready to start: {ids}.", "可以开始：{ids}。")
UNCHANGED = Phrase("{reason} The list is unchanged.", "{reason}清单未作改动。")
UNKNOWN = Phrase("there is no item {id!r}.", "没有事项 {id!r}。")
NO_CONTENT = Phrase("the new item {id!r} needs content.", "新事项 {id!r} 缺少 content。")
CYCLE = Phrase("these wait for one another: {ids}.", "这些事项互相等待：{ids}。")
BLOCKED = Phrase("{id!r} has to wait for {ids}.", "{id!r} 必须等待 {ids} 完成。")
TOO_MANY = Phrase("the list holds at most {limit} items.", "清单最多容纳 {limit} 项。")


@dataclass(frozen=True, slots=True)
class Todo:
    """One item of an agent's list."""

    id: str
    content: str
    status: Literal["pending", "in_progress", "completed"]
    depends_on: tuple[str, ...]


register_own_types(Todo=Todo)


# The class's name is in the tool's schema, of which stored runs hold a fingerprint.
@with_config(extra="forbid", coerce_numbers_to_str=True)
class _Item(TypedDict):
    id: Annotated[str, Field(min_length=1, max_length=64)]
    content: NotRequired[str | None]
    status: NotRequired[Literal["pending", "in_progress", "completed", "deleted"] | None]
    depends_on: NotRequired[list[str] | None]


class Todos(Handler):
    """Gives an agent write_todos and read_todos. Each agent has its own list in a conversation."""

    def __init__(self) -> None:
        self.tools = (
            Tool(fn=_write_todos, name="write_todos", description=WRITE_TODOS),
            Tool(fn=_read_todos, name="read_todos", description=READ_TODOS, inline=True),
        )

    @staticmethod
    async def current(ctx: Context) -> list[Todo]:
        """The list of the agent that this hook or tool belongs to, read as a step."""
        return await ctx.step("read_todos", _read_todos)


@pure
def _read_todos(ctx: Context) -> list[Todo]:
    return [
        Todo(id, item["content"], item["status"], tuple(item["depends_on"]))
        for id, item in _TODOS.read(ctx).items()
    ]


@pure
async def _write_todos(
    ctx: Context, todos: Annotated[list[_Item], Field(max_length=MAX_TODOS)]
) -> str:
    await _TODOS.update(ctx, lambda items: _apply(items, todos))
    await ctx.emit(_read_todos(ctx))
    items = _TODOS.read(ctx)
    done = sum(item["status"] == "completed" for item in items.values())
    pending = (id for id, item in items.items() if item["status"] == "pending")
    ready = [id for id in pending if not _unmet_dependencies(items, id)]
    return PROGRESS(done=done, total=len(items)) + (READY(ids=", ".join(ready)) if ready else "")


def _apply(items: MutableMapping[str, Any], changes: Sequence[_Item]) -> None:
    """Make all the changes, and only then check the list, so that their order does not matter."""
    old, deleted = dict(items), set()
    for change in changes:
        fields: dict[str, Any] = {key: value for key, value in change.items() if value is not None}
        id = fields.pop("id")
        if fields.get("status") == "deleted":
            if items.pop(id, None) is None:
                raise _refusal(UNKNOWN(id=id))
            deleted.add(id)
        else:
            items[id] = (
                items.get(id, {"content": "", "status": "pending", "depends_on": []}) | fields
            )
    gone = deleted - items.keys()
    for id, item in items.items():
        items[id] = item | {
            "depends_on": [other for other in item["depends_on"] if other not in gone]
        }
    _check(items, [id for id in items if items[id] != old.get(id)])


def _check(items: Mapping[str, Any], changed: Iterable[str]) -> None:
    if len(items) > MAX_TODOS:
        raise _refusal(TOO_MANY(limit=MAX_TODOS))
    try:
        TopologicalSorter({id: item["depends_on"] for id, item in items.items()}).prepare()
    except CycleError as error:
        raise _refusal(CYCLE(ids=", ".join(error.args[1][1:]))) from None
    for id in changed:
        if not items[id]["content"].strip():
            raise _refusal(NO_CONTENT(id=id))
        if unknown := [other for other in items[id]["depends_on"] if other not in items]:
            raise _refusal(UNKNOWN(id=unknown[0]))
        if items[id]["status"] != "pending" and (unmet := _unmet_dependencies(items, id)):
            raise _refusal(BLOCKED(id=id, ids=", ".join(unmet)))


def _unmet_dependencies(items: Mapping[str, Any], id: str) -> list[str]:
    return [other for other in items[id]["depends_on"] if items[other]["status"] != "completed"]


def _refusal(reason: str) -> ToolError:
    return ToolError(UNCHANGED(reason=reason))
