"""Stock handlers for ChatModelAgent."""

from middleware.agents_md import AgentsMd
from middleware.failover import Failover, FailoverAttempt
from middleware.retry import Retry, RetryAttempt, RetryExhaustedError, TryAgain
from middleware.skills import Skills
from middleware.tool_search import ToolSearch

__all__ = [
    "AgentsMd",
    "Failover",
    "FailoverAttempt",
    "Retry",
    "RetryAttempt",
    "RetryExhaustedError",
    "Skills",
    "ToolSearch",
    "TryAgain",
]
