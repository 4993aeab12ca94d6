"""Observers of runs: traces and metrics, logs, costs, and a tree on the console."""

from callbacks.console import ConsoleHandler
from callbacks.logs import LoggingHandler
from callbacks.usage import UsageHandler
from graphflow.models.costs import Price, UsageTotal
from graphflow.runtime.observe.callbacks import CallbackHandler, StepInfo, add_global_handlers
from graphflow.telemetry.handler import OpenTelemetryHandler

__all__ = [
    "CallbackHandler",
    "ConsoleHandler",
    "LoggingHandler",
    "OpenTelemetryHandler",
    "Price",
    "StepInfo",
    "UsageHandler",
    "UsageTotal",
    "add_global_handlers",
]
