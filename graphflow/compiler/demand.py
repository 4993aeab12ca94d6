"""Which outputs are read chunk by chunk, and which are needed whole."""

from collections.abc import Collection, Mapping, Sequence

from graphflow.compiler.blueprint import InputSpec
from graphflow.compiler.joining import streams_records
from graphflow.compiler.parts import NodeParts
from graphflow.compiler.structure import Structure, Vertex
from graphflow.messages.chunks import can_concat, concat_dicts, has_required_key
from graphflow.scheduler.stages import CHUNKS, NO_DEMAND, OUTPUT, WHOLE, Demand
from graphflow.shape import END
from graphflow.typecheck import class_of, is_any


class Demands:
    """What the consumers of each node ask of its output.

    A pass-through node and a merge by key ask for whatever their own consumers do, so demand is
    propagated backwards along the edges until nothing changes.
    """

    def __init__(self, structure: Structure, parts: Sequence[NodeParts]) -> None:
        self._parts, self._named = parts, structure.named
        self.of_output = [NO_DEMAND] * len(parts)
        self.has_streams = any(node.work is not None and node.work.streams for node in parts)
        self.kept: set[int] = set()
        """The nodes whose outputs are read later by a mapping."""
        self.shared: set[int] = set()
        """The nodes whose outputs are mapped to several others."""
        self._first_reader: dict[int, int] = {}
        self.joined: dict[int, Collection[int]] = {}
        """The sources whose values a node gets as `{source name: value}`, if it has any."""
        self.streamed_fields: dict[int, set[str]] = {}
        """For a Workflow's node, the fields of its input that may come in chunks."""
        self._direct: set[tuple[int, int]] = set()
        for vertex in structure.vertices:
            self._add_own_demands(vertex, structure.shape.together(vertex.index))

        pending = list(structure.in_order)
        while pending:
            vertex = pending.pop()
            for source in vertex.sources:
                demand = self.on_edge(source, vertex)
                if not demand <= (known := self.of_output[source]):
                    self.of_output[source] = known | demand if known else demand
                    if parts[source].work is None:
                        pending.append(structure.vertices[source])

    def on_edge(self, source: int, vertex: Vertex) -> Demand:
        """What a node asks of one of its sources."""
        if vertex.inputs is not None:
            return self.of_input(vertex) if (source, vertex.index) in self._direct else NO_DEMAND
        if self._parts[vertex.index].merge and source in self.joined.get(vertex.index, ()):
            return WHOLE
        return self.of_input(vertex)

    def of_input(self, vertex: Vertex) -> Demand:
        """What a node asks of its input, once that is merged."""
        parts = self._parts[vertex.index]
        if parts.input_key is not None or parts.pre is not None:
            return WHOLE
        if parts.work is not None:
            return CHUNKS if parts.work.takes_stream else WHOLE
        if parts.post is not None:
            return WHOLE
        return OUTPUT if vertex.index == END else self.of_output[vertex.index]

    def is_direct(self, given: InputSpec, source: Vertex, vertex: Vertex) -> bool:
        """Whether a Workflow node takes an input straight from an edge, so that it can stream."""
        if vertex.index not in source.targets and vertex.sources.keys() != {source.index}:
            return False
        if given.target == "" and given.origin == "":
            return True
        return (
            self.of_input(vertex) != WHOLE
            and _gives_pieces(self._parts[source.index], given.origin)
            and (given.target == "" or ("." not in given.target and self._takes_pieces(vertex)))
        )

    def _takes_pieces(self, vertex: Vertex) -> bool:
        """Whether a node's input is a dict whose chunks may each have only some of its keys."""
        work = self._parts[vertex.index].work
        if work is not None and has_required_key(work.input_type):
            return False
        wanted = vertex.spec.declared if work is None else work.input_type
        return is_any(wanted) or class_of(wanted) in (dict, Mapping)

    def _add_own_demands(self, vertex: Vertex, together: Collection[int]) -> None:
        # A merge function runs even if values never arrive together: the node takes its result.
        joins_all = vertex.inputs is not None or (self._parts[vertex.index].merge and not together)
        if joined := vertex.sources if joins_all else together:
            self.joined[vertex.index] = set(joined)
        for branch in vertex.branches:
            if branch.work is not None:
                self.of_output[vertex.index] |= CHUNKS if branch.work.takes_stream else WHOLE
        for given in vertex.inputs or ():
            if given.source is None:
                continue
            source = self._named[given.source]
            if self._first_reader.setdefault(source.index, vertex.index) != vertex.index:
                self.shared.add(source.index)
            if self.is_direct(given, source, vertex):
                self._direct.add((source.index, vertex.index))
                if given.target:
                    self.streamed_fields.setdefault(vertex.index, set()).add(given.target)
            else:
                self.kept.add(source.index)
                self.of_output[source.index] |= WHOLE


def _gives_pieces(source: NodeParts, origin: object) -> bool:
    """Whether a node streams its output, or this key of it, in pieces that join by themselves."""
    work = source.work
    if work is None or not work.streams or source.post is not None or streams_records(work):
        return False
    if origin == "":
        return work.concat is None and can_concat(work.output_type)
    if not isinstance(origin, str) or "." in origin:
        return False
    return origin in work.output_keys if work.concat is None else work.concat is concat_dicts
