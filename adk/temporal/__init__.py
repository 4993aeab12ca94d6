"""The same runs on many machines: Temporal drives them, and PostgreSQL holds them."""

from importlib.util import find_spec

if find_spec("temporalio") is None:
    raise ImportError(
        'TemporalRunner needs temporalio. In a clone of Graphflow, run: pip install ".[temporal]"'
    )

from adk.errors import TemporalError
from adk.temporal.runner import TemporalRunner

__all__ = ["TemporalError", "TemporalRunner"]
