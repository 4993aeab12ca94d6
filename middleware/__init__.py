"""Stock handlers for ChatModelAgent."""

from middleware.failover import Failover, FailoverAttempt
from middleware.retry import Retry, RetryAttempt, RetryExhaustedError, TryAgain
from middleware.tool_search import ToolSearch

__all__ = [
    "Failover",
    "FailoverAttempt",
    "Retry",
    "RetryAttempt",
    "RetryExhaustedError",
    "ToolSearch",
    "TryAgain",
]
