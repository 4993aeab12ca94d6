"""The graph theory behind the compiler and the scheduler: no values, no types, nothing async."""

from graphflow.shape.analysis import Shape as Shape
from graphflow.shape.analysis import analyse as analyse
from graphflow.shape.wiring import Exit as Exit
from graphflow.shape.wiring import Fault as Fault
