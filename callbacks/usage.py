"""Tokens and their cost, by agent and by model."""

import threading
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from graphflow.journal.requests import CallUsage
from graphflow.messages.usage import counts_of
from graphflow.models.costs import Price, UsageTotal
from graphflow.models.spending import counters_of, totals_by_model
from graphflow.runtime.observe.callbacks import StepInfo
from graphflow.telemetry.endings import BaseCallback, StepEnding, enclosing_agent


class UsageHandler(BaseCallback):
    """Adds up the model calls that it sees. Its totals can be read at any time, from any thread.

    Args:
        prices: Prices in place of the list's, by the name that each model was made with.
    """

    def __init__(self, *, prices: Mapping[str, Price] | None = None) -> None:
        super().__init__()
        self._prices = Price.table(prices)
        self._counters: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        self._lock = threading.Lock()

    @property
    def total(self) -> UsageTotal:
        """All calls together."""
        return sum((total for _, _, total in self._priced()), UsageTotal())

    @property
    def by_agent(self) -> dict[str | None, UsageTotal]:
        """Each agent's own calls, without its children's. Calls outside agents are under None."""
        totals: dict[str | None, UsageTotal] = {}
        for agent, _, total in self._priced():
            totals[agent] = totals.get(agent, UsageTotal()) + total
        return totals

    @property
    def by_model(self) -> dict[str, UsageTotal]:
        """Each model's calls."""
        totals: dict[str, UsageTotal] = {}
        for _, model, total in self._priced():
            totals[model] = totals.get(model, UsageTotal()) + total
        return totals

    def _finish(self, info: StepInfo, ending: StepEnding, token: Any) -> None:
        was_stopped = info.kind == "model" and ending.outcome == "cancelled"  # It is still billed.
        if ending.reply is None and not was_stopped:
            return
        usage = None if ending.usage is None else counts_of(ending.usage)
        call = CallUsage(info.name, info.details.get("provider", ""), ending.outcome, usage)
        agent = enclosing_agent(info)
        with self._lock:
            self._counters[agent.name if agent else None].update(counters_of([call]))

    def _priced(self) -> list[tuple[str | None, str, UsageTotal]]:
        # Whole tokens are summed first and priced last, so rounding errors do not pile up.
        with self._lock:
            counted = {agent: dict(counters) for agent, counters in self._counters.items()}
        return [
            (agent, model, total)
            for agent, counters in counted.items()
            for model, total in totals_by_model(counters, self._prices).items()
        ]
