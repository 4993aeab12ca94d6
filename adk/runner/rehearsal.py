"""Rehearsing a recording. It is an ordinary run, in a store of its own that is then dropped."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial
from operator import sub
from typing import Any, cast

from adk.runner.call_options import option_names, with_stored
from adk.runner.client import RunClient
from adk.runner.differences import Rehearsal
from adk.runner.lease import creating, new_run
from adk.runner.memory import UserMemory
from adk.runner.opener import RunOpener
from adk.runner.options import RehearseOptions, StartOptions, check_options
from adk.runner.playback import HOSTED_MCP, Playback
from adk.runner.recording import Recording
from adk.runner.saved_replies import SavedReplies
from adk.runner.segment import Host
from adk.runner.target import Target
from adk.stores.memory import MemoryStore
from graphflow.base.clock import Clock, now_millis
from graphflow.base.hints import suggest
from graphflow.errors import CheckpointMismatchError, InvalidValueError
from graphflow.journal.framing import FORMAT, encode
from graphflow.journal.log import RunLog
from graphflow.journal.records import ConversationEntry, StoredOption
from graphflow.models.costs import Price
from graphflow.runtime.core.replay import load
from graphflow.runtime.core.step import Work
from graphflow.runtime.signals import unwrap_abort
from graphflow.runtime.user_code.functions import name_of
from graphflow.runtime.works.cells import SESSION_CODEC


async def rehearse(
    target: Target,
    recording: Recording,
    clock: Clock,
    options: RehearseOptions,
    replies: SavedReplies | None = None,
) -> Rehearsal[Any]:
    """Run a recording's input through the target, and compare."""
    if options.get("on_changed") not in (None, "keep"):
        raise InvalidValueError('on_changed= is "keep" in a rehearsal. To run a call, use live=.')
    check_options(options, RehearseOptions)
    if recording.kind != target.work.kind:
        raise CheckpointMismatchError(
            recording.target,
            f"it is a run of the {recording.kind} {recording.target!r}, not of the "
            f"{target.work.kind} {target.name!r}",
            f"Rehearse it with that {recording.kind}.",
        )
    prices = Price.table(options.get("prices"))
    live = checked_live(options.get("live") or (), target, recording)
    keep_changed = options.get("on_changed") == "keep"
    playback = Playback(recording, live, keep_changed=keep_changed, replies=replies)
    id, client = f"rehearsal-{os.urandom(8).hex()}", RunClient(MemoryStore(), clock=clock)
    with unwrap_abort():
        value = load(target.inputs, recording.input, recording.target)
        session = load(SESSION_CODEC, recording.session, recording.target)
    target.check_node_paths(options)
    start: StartOptions = {
        "checkpoint_id": id,
        "conversation_id": await _restore_context(client, recording, id),
        "user": recording.user,
        "session": session,
        "options": checked_options(options, target, recording),
        "deps": options.get("deps"),
        "callbacks": options.get("callbacks") or (),
        "timeout": options.get("timeout"),
    }
    opener = RunOpener(target, client)
    segment = await opener.start(value, start, Host(playback=playback))
    try:
        result = await segment.drive()
    except Exception:
        if await client.status(id) != "failed":
            raise
        result = await opener.read(id)
    totals = (await client.usage(prices=prices)).values()
    costs = [total.cost for total in totals]
    not_tried = playback.not_tried()
    return Rehearsal(
        recording=recording,
        result=result,
        cost=None if None in costs else sum(filter(None, costs), 0.0),
        differences=tuple(playback.differences()),
        session=(await RunLog.read(client.store, id)).last_session,
        stopped_at=playback.stopped_at,
        not_tried=tuple(dict.fromkeys(call.name for call in not_tried)),
        tokens_not_tried=sum(call.tokens for call in not_tried),
    )


async def _restore_context(client: RunClient, recording: Recording, id: str) -> str | None:
    """Store the memories and the conversation that a run found. Return the latter's id."""
    store, now = client.store, client.clock()
    if recording.user is not None:
        for age, (key, text) in enumerate(recording.memories.items()):  # The newest come first.
            then = partial(sub, now, timedelta(seconds=age))
            await UserMemory(store, recording.user, then).put(key, text)
    if recording.conversation is None:
        return None
    entry: ConversationEntry = {
        "format": FORMAT,
        "messages": recording.conversation,
        "cells": {key: ["=", data] for key, data in recording.shared_data.items()},
        "after": 0,
    }
    # Only a run can add to a conversation, so an empty one stands for all the earlier turns.
    run = replace(new_run(f"{id}-earlier", recording.target, now, id), user=recording.user)
    start = {"type": "start", "format": FORMAT, "key": id, "target": run.target}
    async with creating(store, run, [encode(start, 0)], {}) as claim:
        await claim.end("completed", now_millis(client.clock), conversation_entry=entry)
    return id


def checked_options(
    options: RehearseOptions, target: Target, recording: Recording
) -> dict[str, list[Any]]:
    """The recorded call options with the given ones. Without one, it would be another run."""
    stored = cast(list[StoredOption], recording.options)
    by_path, lacking = with_stored(stored, target.work, options.get("options"))
    if lacking:
        raise InvalidValueError(
            f"The run was given options that this rehearsal lacks: {option_names(lacking)}. Pass "
            "them again in options=, or a model with --model. To go on without them, delete them "
            "from the `options` of the recording."
        )
    return by_path


def checked_live(live: Iterable[Any], target: Target, recording: Recording) -> set[str]:
    """The names in `live`. A tool or a function stands for its own, which need not be known."""
    if isinstance(live, str | Mapping) or not isinstance(live, Iterable):
        raise InvalidValueError(f'live= takes a list of names, such as ["search"], not {live!r}.')
    recorded = (call.name for call in recording.calls if not call.name.startswith(":"))
    known = sorted({*_names_in(target.work, set()), *recording.tools, *recorded, HOSTED_MCP})
    names = set()
    for given in live:
        if isinstance(given, str) and given not in known:
            hint = suggest(given, known, "The known names are")
            raise InvalidValueError(
                f"live= names {given!r}, which is no tool, step or node of {target.name!r}. {hint} "
                "For one that only running code can find, pass the tool or the function itself."
            )
        names.add(given if isinstance(given, str) else name_of(given))
    return names


def _names_in(work: Work[Any, Any], seen: set[Work[Any, Any]]) -> Iterator[str]:
    """Those of the nodes and tools that a work is known to have, at any depth."""
    helpers = ((helper.name, helper) for helper in work.helpers)
    callees = ((name, callee) for name, _, callee in work.callees())
    for name, part in (*work.parts(), *helpers, *callees):
        yield name
        if part not in seen:
            seen.add(part)
            yield from _names_in(part, seen)
