"""Matching the steps that users' code starts to those in the journal.

A stored result belongs to its input. Each such step is recorded with a digest of its input, and
five rules find it again:

1. Input. A step takes a stored one of the same name and digest, wherever that stands. One with no
   digest, as in format 1, goes by its position.
2. Objects. A digest leaves out objects that may be clients. In a loop they have to look the same
   too, unless they are clients, and be for the same item of the loop. See `objects`.
3. Rounds. In a loop, a step whose input does not tell the rounds apart, such as an event, stays
   with the step that it followed. See `neighbours`.
4. No guess. If that finds nothing while a stored step of the name is unused, the input may be new,
   or the old one in another form. Only the user knows, so the run is refused. See `choices`.
5. No swap. A digest leaves out a step's function and the order of its dicts. The run is refused if
   steps have exchanged their functions, or if a stored list may follow a dict's old order.

`match_child` applies them to one step, and `match_items` to the arms or items of a fan-out.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphflow.journal.address import leaf_of, numbered, parent_of, unnumbered
from graphflow.journal.records import Identity
from graphflow.journal.replay_tree import ReplayNode
from graphflow.runtime.core import choices
from graphflow.runtime.core.neighbours import outcome_matters
from graphflow.runtime.core.objects import Input
from graphflow.runtime.core.replay import NO_REPLAY, Stored
from graphflow.runtime.core.step import Step, Work


def match_child(
    step: Step, name: str, work: Work[Any, Any], given: Input | None, *, strict: bool
) -> Step:
    """The child of `step` for this input: the stored one if there is one, and else a new one.

    With `strict`, the run also ends if the code is about to run something while stored steps that
    came before it are still pending.
    """
    # A fan-out gets its digest only if it fails or is cut off. Until then its children have theirs.
    own = None if work.fans_out else given
    if own is not None and own.traits and own.loops:
        _observe(step, name, own)
    if (replay := step.replay) is NO_REPLAY:
        child = step.child(name, work)
        child.bind_input(_identity_of(step, name, own))
        return child

    occurrence = step.next_occurrence(name)
    if own is not None and _take_in_order(step, name, in_place := numbered(name, occurrence), own):
        child = step.child_named(in_place, work)
        child.bind_input(_identity_of(step, name, own))
        return child

    find = replay.find_fan_out if work.fans_out else replay.find
    leaf = find(name, occurrence, _key(step, name, given))
    if leaf is not None and own is not None and not _belongs_to(step, name, leaf, own):
        leaf = None

    identity = _identity_of(step, name, own)
    node = None if leaf is None else replay.pending[leaf]
    if node is None or not (node.binds or node.set_aside):  # Nothing stored, so it will run.
        leaf = _make_way(step, name, work, given, identity, strict=strict) or leaf
    elif strict and node.binds and node.outcome is None:
        expect_no_more(step, f"goes on to {name!r}", before=node.order)

    if leaf is None:
        leaf = replay.free_name(name, occurrence)
        if given is not None and (after := replay.neighbours.add(leaf)) and own is not None:
            identity["after"] = after
    elif not work.fans_out or replay.pending[leaf].is_given_up:
        is_guess = replay.neighbours.has_alike(leaf) or (
            own is not None and _is_blank(step, name, own) and own.loops > 0
        )
        _follow(step, leaf, is_guess=is_guess)
    stored = replay.pending.get(leaf)
    if own is not None and stored and (stored.code != own.code or stored.key_order is not None):
        _refuse_swaps(step, name, _stored(step, leaf), own)
    child = step.child_named(leaf, work)
    child.bind_input(identity)
    return child


def _take_in_order(step: Step, name: str, leaf: str, given: Input) -> bool:
    """Take the child at `leaf`, if the code has so far done just what the journal has.

    That is the usual replay, and no rule has anything to decide in it. The child is the next stored
    one with the very same input, or else a new one after the last.
    """
    replay = step.replay
    if not replay.is_in_order or given.traits or step.scope.may_repeat:
        return False
    if not replay.pending:
        return leaf not in replay.node.children
    node = replay.next_in_order(leaf)
    if node is None or node.traits or node.set_aside or (node.children and not node.started):
        return False
    if node.digest != given.digest or node.code != given.code or node.key_order != given.key_order:
        return False
    is_guess = given.is_blank and outcome_matters(node) and _is_blank(step, name, given)
    replay.take_in_order(leaf, is_guess=is_guess and given.loops > 0)
    return True


class Match(NamedTuple):
    """The stored step for an arm or item, if there is one, and what a new one is recorded with."""

    stored: Stored | None
    identity: Identity


def match_items(group: Step, name: str, inputs: Sequence[Input | None]) -> list[Match]:
    """Match the arms or items of a fan-out, which are all called `name`.

    Fan-outs of one name go by position, and so may have changed their order in a loop. Each
    therefore looks among the stored children of them all.
    """
    assert group.parent is not None
    parent, group_name = group.parent, unnumbered(leaf_of(group.address))
    unclaimed = parent.replay.fan_out_children(parent.address, group_name)
    parent.replay.take_up_again(group.replay.node, unclaimed)
    found: dict[int, Stored] = {}
    unmatched: deque[tuple[int, Input]] = deque()
    for index, given in enumerate(inputs):
        in_place = group.replay.pending.get(numbered(name, index + 1))
        if given is None or (in_place is not None and in_place.goes_by_position):
            continue
        _observe(parent, group_name, given)
        queue = unclaimed.get(_key(parent, group_name, given) or "")
        if queue and _has_its_objects(parent, group_name, queue[0], given):
            found[index] = queue.popleft()
            _refuse_swaps(parent, group_name, found[index], given)
        else:
            unmatched.append((index, given))
    after: Identity = {}
    if parent.replay is not NO_REPLAY:
        found |= _settle_leftovers(parent, group, name, unclaimed, unmatched)
        if (round_name := _follow_items(parent, group, inputs, found)) != leaf_of(group.address):
            after["after"] = round_name
    return [
        Match(found.get(index), _identity_of(parent, group_name, given) | after if given else {})
        for index, given in enumerate(inputs)
    ]


def expect_no_more(step: Step, instead: str, *, before: float = math.inf) -> None:
    """End the run if a stored child whose `order` is below `before` is still pending.

    `instead` says what the code does now, as in "returns before it".
    """
    for leaf, _ in list(step.replay.skipped(before)):
        choices.pass_over(step, _stored(step, leaf), instead)


def expect_no_interrupts(step: Step, instead: str) -> None:
    """End the run if the step is about to leave an interrupt behind, whose answer would be lost."""
    for leaf, node in list(step.replay.pending.items()):
        if node.binds and node.has_asked():
            choices.pass_over(step, _stored(step, leaf), instead)


# Rule 1: input.


def _stored(step: Step, leaf: str) -> Stored:
    return Stored(f"{step.address}/{leaf}", step.replay.node.children[leaf])


def _key(step: Step, name: str, given: Input | None) -> str | None:
    return given and step.objects.refine(name, given.digest, given.trait_digests)


def _identity_of(step: Step, name: str, given: Input | None) -> Identity:
    if given is None:
        return {}
    identity: Identity = {"digest": given.digest}
    if given.code is not None:
        identity["code"] = given.code
    if given.key_order is not None:
        identity["key_order"] = given.key_order
    if given.traits:
        identity["traits"] = given.trait_digests
        if varying := step.objects.varying(name, given):
            identity["varies"] = sorted(varying)
    return identity


def _belongs_to(step: Step, name: str, leaf: str, given: Input) -> bool:
    """Whether a stored step that rule 1 has found passes rules 2 and 3."""
    if step.replay.node.children[leaf].digest is None:
        return True
    if given.traits and not _has_its_objects(step, name, _stored(step, leaf), given):
        return False
    return _is_of_this_round(step, leaf, given)


# Rule 2: objects.


def _observe(step: Step, name: str, given: Input) -> None:
    """Note a child's objects, and end the run if they show that an earlier one was mistaken."""
    step.objects.observe(name, given)
    if address := step.objects.mistaken(name, given):
        raise choices.other_object(address)


