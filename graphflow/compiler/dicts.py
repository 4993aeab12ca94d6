"""The types of dicts that the runtime makes: by `output_key=`, by merging, by a mapping.

Nothing else holds such a dict, so unlike a declared TypedDict it fits wherever its values do.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NotRequired

from typing_extensions import TypedDict

from graphflow.base.hints import closest
from graphflow.typecheck import (
    Field,
    Fit,
    arguments_as,
    class_of,
    describe,
    fields_of,
    fits,
    members,
    union,
)
from graphflow.typecheck.fields import extra_items

Verdict = tuple[Fit, str]
"""A fit, and what stands in its way if the two types' names do not show that."""

_ORDER = [Fit.NO, Fit.MAYBE, Fit.YES]
_NAMED_KEYS = 6


def made_dict(fields: Mapping[str, Field], others: Any = None) -> Any:
    """The type of a new dict with these keys, and perhaps other ones of the type `others`."""
    try:
        return _cached(tuple(fields.items()), others)
    except TypeError:  # Annotated metadata need not be hashable.
        return _made(tuple(fields.items()), others)


def _made(fields: tuple[tuple[str, Field], ...], others: Any) -> Any:
    words = [f"{k}{'' if f.required else '?'}: {describe(f.type)}" for k, f in fields[:_NAMED_KEYS]]
    words += ["..."] * (others is not None or len(fields) > _NAMED_KEYS)
    name = f"{{{', '.join(words)}}}" if fields or not others else f"dict[str, {describe(others)}]"
    keys = {key: f.type if f.required else NotRequired[f.type] for key, f in fields}
    make: Any = TypedDict
    made = make(ascii(name)[1:-1], keys, **({} if others is None else {"extra_items": others}))
    made.__made__ = dict(fields)
    return made


_cached = lru_cache(maxsize=1024)(_made)


def is_made(tp: Any) -> bool:
    """Whether `made_dict` made this type."""
    return isinstance(getattr(tp, "__made__", None), dict)


def keys_of(tp: Any) -> dict[str, Field] | None:
    """The keys of a TypedDict, or None for any other type."""
    if is_made(tp):
        return tp.__made__  # type: ignore[no-any-return]
    return fields_of(tp) if class_of(tp) is dict else None


def has_typed_dict(tp: Any) -> bool:
    """Whether values of the type may be TypedDicts, of which a chunk holds only some keys."""
    return any(keys_of(member) is not None for member in members(tp))


def as_plain_dict(source: Any, target: Any) -> Any:
    """The source as type variables in the target should see it."""
    if not is_made(source) or has_typed_dict(target) or class_of(target) is None:
        return source
    types = [field.type for field in (keys_of(source) or {}).values()]
    return dict[str, union([*types, *filter(None, [extra_items(source)])])]  # type: ignore[misc]


def judge(source: Any, target: Any) -> Verdict:
    """Like `fits`, but it knows the dicts that we make."""
    if source is target:
        return Fit.YES, ""
    if not is_made(source):
        return fits(source, target), ""
    return max((_judge_made(source, member) for member in members(target)), key=_rank)


def _rank(verdict: Verdict) -> int:
    return _ORDER.index(verdict[0])


def _judge_made(source: Any, target: Any) -> Verdict:
    have, others = keys_of(source) or {}, extra_items(source)
    if (wanted := keys_of(target)) is not None:
        verdicts = [_judge_key(key, have.get(key), others, each) for key, each in wanted.items()]
        lacking = wanted.keys() - have.keys()
        for key in have.keys() - wanted.keys() if lacking else ():
            if meant := closest(key, lacking):
                return Fit.NO, f"it has the key {key!r}, where {meant!r} was probably meant"
    elif (pair := arguments_as(target, Mapping)) and issubclass(dict, class_of(target) or int):
        verdicts = [(fits(str, pair[0]), "its keys are str")]
        verdicts += [_judge_value(key, field.type, pair[1]) for key, field in have.items()]
        verdicts += [judge(others, pair[1])] if others is not None else []
    else:
        return fits(source, target), ""
    return min(verdicts, key=_rank, default=(Fit.YES, ""))


def _judge_key(key: str, have: Field | None, others: Any, wanted: Field) -> Verdict:
    if have is not None:
        verdict = _judge_value(key, have.type, wanted.type)
        is_sure = have.required or not wanted.required
        return verdict if is_sure else min(verdict, (Fit.MAYBE, f"it may lack {key!r}"), key=_rank)
    if others is not None and (not wanted.required or fits(others, wanted.type) is not Fit.NO):
        return Fit.MAYBE, ""
    return (Fit.NO, f"it lacks the key {key!r}") if wanted.required else (Fit.YES, "")


def _judge_value(key: str, source: Any, target: Any) -> Verdict:
    fit = judge(source, target)[0]
    return fit, "" if fit is Fit.YES else f"{key!r} is {describe(source)}, not {describe(target)}"
