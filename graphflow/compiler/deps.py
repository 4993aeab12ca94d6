"""Whether one `deps` could serve all the nodes of a graph."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from typing_extensions import is_protocol

from graphflow.compiler.parts import NodeParts, works_of
from graphflow.compiler.problems import ProblemReport
from graphflow.compiler.structure import Structure
from graphflow.runtime.core.needed_deps import needed_deps
from graphflow.typecheck import Fit, class_of, describe, fits, members
from graphflow.values.classes import subclasses


def check_deps(structure: Structure, parts: Sequence[NodeParts], report: ProblemReport) -> None:
    """Report a node that needs deps of a type that is unrelated to an earlier node's."""
    known: list[tuple[str, Any]] = []
    for vertex, site, work in works_of(structure.vertices, parts):
        for _, wanted in needed_deps(work):
            rival = next((need for need in known if _are_unrelated(need[1], wanted)), None)
            if rival is not None:
                message = (
                    f"{vertex.name!r} needs the deps {describe(wanted)}, but {rival[0]!r} "
                    f"needs {describe(rival[1])}."
                )
                hint = "A run has one deps. Put both in one dataclass, and have each take that."
                nodes, types = (rival[0], vertex.name), (rival[1], wanted)
                report.add("deps-mismatch", site, message, hint, nodes, types)
            elif all(tp != wanted for _, tp in known):
                known.append((vertex.name, wanted))


def _are_unrelated(first: Any, second: Any) -> bool:
    if fits(first, second) is not Fit.NO or fits(second, first) is not Fit.NO:
        return False
    classes = product(map(class_of, members(first)), map(class_of, members(second)))
    return not any(_may_overlap(a, b) for a, b in classes if a and b)


def _may_overlap(a: type, b: type) -> bool:
    """Whether one value could be of both: by its attributes, its keys, or a common subclass."""
    if is_protocol(a) or is_protocol(b) or a is b is dict:
        return True
    return a is not b and any(b in cls.__mro__ for cls in subclasses(a))
