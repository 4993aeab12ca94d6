"""Matching the steps that users' code starts to those in the journal.

A stored result belongs to its input. Each such step is recorded with a digest of its input, and on
replay it takes the stored step of the same name and digest, wherever that stands. If there is none
while a stored step of that name is still pending, there are two readings: the input is a new one,
or it is the old one in another form, and running it would repeat an effect. Only the user knows
which, so nothing runs until a resume says so with `on_changed=`. That choice is recorded.

Several stored steps may have one name and digest. They are told apart by the steps that they
followed (see `neighbours`), and by the objects that a digest leaves out (see `objects`). Steps that
have no digest, as all of format 1, go by their position alone.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from graphflow.errors import CheckpointMismatchError
from graphflow.journal.address import leaf_of, numbered, parent_of, unnumbered
from graphflow.journal.records import ChangedFields, Choice, Identity
from graphflow.runtime.core.objects import Input
from graphflow.runtime.core.replay import NO_REPLAY, Stored
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.signals import Abort

_OLD_ORDER = (
    "If a loop's order has changed, resume with its old order, as under the old PYTHONHASHSEED "
    "for a set."
)


def match_child(
    step: Step,
    name: str,
    work: Work[Any, Any],
    given: Input | None,
    *,
    strict: bool,
    in_loop: Callable[[], bool] = lambda: False,
) -> Step:
    """The child of `step` for this input: the stored one if there is one, and else a new one.

    With `strict`, the run also ends if the code is about to run something while stored steps that
    came before it are still pending. `in_loop` tells whether the code starts the child in a loop.
    """
    # A fan-out gets its digest only if it fails or is cut off. Until then its children have theirs.
    replay, bound = step.replay, None if work.fans_out else given
    if bound is not None and bound.traits and in_loop():
        _observe(step, name, bound)
    if replay is NO_REPLAY:
        child = step.child(name, work)
        child.bind_input(identity_of(step, name, bound))
        return child
    occurrence, neighbours = step.next_occurrence(name), replay.neighbours
    digest = _refined(step, name, given)
    if bound is not None and (digest != bound.digest or step.objects.varying(name, bound)):
        bound = bound._replace(is_blank=False)  # Its objects tell the rounds apart.
    find = replay.find_fan_out if work.fans_out else replay.find
    leaf, ahead_of = find(name, occurrence, digest), None
    if leaf is not None and bound is not None and replay.pending[leaf].digest is not None:
        stored = _pending(step, leaf)
        if not _fits(step, name, stored, bound) or _is_of_another_round(step, leaf, bound, in_loop):
            leaf = None
    if leaf is None or not replay.pending[leaf].binds:
        leaf, ahead_of = _make_way(step, name, work, leaf, given, strict=strict)
    elif strict and replay.pending[leaf].outcome is None:
        expect_no_more(step, f"goes on to {name!r}", before=replay.pending[leaf].order)
    identity = identity_of(step, name, bound)
    if ahead_of is not None:
        identity["ahead_of"] = ahead_of
    if leaf is None:
        leaf = replay.free_name(name, occurrence)
        if given is not None and (after := neighbours.add(leaf)) is not None and bound is not None:
            identity["after"] = after
    elif not work.fans_out or replay.pending[leaf].is_given_up:
        is_blank = bound is not None and bound.is_blank and in_loop()
        _follow(step, leaf, is_guess=is_blank or neighbours.has_alike(leaf))
    child = step.child_named(leaf, work)
    child.bind_input(identity)
    return child


def identity_of(step: Step, name: str, given: Input | None) -> Identity:
    """What a new child of this name and input is to be matched by."""
    if given is None:
        return {}
    identity: Identity = {"digest": given.digest}
    if given.traits:
        identity["traits"] = given.trait_digests
        if varying := step.objects.varying(name, given):
            identity["varies"] = sorted(varying)
    return identity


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


def match_fan_out(group: Step, name: str, inputs: Sequence[Input | None]) -> list[Stored | None]:
    """For each arm or item of a fan-out, the stored step that has its input, if any.

    Fan-outs of one name go by position, and so may have changed their order in a loop. Each
    therefore looks among the stored children of them all.
    """
    assert group.parent is not None
    parent, own_leaf = group.parent, leaf_of(group.address)
    siblings, group_name = parent.replay, unnumbered(own_leaf)
    unclaimed = siblings.fan_out_children(parent.address, group_name)
    siblings.take_up_again(group.replay.node, unclaimed)
    found: list[Stored | None] = [None] * len(inputs)
    unmatched: deque[tuple[int, Input]] = deque()
    for index, given in enumerate(inputs):
        own = group.replay.pending.get(numbered(name, index + 1))
        if given is None or (own is not None and own.goes_by_position):
            continue
        _observe(parent, group_name, given)
        queue = unclaimed.get(_refined(parent, group_name, given) or "")
        if queue and _fits(parent, group_name, queue[0], given):
            found[index] = queue.popleft()
        else:
            unmatched.append((index, given))
    is_last = not any(
        unnumbered(leaf) == group_name and not node.is_given_up
        for leaf, node in siblings.pending.items()
    )
    guess = None if siblings is NO_REPLAY else siblings.neighbours.guess_before(group_name)
    # Unless something new runs, a later fan-out may yet take what is left.
    queues = unclaimed.values() if unmatched or is_last else ()
    left = [stored for queue in queues for stored in queue if stored.node.binds]
    for stored in sorted(left, key=lambda stored: not stored.address.startswith(group.address)):
        if unmatched:
            index, given = unmatched.popleft()
            if _choose(group, stored, given, guess=guess) == "keep":
                next(queue for queue in queues if stored in queue).remove(stored)
                found[index] = stored
        elif is_last:
            _pass_over(group, stored, f"has no such {name} now")
    if first := next(filter(None, found), None):
        _follow(parent, leaf_of(parent_of(first.address)))
    return found


def _pending(step: Step, leaf: str) -> Stored:
    return Stored(f"{step.address}/{leaf}", step.replay.pending[leaf])


def _refined(step: Step, name: str, given: Input | None) -> str | None:
    return given and step.objects.refine(name, given.digest, given.trait_digests)


def _observe(step: Step, name: str, given: Input) -> None:
    """Note a child's objects, and end the run if they show that an earlier one was mistaken."""
    step.objects.observe(name, given)
    if address := step.objects.mistaken(name, given):
        raise Abort(_other_object(address))


