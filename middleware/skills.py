"""Skills: folders of instructions that a model loads when a task calls for them."""

import logging
import os
import re
import unicodedata
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from adk import AgentState, Handler
from adk.toolkits import TextFolder
from graphflow import Context, DefinitionError, Message, Phrase, Tool, ToolError, pure
from middleware.support.window import PIN_KEY, PINNED

MAX_GROUP_FOLDERS = 2000
_MAX_ECHOED_NAME = 64
_MAX_LISTING_LENGTH = 2000
_FRONT_MATTER = re.compile(r"\s*---[ \t]*(\n(?:.*\n)*?)---[ \t]*$", re.MULTILINE)
_FIELD = re.compile(r"^([\w-]+)[ \t]*:(.*(?:\n(?![\w-]+[ \t]*:|#).*)*)", re.MULTILINE)
_NO = ("", "false", "no", "off", "0")
_log = logging.getLogger("graphflow.skills")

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
    is_for_model: bool

    @property
    def path(self) -> Path:
        return self.folder.root / self.file


class Skills(Handler):
    """Tells the model each skill's name and description, and gives it `skill(name, file="")`.

    A skill that cannot be read is skipped, with a warning. One that is loaded is pinned. One
    with `disable-model-invocation: true` is neither listed nor loaded.

    Args:
        folders: Each has a SKILL.md, or holds folders that have, at any depth. They are scanned
            once, here. Of two skills with one name, the first is used.
        encoding: The encoding of files without a byte order mark.
        max_bytes: The size of the largest file.
    """

    def __init__(
        self, *folders: str | os.PathLike[str], encoding: str = "utf-8", max_bytes: int = 200_000
    ) -> None:
        if not folders:
            raise DefinitionError('Skills needs a folder, as in Skills("skills").')
        self._skills: dict[str, _Skill] = {}
        skipped: list[str] = []
        for folder in folders:
            top = TextFolder(folder, encoding=encoding, max_bytes=max_bytes)
            if not (found := list(_skills_in(top))):
                raise DefinitionError(f"There is no SKILL.md in {top.root}, or beneath it.")
            for skill in found:
                if isinstance(skill, str):
                    skipped.append(skill)
                elif (first := self._skills.setdefault(_key(skill.name), skill)).path != skill.path:
                    skipped.append(
                        f"{skill.path} is skipped, since it and {first.path} are both named "
                        f"{skill.name!r}. To use both, give one another name."
                    )
        if not self._skills:
            raise DefinitionError("\n".join(["No skill can be read.", *skipped]))
        for reason in skipped:
            _log.warning("%s", reason)
        # Only now, or a later skill of the same name would take a hidden one's place.
        self._skills = {key: skill for key, skill in self._skills.items() if skill.is_for_model}
        if self._skills:
            self.tools = (Tool(fn=self._load, name="skill", description=DESCRIPTION),)

    async def before_agent(self, ctx: Context, state: AgentState) -> None:
        if listed := [f"- {skill.name}: {skill.description}" for skill in self._skills.values()]:
            state.add_instruction("\n".join([INSTRUCTION(), *listed]))

    @pure
    def _load(self, name: str, file: str = "") -> Message | str:
        if (skill := self._skills.get(_key(name))) is None:
            known = ", ".join(other.name for other in self._skills.values())
            raise ToolError(UNKNOWN(name=name[:_MAX_ECHOED_NAME], known=known))
        folder = skill.folder
        if file:
            return folder.read(file)
        body = _split(folder.read(skill.file))[1].strip()
        files = folder.listing(_MAX_LISTING_LENGTH)
        text = body if files == skill.file else body + FILES(folder=folder.root, files=files)
        return Message("tool", text, metadata={PINNED: True, PIN_KEY: f"skill:{skill.name}"})


def _skills_in(top: TextFolder) -> Iterator[_Skill | str]:
    """Each skill, or why it is skipped, from the top down. A skill's own folders are its files."""
    pending, seen, groups = deque([top.root]), set[Path](), 0
    while pending:
        place = pending.popleft()
        try:
            if not place.resolve().is_relative_to(top.root):
                yield (
                    f"{place} is a link out of {top.root}. To trust the skills that are linked "
                    "there, list each of their folders instead."
                )
                continue
            folder = top.subfolder(place.relative_to(top.root).as_posix())
            if folder.root in seen:
                continue
            seen.add(folder.root)
            if file := folder.find("SKILL.md"):
                yield _skill(folder, file)
            elif (groups := groups + 1) <= MAX_GROUP_FOLDERS:
                pending += filter(_may_hold_skills, sorted(folder.root.iterdir()))
        except (ToolError, OSError) as error:
            yield f"{place} is not searched for skills: {error}"
    if groups > MAX_GROUP_FOLDERS:
        yield (
            f"{top.root} has over {MAX_GROUP_FOLDERS:,} folders that are no skills, so the deeper "
            "ones are not searched. List the folders that hold the skills instead."
        )


def _may_hold_skills(place: Path) -> bool:
    return not place.name.startswith(".") and place.name != "node_modules" and place.is_dir()


def _skill(folder: TextFolder, file: str) -> _Skill | str:
    """The skill, or why it is skipped. The format's limits on lengths are for authors to keep."""
    try:
        fields = _fields(_split(folder.read(file))[0])
    except ToolError as error:
        return f"{folder.root / file} is not a valid skill: {error}"
    if not (description := fields.get("description")):
        return (
            f"{folder.root / file} is not a valid skill: it has to start with front matter, "
            "between two lines of ---, that has `description:` and a text."
        )
    is_for_model = fields.get("disable-model-invocation", "").lower() in _NO
    return _Skill(fields.get("name") or folder.root.name, description, folder, file, is_for_model)


def _fields(front_matter: str) -> dict[str, str]:
    """The fields that are text, each on one line.

    Other clients accept what is not quite YAML, such as `description: Use when: asked`. Then each
    field is read by itself, and one that is not YAML is taken as it was typed.
    """
    fields = _yaml_mapping(front_matter)
    if not fields:
        for field in _FIELD.finditer(front_matter):
            fields |= _yaml_mapping(field[0]) or {field[1]: field[2]}
    return {
        key.lower(): " ".join(value.split())
        for key, value in fields.items()
        if isinstance(value, str)
    }


def _yaml_mapping(text: str) -> dict[str, object]:
    """What the text maps, or nothing if it is no YAML mapping."""
    import yaml

    with suppress(yaml.YAMLError, RecursionError):
        # This loader builds only text, lists and dicts, so `name: no` stays a word.
        if isinstance(fields := yaml.load(text, yaml.BaseLoader), dict):
            return fields
    return {}


def _split(text: str) -> tuple[str, str]:
    """The front matter and the body."""
    # Text that is pasted from a web page has no-break spaces, which YAML takes for letters.
    if found := _FRONT_MATTER.match(text.replace("\xa0", " ")):
        return found[1], text[found.end() :]
    return "", text


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
