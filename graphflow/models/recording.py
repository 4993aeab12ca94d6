"""A request's model, tools and options as the data that a journal holds."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from graphflow.values.display import to_display_json

# `extra` goes into a request's body, where gateways, search indexes and remote MCP servers take
# their keys under any name. So only text that is known to be a setting is stored.
_SETTINGS = {
    *("effort", "reasoning_effort", "summary", "verbosity", "service_tier", "truncation"),
    *("type", "mode", "format", "ttl", "include", "modalities", "voice", "search_context_size"),
}
_MAX_SETTING_LENGTH = 32
MASK = "***"


def describe_setup(
    model: Any, tools: Iterable[Any], options: Any, given: Any = None
) -> dict[str, Any]:
    """A model goes by its name alone, since its address and its headers may hold keys.

    `given` are the options before a vendor's JSON Schema mode was added, which holds no key.
    """
    given = given or options
    if isinstance(defaults := getattr(model, "options", None), type(options)):
        options, given = defaults | options, defaults | given
    values = {name: getattr(options, name) for name in options.__dataclass_fields__}
    values["stop"] = None if options.stop is None else list(options.stop)
    if options.hosted_tools is not None:
        values["hosted_tools"] = {tool.name: _settings(tool) for tool in options.hosted_tools}
    values["extra"] = _masked_where(options.extra, given.extra or {}) if options.extra else None
    return {
        "model": model.name,
        "provider": model.provider,
        "tools": [
            {"name": tool.name, "description": tool.description, "parameters": {**tool.parameters}}
            for tool in tools
        ],
        "options": {name: value for name, value in values.items() if value is not None},
    }


def _settings(tool: Any) -> dict[str, Any]:
    given = {name: value for name, value in asdict(tool).items() if value}
    return {name: [*value] if type(value) is tuple else value for name, value in given.items()}


def _masked_where(value: Any, given: Any, name: str = "") -> Any:
    """A value, with those of its parts masked that are in `given` too."""
    if not (isinstance(value, Mapping) and isinstance(given, Mapping)):
        return _masked(value, name)
    return {
        str(key): _masked_where(part, given[key], key) if key in given else to_display_json(part)
        for key, part in value.items()
    }


def _masked(value: Any, name: str = "") -> Any:
    if isinstance(value, Mapping):
        return {str(key): _masked(part, key) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(item, name) for item in value]
    is_setting = isinstance(value, str) and name in _SETTINGS and len(value) <= _MAX_SETTING_LENGTH
    return value if is_setting or isinstance(value, int | float | None) else MASK
