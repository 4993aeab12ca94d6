"""The same runs on many machines: Temporal schedules their segments, and PostgreSQL holds them.

Each module imports only from those that are listed before it:

- `workflow`: the Temporal workflow, which sees only ids and times.
- `errors`: how an exception gets from a worker to a client.
- `database`: the fleet's tables, its feed of events, and its limits.
- `fleet`: the connections to both services, and handing a run to a task queue. `schedules` too.
- `client`: waking runs after an event or a cancel. `following`: reading a run's feed.
- `children`: agents and tools that run in another pool.
- `publisher`, `activity`: how a worker drives one segment.
- `executor`, `runner`: all this as the executor of a Runner.
"""

from importlib.util import find_spec

if find_spec("temporalio") is None:
    raise ImportError(
        'TemporalRunner needs temporalio. In a clone of Graphflow, run: pip install ".[temporal]"'
    )

from adk.errors import TemporalError
from adk.temporal.runner import TemporalRunner

__all__ = ["TemporalError", "TemporalRunner"]
