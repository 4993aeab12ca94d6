"""Everything that Graphflow itself says to a model, in each language."""

from contextvars import ContextVar
from typing import Literal, NamedTuple, get_args

from graphflow.errors import DefinitionError

Language = Literal["en", "zh"]


class Languages:
    """The language in force: the running agent's, or else the process's."""

    default: Language = "en"
    of_agent: ContextVar[Language | None] = ContextVar("language", default=None)


def checked_language(language: Language) -> Language:
    """Refuse a language that we have no words in."""
    if language not in get_args(Language):
        raise DefinitionError(f'The language is "en" or "zh", not {language!r}.')
    return language


def set_language(language: Language) -> None:
    """Choose the language of all that Graphflow itself says to models, for the whole process."""
    Languages.default = checked_language(language)


class Phrase(NamedTuple):
    """A text for the model. Calling it fills in its fields, whose values are never expanded."""

    en: str
    zh: str

    def __call__(self, **fields: object) -> str:
        template: str = getattr(self, Languages.of_agent.get() or Languages.default)
        return template.format(**fields)


ERROR = Phrase("Error: {message}", "错误：{message}")
UNKNOWN_TOOL = Phrase(
    "there is no tool named {name!r}. The tools are: {known}.",
    "没有名为 {name!r} 的工具。可用的工具：{known}。",
)
BAD_ARGUMENTS = Phrase(
    "invalid arguments for {name}: {reason}. Correct them and call it again.",
    "{name} 的参数无效：{reason}。请更正后重新调用。",
)
NOT_JSON = Phrase(
    "they are not a JSON object ({extract})",
    "参数不是 JSON 对象（{extract}）",
)
CUT_OFF = Phrase(
    "the output limit cut them off ({extract}), so send less in one call",
    "参数因输出长度限制被截断（{extract}），请减少单次调用的内容",
)
REJECTED = Phrase(
    "the call was rejected by a person, and {name} did not run.",
    "该调用已被人工拒绝，{name} 未执行。",
)
REASON = Phrase(" Reason: {reason}", "原因：{reason}")
NOT_APPROVED_IN_TIME = Phrase(
    "nobody approved the call in time, and {name} did not run.",
    "该调用未能及时获得批准，{name} 未执行。",
)
EDITED = Phrase(
    "\n(A person changed the arguments to {arguments} before the call ran.)",
    "\n（执行前，参数已被人工修改为 {arguments}。）",
)