def _fits(step: Step, name: str, stored: Stored, given: Input) -> bool:
    """Whether a stored step of the same digest may be taken, considering the traits."""
    now, node = given.trait_digests, stored.node
    differing = sorted(label for label in now if node.traits.get(label, now[label]) != now[label])
    if not differing:
        return True
    choice = _choice_at(step, stored.address)
    if node.set_aside and any(label in node.varies for label in differing):
        return False
    if choice is not None:
        _record(step, stored, choice, given, varies=differing if choice == "new" else ())
        return choice == "keep"
    for label in differing:
        step.objects.presume(name, given, label, stored.address)
    if address := step.objects.mistaken(name, given):
        raise Abort(_other_object(address))
    return True


def _is_of_another_round(step: Step, leaf: str, given: Input, in_loop: Callable[[], bool]) -> bool:
    """Whether a stored step that fits belongs to a step before it, which the code has not taken."""
    neighbours, (address, node) = step.replay.neighbours, _pending(step, leaf)
    owner = neighbours.owner_of(leaf)
    is_common = given.is_blank or neighbours.has_alike(leaf)
    if owner is None or node.kept or not (is_common or node.asked) or not in_loop():
        return False
    # A new step would take the event that was sent for this one.
    awaits_event = node.asked is not None and node.asked["kind"] == "event" and not node.outcome
    if not awaits_event and (neighbours.is_one_per_round(leaf) or not is_common):
        return neighbours.is_one_per_round(leaf)
    if (choice := _choice_at(step, address)) is not None:
        _record(step, Stored(address, node), choice, given)
        return choice == "new"
    raise Abort(
        CheckpointMismatchError(
            address,
            f"it followed {owner!r}, and may belong to that round of the loop and not to this one",
            f"{_OLD_ORDER} One word for all steps does not settle this.",
            keep="give it to this round, only if it is meant for whichever comes here",
            new="run a new step, only if nothing that was sent or done for the old one matters",
        )
    )


def _follow(step: Step, leaf: str, *, is_guess: bool = False) -> None:
    """Go on from a stored step, unless its round of a loop has begun with another round's step."""
    neighbours, address = step.replay.neighbours, f"{step.address}/{leaf}"
    node = step.replay.node.children[leaf]
    if not node.kept and (before := neighbours.mistaken_before(leaf)):
        if _choice_at(step, address) != "keep":
            raise Abort(
                CheckpointMismatchError(
                    address,
                    f"it followed {before!r}, but this round of the loop has been given another "
                    "result of that name, since their inputs are the same",
                    f"{_OLD_ORDER} For later runs, pass the loop's item to that step.",
                    keep="go on, only if any round may have any of those results",
                )
            )
        step.record_change(address, node, "keep")
    neighbours.follow(leaf, is_guess=is_guess)


