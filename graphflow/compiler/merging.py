"""The type of several values that arrive together."""

from collections.abc import Mapping, Sequence
from typing import Any, Never

from graphflow.base.hints import listed
from graphflow.compiler.dicts import keys_of, made_dict
from graphflow.compiler.flow import Flow
from graphflow.compiler.parts import Plain
from graphflow.compiler.problems import Report
from graphflow.compiler.structure import Structure, Vertex
from graphflow.scheduler.joins import MergeByKey, Wholes
from graphflow.scheduler.stages import Convert
from graphflow.typecheck import Field, Fit, arguments_as, describe, fits, members, substitute, union
from graphflow.typecheck.fields import extra_items

Sources = Mapping[Vertex, Any]
"""The type that each source gives."""


class Merging:
    """The values of some sources, as one input of a node."""

    def __init__(
        self, structure: Structure, vertex: Vertex, sources: Sources, report: Report
    ) -> None:
        self._certainty, self._vertex, self._sources = structure.certainty, vertex, sources
        self._names = [source.name for source in sources]
        giver = f"merging {listed(self._names)}"
        self._flow = Flow(report, vertex.spec.site, (*self._names, vertex.name), giver, Never)

    def by_function(self, merge: Plain) -> Flow:
        """They are joined by the node's `merge=`."""
        flow = self._flow
        fields = {each.name: Field(tp, self._surely([each])) for each, tp in self._sources.items()}
        flow.type = made_dict(fields)
        bindings = flow.bindings(merge.takes[0])
        flow.require(merge.takes[0], f"{merge.name}()")
        flow.stages[:] = [Wholes(), *flow.stages, Convert(merge.fn)]
        flow.giver = f"{merge.name}(), the merge of {self._vertex.name!r},"
        flow.type = substitute(merge.returns, bindings)
        return flow

    def by_key(self, *, in_chunks: bool) -> Flow:
        """They have to be dicts. Read `in_chunks`, any chunk may lack any key."""
        flow, node = self._flow, self._vertex.name
        flow.stages.append(MergeByKey(node))
        verdicts = {each: fits(tp, Mapping[Any, Any]) for each, tp in self._sources.items()}
        for wanted in (Fit.NO, Fit.MAYBE):
            odd = next((each for each, fit in verdicts.items() if fit is wanted), None)
            if odd is None:
                continue
            types = tuple(self._sources.values())
            message = (
                f"{node!r} can get values from {listed(self._names)} at once. Only dicts merge by "
                f"themselves, and {odd.name!r} gives {describe(self._sources[odd])}."
            )
            if wanted is Fit.MAYBE:
                flow.doubt(message, types)
                continue
            owner = "the Graph" if node == "END" else repr(node)
            hint = f"Give {owner} a merge= function, or give each source an output_key=."
            flow.report.add("missing-merge", flow.site, message, hint, flow.nodes, types)
            return flow
        flow.type = self._merged_type(in_chunks=in_chunks)
        return flow

    def _merged_type(self, *, in_chunks: bool) -> Any:
        types: dict[str, list[Any]] = {}
        givers: dict[str, list[Vertex]] = {}
        others: list[tuple[Any, ...]] = []
        for source, tp in self._sources.items():
            for member in members(tp) if tp is not Never else ():
                keys = keys_of(member)
                if keys is None:
                    others.append(arguments_as(member, Mapping) or (Any, Any))
                elif (extra := extra_items(member)) is not None:
                    others.append((str, extra))
                for key, field in (keys or {}).items():
                    types.setdefault(key, []).append(field.type)
                    if field.required and len(members(tp)) == 1:
                        givers.setdefault(key, []).append(source)
        for key, sources in givers.items():
            self._refuse_shared(key, sources)
        if Never in self._sources.values():
            return Never
        if any(key_type is not str for key_type, _ in others):
            key_types = [str] * bool(types) + [key_type for key_type, _ in others]
            values = [tp for each in types.values() for tp in each] + [tp for _, tp in others]
            return dict[union(key_types), union(values)]  # type: ignore[misc]
        fields = {
            key: Field(union(each), not in_chunks and key in givers and self._surely(givers[key]))
            for key, each in types.items()
        }
        return made_dict(fields, union(tp for _, tp in others) if others else None)

    def _surely(self, sources: Sequence[Vertex]) -> bool:
        return self._certainty.surely([each.index for each in sources], self._vertex.index)

    def _refuse_shared(self, key: str, sources: Sequence[Vertex]) -> None:
        flow, node = self._flow, self._vertex.name
        for count, source in enumerate(sources):
            for other in sources[:count]:
                if not self._certainty.exclusive(source.index, other.index):
                    message = f"{other.name!r} and {source.name!r} both send {key!r} to {node!r}."
                    hint = f"Rename one of the keys, or give {node!r} a merge= function."
                    site, nodes = (
                        self._vertex.sources[source.index],
                        (other.name, source.name, node),
                    )
                    flow.report.add("merge-conflict", site, message, hint, nodes)
                    return