def _has_its_objects(step: Step, name: str, stored: Stored, given: Input) -> bool:
    """Whether a stored step had the same objects, or clients whose settings may have changed."""
    node, objects = stored.node, step.objects
    differing = given.differences_from(node)
    if not differing:
        return True
    if node.set_aside and any(label in node.varies for label in differing):
        return False
    if items := [label for label in differing if not objects.is_client(name, given, label, node)]:
        objects.note_varying(name, given, items)
        return False
    if choice := choices.choice_by_address(step, stored.address):
        choices.record_choice(step, stored, choice, given, differing)
        return choice == "keep"
    for label in differing:
        objects.presume(name, given, label, stored.address)
    if address := objects.mistaken(name, given):
        raise choices.other_object(address)
    return True


# Rule 3: rounds.


def _is_blank(step: Step, name: str, given: Input) -> bool:
    """Whether an input has neither data nor objects that tell the rounds of a loop apart."""
    return given.is_blank and not step.objects.tell_apart(name, given)


def _is_of_this_round(step: Step, leaf: str, given: Input) -> bool:
    neighbours = step.replay.neighbours
    if (owner := neighbours.owner_of(leaf)) is None:
        return True
    stored, name = _stored(step, leaf), unnumbered(leaf)
    if stored.node.kept or not given.loops:
        return True
    verdict = neighbours.is_of_this_round(leaf, is_blank=_is_blank(step, name, given))
    # If it was given the very item that it has now, a new step might repeat its effect.
    if verdict is None or (not verdict and step.objects.has_items(name, given, stored.node)):
        return choices.settle_round(step, stored, given, owner) == "keep"
    # Such as "Go on?" after three payments. Its answer may come with the choice for the new order.
    if not verdict and neighbours.marks_progress(leaf) and choices.is_answered_now(step, stored):
        choices.record_choice(step, stored, "keep", given)
        return True
    return verdict