def _make_way(
    step: Step,
    name: str,
    work: Work[Any, Any],
    leaf: str | None,
    given: Input | None,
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
    rival = None if given is None else replay.first_with_an_input(name)
    if rival is not None and given is not None:
        stored = _pending(step, rival)
        if strict:
            expect_no_more(step, f"starts {name!r} there", before=stored.node.order)
        # Opening an interrupt anew repeats no effect, and an answer to the old one is refused.
        is_open = stored.node.asked is not None and stored.node.outcome is None
        default: Choice | None = "new" if is_open or work.harmless_to_repeat else None
        if stored.node.digest == given.digest and stored.node.traits == given.trait_digests:
            _pass_over(step, stored, "comes to it in another round of a loop")
            return leaf, rival
        guess = None if default else replay.neighbours.guess_before(name)
        choice = _choose(step, stored, given, default, guess)
        return (rival, None) if choice == "keep" else (leaf, rival)
    if strict and (first := next(replay.skipped(), None)) is not None:
        _pass_over(step, Stored(f"{step.address}/{first[0]}", first[1]), f"starts {name!r} there")
        return leaf, first[0]
    return leaf, None


def _choose(
    step: Step,
    stored: Stored,
    given: Input,
    default: Choice | None = None,
    guess: str | None = None,
) -> Choice:
    """Record what is to become of a stored step whose input has changed, or end the run.

    The input may have come from `guess`, a step that only its place chose. In a loop whose order
    has changed, every input then looks new, and "new" for all steps would repeat every effect.
    """
    choice = choice_for(step, stored.address) or default
    can_resume = bool(step.run.durability)
    if guess and can_resume and choice != "keep" and not _choice_at(step, stored.address):
        raise Abort(_after_a_guess(stored.address, guess))
    if choice is None:
        is_object = stored.node.digest == given.digest
        raise Abort(_changed_input(stored, can_resume=can_resume, is_object=is_object))
    _record(step, stored, choice, given)
    return choice


def _record(
    step: Step, stored: Stored, choice: Choice, given: Input, varies: Sequence[str] = ()
) -> None:
    fields: ChangedFields = {}
    if choice == "keep":
        fields["digest"] = given.digest
        if given.traits:
            fields["traits"] = given.trait_digests
    if varies:
        fields["varies"] = list(varies)
    step.record_change(stored.address, stored.node, choice, **fields)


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
    step.record_change(stored.address, stored.node, "new")


def choice_for(step: Step, address: str) -> Choice | None:
    """What this resume has said to do with the stored step at an address, if anything."""
    on_changed = step.run.durability.on_changed if step.run.durability else None
    return (
        on_changed if on_changed is None or isinstance(on_changed, str) else on_changed.get(address)
    )


def _choice_at(step: Step, address: str) -> Choice | None:
    """As `choice_for`, but one word for all steps does not count."""
    on_changed = step.run.durability.on_changed if step.run.durability else None
    return None if isinstance(on_changed, str) else choice_for(step, address)


def _after_a_guess(address: str, guess: str) -> CheckpointMismatchError:
    return CheckpointMismatchError(
        address,
        f"it is now given other input than it was, after {guess!r}, whose input does not tell "
        "which round of a loop it belongs to",
        f"{_OLD_ORDER} A new step would then repeat finished work, so 'new' for all steps is not "
        f"accepted here. For later runs, pass the loop's item to {unnumbered(guess)!r}.",
        keep="take it as it is stored, only if the order is unchanged and it is the same work",
        new="run a new step, only if the order is unchanged and it is other work",
    )


def _other_object(address: str) -> CheckpointMismatchError:
    return CheckpointMismatchError(
        address,
        "it is now given an object with other attributes, and the objects differ from step to step",
        f"{_OLD_ORDER} One word for all steps does not settle this. If the resume is then refused "
        "at another address, give both choices together.",
        keep="take it as it is stored, if that is the same object in another state",
        new="run a new step, for another object or in a loop whose order has changed",
    )


def _changed_input(stored: Stored, *, can_resume: bool, is_object: bool) -> CheckpointMismatchError:
    address, node = stored
    reason = "it is now given other input than it was"
    advice = "If a value differs each time, such as the time or a random id, make it inside a step."
    if is_object:
        advice = (
            "An object's attributes differ. If they change while it stays the same thing, return "
            "its id from a `__step_input__` method in later runs. Put clients in deps."
        )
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
