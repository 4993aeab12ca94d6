"""The language in which Graphflow's own texts reach a model."""

from contextvars import ContextVar
from typing import Literal, NamedTuple, get_args

from graphflow.errors import DefinitionError

Language = Literal["en", "zh"]


class Languages:
    """The language in force: the running agent's, or else the process's."""

    default: Language = "en"
    of_agent: ContextVar[Language | None] = ContextVar("language", default=None)


def checked_language(language: Language) -> Language:
    """Refuse a language that has no translation."""
    if language not in get_args(Language):
        raise DefinitionError(f'The language is "en" or "zh", not {language!r}.')
    return language


def set_language(language: Language) -> None:
    """Choose the language of all that Graphflow itself says to models, for the whole process."""
    Languages.default = checked_language(language)


class Phrase(NamedTuple):
    """A text for the model, in each language.

    Calling it picks the language in force and fills in the `{fields}`. Braces in their values
    stay as they are.
    """

    en: str
    zh: str

    def __step_input__(self) -> None:
        """Wording is no part of a step's input, so a deploy may change it."""

    def __call__(self, **fields: object) -> str:
        template: str = getattr(self, Languages.of_agent.get() or Languages.default)
        return template.format(**fields)
