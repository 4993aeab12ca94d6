"""The graph theory behind the compiler and the scheduler: no values, no types, nothing async."""

from graphflow.shape.analysis import Shape as Shape
from graphflow.shape.analysis import analyse as analyse
from graphflow.shape.wiring import END as END
from graphflow.shape.wiring import START as START
from graphflow.shape.wiring import Fault as Fault
from graphflow.shape.wiring import NodeExit as NodeExit