def _follow(step: Step, leaf: str, *, is_guess: bool = False) -> None:
    """Go on from a stored step, unless its round of a loop has begun with another round's step."""
    neighbours = step.replay.neighbours
    if (before := neighbours.mistaken_before(leaf)) and not _stored(step, leaf).node.kept:
        choices.keep_mixed_round(step, _stored(step, leaf), before)
    neighbours.follow(leaf, is_guess=is_guess)


def _follow_items(
    step: Step, group: Step, inputs: Sequence[Input | None], found: dict[int, Stored]
) -> str:
    """Go on from a fan-out, and return the name by which the step after it knows it.

    That is the name of the fan-out in which its items were first stored. In a loop, one that has
    new items in place of stored ones is a new round, and needs a name of its own.
    """
    leaf, neighbours = leaf_of(group.address), step.replay.neighbours
    known = [given for given in inputs if given is not None]
    if not found and not any(child.digest for child in group.replay.node.children.values()):
        return leaf
    items = [(leaf_of(parent_of(address)), node) for address, node in found.values()]
    name = neighbours.fan_out_of(items) or leaf
    is_in_loop = any(given.loops > 1 for given in known)  # An item counts its fan-out as one.
    if (
        is_in_loop
        and len(found) < len(known)
        and (not found or len(found) < neighbours.size_of(name))
    ):
        keys = {_key(step, unnumbered(leaf), given) for given in known}
        name = f"{unnumbered(leaf)}/{step.digest_of(keys)}"
    _follow(step, name)
    return name


