"""What a merge, or a loop's next round, has to wait for: a set of ranks, as the bits of an int."""

from collections.abc import Container

from graphflow.shape.loops import Layout, Level


def blocker_masks(layout: Layout, merges: Container[int]) -> dict[int, int]:
    """Map the rank of each merge and each gate to the ranks that can still send it a value.

    Back edges do not count, since what takes one belongs to a later round: waiting for that is
    how a join in a loop deadlocks. But from outside, a loop's later rounds do count. Both follow
    if a gate comes after all that is in its loop, and the loop's ways out start at its gate.
    What remains is a DAG in rank order, so one pass collects everything upstream of each rank.
    """
    masks = {}
    upstream: dict[int, int] = {}
    for rank, unit in enumerate(layout.line):
        mask = upstream.pop(rank, 0)
        if isinstance(unit, Level) or unit in merges:
            masks[rank] = mask
        mask |= 1 << rank

        level = unit.parent if isinstance(unit, Level) else layout.level[unit]
        assert level is not None
        followers = [layout.rank[to] for to in layout.targets_of(unit) if to not in level.heads]
        if level.parent:
            followers.append(level.gate)
        for follower in followers:
            if rank < follower <= level.gate:
                upstream[follower] = upstream[follower] | mask if follower in upstream else mask
    return masks
