"""What has been spent on each model, as counters that can be stored and summed.

A counter is named as in "input_tokens:my-model". For a provider with a price list, the name also
has all that a list price depends on, as in "input_tokens@anthropic>200000:my-model".
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from datetime import UTC, datetime
from itertools import zip_longest

from graphflow.journal.requests import CallUsage
from graphflow.messages.usage import Usage
from graphflow.models.costs import Price, UsageTotal, cost_of
from graphflow.models.price_list import LISTS, listed_amounts, tier_of

_TOKENS = [field.name for field in fields(Usage)]


def counters_of(calls: Iterable[CallUsage]) -> dict[str, int]:
    """The counters of some calls."""
    usages: defaultdict[str, list[Sequence[int] | None]] = defaultdict(list)
    for model, provider, status, usage in calls:
        if usage is not None or status != "failed":
            rate = f"@{provider}>{tier_of(usage[0] if usage else 0)}" if provider in LISTS else ""
            usages[f"{rate}:{model}"].append(usage)
    counters: dict[str, int] = {}
    for suffix, group in usages.items():
        sums = map(sum, zip_longest(*filter(None, group), fillvalue=0))
        counts = dict(zip(_TOKENS, sums, strict=False), unreported=group.count(None))
        counters |= {name + suffix: count for name, count in counts.items() if count}
        counters[f"calls{suffix}"] = len(group)
    return counters


def totals_by_model(
    counters: Mapping[str, int], prices: Mapping[str, Price]
) -> dict[str, UsageTotal]:
    """What summed counters come to for each model. `prices` take precedence over the list."""
    totals: defaultdict[str, UsageTotal] = defaultdict(UsageTotal)
    for model, rate, counts in _grouped(counters):
        usage = Usage(*(counts[name] for name in _TOKENS))
        cost = cost_of(usage, prices.get(model) or _list_price(model, rate))
        totals[model] += UsageTotal(
            calls=counts["calls"], unreported=counts["unreported"], usage=usage, cost=cost
        )
    return dict(totals)


def total_of(counters: Mapping[str, int], prices: Mapping[str, Price]) -> UsageTotal:
    """What summed counters come to."""
    return sum(totals_by_model(counters, prices).values(), UsageTotal())


def _grouped(counters: Mapping[str, int]) -> Iterator[tuple[str, str, Counter[str]]]:
    groups: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for key, count in counters.items():
        counter, _, model = key.partition(":")
        name, _, rate = counter.partition("@")
        groups[model, rate][name] = count
    return ((model, rate, counts) for (model, rate), counts in sorted(groups.items()))


def _list_price(model: str, rate: str) -> Price | None:
    provider, _, tier = rate.partition(">")
    amounts = listed_amounts(provider, model, int(tier or 0), datetime.now(UTC).date())
    return None if amounts is None else Price(**amounts)
