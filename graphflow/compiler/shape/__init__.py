"""The graph theory behind the compiler and the scheduler: no values, no types, nothing async."""

from graphflow.compiler.shape.analysis import Shape as Shape
from graphflow.compiler.shape.analysis import analyse as analyse
from graphflow.compiler.shape.wiring import Exit as Exit
from graphflow.compiler.shape.wiring import Fault as Fault
