"""Matching the steps that users' code starts to those in the journal.

A stored result belongs to its input. Each such step is recorded with a digest of its input, and on
replay it takes the stored step of the same name and digest, wherever that stands. If there is none
while a stored step of that name is still pending, there are two readings: the input is a new one,
or it is the old one in another form, and running it would repeat an effect. Only the user knows
which, so nothing runs until a resume says so with `on_changed=`. That choice is recorded.

Steps that have no digest go by their position alone. Those are the steps with no input of their
own, such as a sleep, and all steps that were stored in format 1.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

from graphflow.errors import CheckpointMismatchError
from graphflow.journal.address import leaf_of, numbered, unnumbered
from graphflow.journal.records import ChangedRecord, Choice
from graphflow.journal.replay_tree import ReplayNode
from graphflow.runtime.core.replay import NO_REPLAY, Stored
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.signals import Abort


def match_child(
    step: Step, name: str, work: Work[Any, Any], digest: str | None, *, strict: bool
) -> Step:
    """The child of `step` for this input: the stored one if there is one, and else a new one.

    With `strict`, the run also ends if the code is about to run something while stored steps that
    came before it are still pending.
    """
    # A fan-out gets its digest only if it fails or is cut off. Until then its children have theirs.
    replay, bound = step.replay, None if work.fans_out else digest
    if replay is NO_REPLAY:
        child = step.child(name, work)
        child.bind_input(bound)
        return child
    occurrence = step.next_occurrence(name)
    find = replay.find_fan_out if work.fans_out else replay.find
    leaf, ahead_of = find(name, occurrence, digest), None
    if leaf is None or not replay.pending[leaf].binds:
        leaf, ahead_of = _make_way(step, name, work, leaf, digest, strict=strict)
    elif strict and replay.pending[leaf].outcome is None:
        expect_no_more(step, f"goes on to {name!r}", before=replay.pending[leaf].order)
    child = step.child_named(replay.free_name(name, occurrence) if leaf is None else leaf, work)
    child.bind_input(bound, ahead_of)
    return child


def expect_no_more(step: Step, instead: str, *, before: float = math.inf) -> None:
    """End the run if a stored child whose `order` is below `before` is still pending.

    `instead` says what the code does now, as in "returns before it".
    """
    for leaf, node in list(step.replay.skipped(before)):
        _pass_over(step, Stored(f"{step.address}/{leaf}", node), instead)


def expect_no_interrupts(step: Step, instead: str) -> None:
    """End the run if the step is about to leave an interrupt behind, whose answer would be lost."""
    for leaf, node in list(step.replay.pending.items()):
        if node.binds and node.has_asked():
            _pass_over(step, Stored(f"{step.address}/{leaf}", node), instead)


def match_fan_out(group: Step, name: str, digests: Sequence[str]) -> list[Stored | None]:
    """For each arm or item of a fan-out, the stored step that has its input, if any.

    Fan-outs of one name go by position, and so may have changed their order in a loop. Each
    therefore looks among the stored children of them all.
    """
    assert group.parent is not None
    siblings, group_name = group.parent.replay, unnumbered(leaf_of(group.address))
    unclaimed = siblings.fan_out_children(group.parent.address, group_name)
    siblings.take_up_again(group.replay.node, unclaimed)
    found: list[Stored | None] = [None] * len(digests)
    unmatched: deque[int] = deque()
    for index, digest in enumerate(digests):
        own = group.replay.pending.get(numbered(name, index + 1))
        if own is None or not own.goes_by_position:
            found[index] = _claim(unclaimed, digest)
            if found[index] is None:
                unmatched.append(index)
    is_last = not any(
        unnumbered(leaf) == group_name and not node.is_given_up
        for leaf, node in siblings.pending.items()
    )
    if not (unmatched or is_last):
        return found  # Nothing new runs, and a later fan-out may yet take what is left.
    left = [stored for queue in unclaimed.values() for stored in queue if stored.node.binds]
    for stored in sorted(left, key=lambda stored: not stored.address.startswith(group.address)):
        if not unmatched:
            if is_last:
                _pass_over(group, stored, f"has no such {name} now")
        elif _choose(group, stored, digests[unmatched[0]]) == "keep":
            next(queue for queue in unclaimed.values() if stored in queue).remove(stored)
            found[unmatched.popleft()] = stored
        else:
            unmatched.popleft()
    return found


def _claim(unclaimed: dict[str, deque[Stored]], digest: str) -> Stored | None:
    return queue.popleft() if (queue := unclaimed.get(digest)) else None


def _make_way(
    step: Step,
    name: str,
    work: Work[Any, Any],
    leaf: str | None,
    digest: str | None,
    *,
    strict: bool,
) -> tuple[str | None, str | None]:
    """Start a step that is new or was set aside, although stored steps may still be pending.

    A pending one of the same name needs a choice. With `strict`, any other needs "new".

    Return the stored child to take, if any, and the one that the new child runs ahead of.
    """
    replay = step.replay
    if leaf is not None and replay.pending[leaf].set_aside:
        return leaf, None
    rival = replay.first_with_an_input(name) if digest is not None else None
    if rival is not None and digest is not None:
        stored = Stored(f"{step.address}/{rival}", replay.pending[rival])
        if strict:
            expect_no_more(step, f"starts {name!r} there", before=stored.node.order)
        # Opening an interrupt anew repeats no effect, and an answer to the old one is refused.
        is_open = stored.node.asked is not None and stored.node.outcome is None
        default: Choice | None = "new" if is_open or work.harmless_to_repeat else None
        return (rival, None) if _choose(step, stored, digest, default) == "keep" else (leaf, rival)
    if strict and (first := next(replay.skipped(), None)) is not None:
        _pass_over(step, Stored(f"{step.address}/{first[0]}", first[1]), f"starts {name!r} there")
        return leaf, first[0]
    return leaf, None


def _choose(step: Step, stored: Stored, digest: str, default: Choice | None = None) -> Choice:
    """Record what is to become of a stored step whose input has changed, or end the run."""
    choice = choice_for(step, stored.address) or default
    if choice is None:
        raise Abort(
            _changed_input(stored.address, stored.node, can_resume=bool(step.run.durability))
        )
    record: ChangedRecord = {"type": "changed", "address": stored.address, "choice": choice}
    if choice == "keep":
        record["digest"] = digest
    step.record_change(stored.node, record)
    return choice


def _pass_over(step: Step, stored: Stored, instead: str) -> None:
    """Set aside a stored step that the code no longer comes to here, or end the run."""
    if choice_for(step, stored.address) != "new":
        raise Abort(
            CheckpointMismatchError(
                stored.address,
                f"the run took it, but the code {instead}",
                "Resume it with the code that started it, or keep the old path behind "
                "ctx.patched().",
                new="take the new path",
            )
        )
    step.record_change(stored.node, {"type": "changed", "address": stored.address, "choice": "new"})


def choice_for(step: Step, address: str) -> Choice | None:
    """What this resume has said to do with the stored step at an address, if anything."""
    on_changed = step.run.durability.on_changed if step.run.durability else None
    return (
        on_changed if on_changed is None or isinstance(on_changed, str) else on_changed.get(address)
    )


def _changed_input(address: str, node: ReplayNode, *, can_resume: bool) -> CheckpointMismatchError:
    reason = "it is now given other input than it was"
    advice = "If a value differs each time, such as the time or a random id, make it inside a step."
    if not can_resume:
        advice += " Each attempt of a retry has to give its finished steps the same inputs."
        return CheckpointMismatchError(address, reason, advice)
    keep = "take its stored result" if node.outcome else "go on with it under its old key"
    return CheckpointMismatchError(
        address,
        reason,
        advice,
        keep=f"{keep}, as the same work in another form",
        new="run a new step, as other work or in a loop whose order has changed",
    )