# Rule 4: no guess.


def _make_way(
    step: Step,
    name: str,
    work: Work[Any, Any],
    given: Input | None,
    identity: Identity,
    *,
    strict: bool,
) -> str | None:
    """Let a new child start, although stored ones are pending, or return the one to keep instead.

    A pending one of the same name needs a choice. With `strict`, any other needs "new". The one
    that is set aside is noted in the new child's `identity`.
    """
    replay = step.replay
    rival = None if given is None else replay.first_with_an_input(name)
    if given is None or rival is None:
        if strict and (first := next(replay.skipped(), None)) is not None:
            choices.pass_over(step, _stored(step, first[0]), f"starts {name!r} there")
            identity["ahead_of"] = first[0]
        return None
    stored = _stored(step, rival)
    node = stored.node
    if strict:
        expect_no_more(step, f"starts {name!r} there", before=node.order)
    if node.digest == given.digest and node.traits == given.trait_digests:
        choices.pass_over(step, stored, "comes to it in another round of a loop")
    elif work.harmless_to_repeat or (node.asked is not None and node.outcome is None):
        # Opening an interrupt anew repeats no effect, and an answer to the old one is refused.
        choice = choices.choice_for(step, stored.address) or "new"
        choices.record_choice(step, stored, choice, given)
    else:
        choices.settle_input(step, stored, given, replay.neighbours.guess_before(name))
    if not node.set_aside:
        return rival
    identity["ahead_of"] = rival
    return None


def _settle_leftovers(
    step: Step,
    group: Step,
    name: str,
    unclaimed: dict[str, deque[Stored]],
    unmatched: deque[tuple[int, Input]],
) -> dict[int, Stored]:
    """Have a choice made for the stored items that no input has taken. Return those to keep."""
    group_name = unnumbered(leaf_of(group.address))
    is_last = not any(
        unnumbered(leaf) == group_name and not node.is_given_up
        for leaf, node in step.replay.pending.items()
    )
    if not (unmatched or is_last):  # Nothing new runs, and a later fan-out may take what is left.
        return {}
    guess, kept = step.replay.neighbours.guess_before(group_name), {}
    left = [(item, queue) for queue in unclaimed.values() for item in queue if item.node.binds]
    own_first = sorted(left, key=lambda pair: parent_of(pair[0].address) != group.address)
    for stored, queue in own_first:
        if unmatched:
            index, given = unmatched.popleft()
            if choices.settle_input(group, stored, given, guess) == "keep":
                queue.remove(stored)
                kept[index] = stored
        elif is_last:
            choices.pass_over(group, stored, f"has no such {name} now")
    return kept


# Rule 5: no swap.


def _refuse_swaps(step: Step, name: str, stored: Stored, given: Input) -> None:
    if _completes_a_swap(step, name, stored.node, given):
        choices.keep_or_refuse(step, stored, given, choices.SWAPPED)
    if _may_follow_old_order(stored.node, given):
        choices.keep_or_refuse(step, stored, given, choices.REORDERED_DICT)


def _completes_a_swap(step: Step, name: str, node: ReplayNode, given: Input) -> bool:
    """A deploy may replace a function, so only a ring of replacements shows a swap."""
    durability = step.run.durability
    if durability is None or node.code is None or given.code is None or given.code == node.code:
        return False
    code, replaced = given.code, durability.replaced_code.setdefault((name, given.digest), {})
    while code in replaced:
        code = replaced[code]
    if code != node.code:  # Storing no ring keeps the loop above finite.
        replaced[node.code] = given.code
    return code == node.code


def _may_follow_old_order(node: ReplayNode, given: Input) -> bool:
    """Whether the result has one item for each entry of a dict whose order has changed."""
    if node.key_order in (None, given.key_order) or node.outcome is None:
        return False
    result = node.outcome.get("value")
    return isinstance(result, list) and len(result) in given.dict_sizes
