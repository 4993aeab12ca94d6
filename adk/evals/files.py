"""Case files as text: reading one, and adding a case without touching what a person has typed."""

import json
import os
import shutil
import textwrap
from pathlib import Path
from typing import Any

import yaml

from graphflow.base.text_files import decode_text
from graphflow.errors import InvalidValueError

SUFFIXES = (".yaml", ".yml", ".json")
BASELINE_SUFFIX = ".baseline.json"


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, whose first value would be dropped, and leaves dates as text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (text := str(key.value)) in seen:
                raise ValueError(f"line {key.start_mark.line + 1} repeats the key {text!r}")
            seen.add(text)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def case_files(path: Path) -> list[Path]:
    """A case file, or all those in a folder and beneath it."""
    if not path.is_dir():
        return [path]
    # pydantic-evals writes a schema beside a file, and editors leave hidden copies.
    return sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in SUFFIXES
        and not file.name.endswith((BASELINE_SUFFIX, "_schema.json"))
        and not file.name.startswith(".")
    )


def read_data(path: Path) -> dict[str, Any]:
    """What a case file holds. Its "cases" is a list of mappings."""
    return _parse(path, _read(path))


def as_yaml(data: Any) -> str:
    """JSON data as the text of a case file."""
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=100)


def add_case(path: Path, case: dict[str, Any]) -> None:
    """Add a case to the end of a file's list, or make the file."""
    text = _read(path) if path.exists() else ""
    data = _parse(path, text)
    if any(other.get("name") == case["name"] for other in data["cases"]):
        raise InvalidValueError(f"{path} has a case named {case['name']!r}. Choose another name.")
    data["cases"].append(case)
    if _is_json(path):
        new_text = json.dumps(data, ensure_ascii=False, indent=2) + "\n"
    else:
        new_text = _with_case(text, case)
    try:
        is_right = repr(_parse(path, new_text)) == repr(data)  # As text, since NaN is not NaN.
    except InvalidValueError:
        is_right = False
    if not is_right:
        raise InvalidValueError(
            f"A case cannot be added to {path} as it is laid out. Begin each of its cases with "
            '"- " on a line of its own, or save to another file.'
        )
    write_whole(path, new_text)


def write_whole(path: Path, text: str) -> None:
    """Write a file so that a crash leaves either its old text or the new one."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        # In JSON, this writes a lone surrogate as its escape.
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _read(path: Path) -> str:
    try:
        return decode_text(path.read_bytes()).text
    except OSError as error:
        raise InvalidValueError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InvalidValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _parse(path: Path, text: str) -> dict[str, Any]:
    if path.suffix.lower() not in SUFFIXES:
        raise InvalidValueError(f"{path} is no case file, whose name ends in .yaml, .yml or .json.")
    try:
        if _is_json(path):
            data = json.loads(text or "{}", object_pairs_hook=_without_repeats)
        else:
            data = yaml.load(text, _Loader) or {}
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise InvalidValueError(f"Cannot read {path}: {error}") from None
    cases = (data.get("cases") or []) if isinstance(data, dict) else None
    if not (isinstance(cases, list) and all(isinstance(case, dict) for case in cases)):
        raise InvalidValueError(f'{path} must have a list "cases", each of which has "inputs".')
    return {**data, "cases": cases}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise ValueError(f"an object repeats the key {key!r}")
        data[key] = value
    return data


def _with_case(text: str, case: dict[str, Any]) -> str:
    """Insert a case into YAML. Loading and dumping it would lose its comments and its layout."""
    line_end = "\r\n" if "\r\n" in text else "\n"
    text = text.replace("\r\n", "\n")
    text += "\n" if text and not text.endswith("\n") else ""
    root = yaml.compose(text, _Loader)
    entries = root.value if isinstance(root, yaml.MappingNode) else []
    listed = next((value for key, value in entries if key.value == "cases"), None)
    if listed is None:
        before, indent, after = f"{text}cases:\n", 0, ""
    elif not listed.value:  # It is "[]", or nothing at all.
        comment, _, after = text[listed.end_mark.index :].partition("\n")
        before, indent = f"{text[: listed.start_mark.index].rstrip(' ')}{comment}\n", 0
    else:
        lines = text[: listed.end_mark.index].splitlines(keepends=True)
        while lines[-1].startswith(("#", "\n")):  # These belong to what follows the list.
            lines.pop()
        before, indent = "".join(lines), listed.start_mark.column
        after = text.removeprefix(before)
    return (before + textwrap.indent(as_yaml([case]), " " * indent) + after).replace("\n", line_end)
