"""Skills: folders of instructions that a model loads when a task calls for them."""

import os
import re
import unicodedata
from dataclasses import dataclass

from adk import AgentState, Handler
from adk.toolkits import TextFolder
from graphflow import Context, DefinitionError, Phrase, Tool, ToolError

MAX_NAME_LENGTH = 64
MAX_DESCRIPTION_LENGTH = 1024
_MAX_LISTING_LENGTH = 2000
_FRONT_MATTER = re.compile(r"\s*---[ \t]*(\n(?:.*\n)*?)---[ \t]*$", re.MULTILINE)

INSTRUCTION = Phrase(
    "When a task fits one of these skills, first load it with the tool `skill`, and follow it:",
    "当任务符合以下某项技能时，请先用 `skill` 工具加载该技能，再按其说明操作：",
)
DESCRIPTION = Phrase(
    "Load a skill's instructions. With `file`, read one of the files that come with it instead.",
    "加载某项技能的说明。指定 `file` 时，则读取该技能附带的某个文件。",
)
FILES = Phrase(
    "\n\nThis skill is in the folder {folder}. Its files, which you can load with `file`:\n{files}",
    "\n\n该技能位于文件夹 {folder}。可通过 `file` 加载其中的文件：\n{files}",
)
UNKNOWN = Phrase(
    "there is no skill named {name!r}. The skills are: {known}.",
    "没有名为 {name!r} 的技能。可用的技能：{known}。",
)


@dataclass(frozen=True, slots=True)
class _Skill:
    name: str
    description: str
    folder: TextFolder
    file: str


class Skills(Handler):
    """Tells the model each skill's name and description, and gives it `skill(name, file="")`.

    Args:
        folders: Each has a SKILL.md, or holds folders that have. They are scanned once, here.
        encoding: The files' encoding.
        max_bytes: The size of the largest file.
    """

    def __init__(
        self, *folders: str | os.PathLike[str], encoding: str = "utf-8", max_bytes: int = 200_000
    ) -> None:
        if not folders:
            raise DefinitionError('Skills needs a folder, as in Skills("skills").')
        self._skills: dict[str, _Skill] = {}
        for folder in folders:
            for skill in _skills_in(TextFolder(folder, encoding=encoding, max_bytes=max_bytes)):
                other = self._skills.setdefault(_key(skill.name), skill)
                if other.folder.root != skill.folder.root:
                    raise DefinitionError(
                        f"The skills in {other.folder.root} and {skill.folder.root} are both named "
                        f"{skill.name!r}. Give one another name."
                    )
        self.tools = (Tool(fn=self._load, name="skill", description=DESCRIPTION),)

    async def before_agent(self, ctx: Context, state: AgentState) -> None:
        listed = (f"- {skill.name}: {skill.description}" for skill in self._skills.values())
        state.add_instruction("\n".join([INSTRUCTION(), *listed]))

    def _load(self, name: str, file: str = "") -> str:
        if (skill := self._skills.get(_key(name))) is None:
            known = ", ".join(other.name for other in self._skills.values())
            raise ToolError(UNKNOWN(name=name[:MAX_NAME_LENGTH], known=known))
        folder = skill.folder
        if file:
            return folder.read(file)
        body = _split(folder.read(skill.file))[1].strip()
        files = folder.listing(_MAX_LISTING_LENGTH)
        return body if files == skill.file else body + FILES(folder=folder.root, files=files)


def _skills_in(top: TextFolder) -> list[_Skill]:
    if file := top.find("SKILL.md"):
        return [_skill(top, file)]
    skills = []
    for place in sorted(top.root.iterdir()):
        if place.is_dir() and not place.name.startswith("."):
            try:
                folder = top.subfolder(place.name)
            except ToolError:
                raise DefinitionError(
                    f"{place} is a link out of {top.root}. To trust the skills that are linked "
                    "there, list each of their folders instead."
                ) from None
            skills += [_skill(folder, file)] if (file := folder.find("SKILL.md")) else []
    if not skills:
        raise DefinitionError(f"There is no SKILL.md in {top.root}, or one folder beneath it.")
    return skills


def _skill(folder: TextFolder, file: str) -> _Skill:
    import yaml

    try:
        # This loader builds only text, lists and dicts, so `name: no` stays a word.
        fields = yaml.load(_split(folder.read(file))[0], yaml.BaseLoader)
        fields = {key.lower(): fields[key] for key in fields} if isinstance(fields, dict) else {}
        name = _field({"name": folder.root.name} | fields, "name", MAX_NAME_LENGTH)
        return _Skill(name, _field(fields, "description", MAX_DESCRIPTION_LENGTH), folder, file)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        reason = (
            f"its front matter is not YAML{f' at line {mark.line + 1}' if mark else ''}. "
            "Put a value in quotes if it has a colon or starts with a sign."
        )
    except (ToolError, ValueError) as error:
        reason = str(error)
    raise DefinitionError(f"{folder.root / file} is not a valid skill: {reason}")


def _field(fields: dict[str, object], key: str, limit: int) -> str:
    value = fields.get(key)
    if isinstance(value, str) and 0 < len(text := " ".join(value.split())) <= limit:
        return text
    raise ValueError(
        f"it has to start with front matter, between two lines of ---, that has `{key}:` "
        f"and a text of 1 to {limit} characters."
    )


def _split(text: str) -> tuple[str, str]:
    """The front matter, on the lines that it has in the file, and the body."""
    # Text that is pasted from a web page has no-break spaces, which YAML takes for letters.
    if found := _FRONT_MATTER.match(text.replace("\xa0", " ")):
        return "\n" * text.count("\n", 0, found.start(1)) + found[1], text[found.end() :]
    return "", text


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
