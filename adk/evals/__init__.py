"""Stored runs as the cases of pydantic-evals, whose data sets, evaluators and reports these use.

`files` and `saving` work without that package, so a server needs no extra to save a case.
"""

from typing import TYPE_CHECKING

from adk.evals.saving import save_case
from graphflow.base.lazy import lazy_exports

if TYPE_CHECKING:
    from adk.evals.running.baseline import regressions
    from adk.evals.running.loading import load_cases
    from adk.evals.running.rehearsing import evaluate
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        evaluate="running.rehearsing",
        load_cases="running.loading",
        regressions="running.baseline",
    )

__all__ = ["evaluate", "load_cases", "regressions", "save_case"]
