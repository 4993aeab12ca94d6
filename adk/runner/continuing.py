"""The journal that replaces a run's own when it calls `ctx.continue_as_new`.

It starts as a new run's would, with the carried value as its input. One "continued" record then
holds all that has to outlast the deleted records: the usage so far, the events that nobody has
taken, and where the run stands in the store. The store's positions go on counting, so that a reader
cannot take the new records for those that it has read.
"""

import os
from typing import Any

from adk.runner.lease import counters_in
from adk.runner.target import Target
from graphflow.journal.blobs import Blobs
from graphflow.journal.log import RunLog
from graphflow.journal.records import ContinuedRecord, EventMessage
from graphflow.journal.writer import first_records
from graphflow.messages.usage import Usage, counts_of

_KEPT_ANSWERS = 32
"""How many of the latest answers and refusals are kept, to reply to a sender who asks again."""


def continued_journal(
    target: Target,
    log: RunLog,
    value: Any,
    usage: Usage,
    inbox_length: int,
    unread: dict[int, EventMessage],
) -> tuple[list[bytes], Blobs]:
    """The records that replace all those of `log`, and their blobs.

    `unread` has the events that no interrupt has taken, by their indexes in the inbox.
    """
    continued: ContinuedRecord = {
        "type": "continued",
        "key": os.urandom(16).hex(),
        "count": log.times_continued + 1,
        "began_with": log.first_input_digest,
        "offset": log.next_position,
        "letters": inbox_length,
    }
    if unread:
        continued["events"] = [*unread.items()]
    if usage != Usage():
        continued["usage"] = counts_of(usage)
    if counters := counters_in(log):
        continued["counters"] = counters
    if answered := [(id, digests) for id, digests in log.answer_digests.items() if digests]:
        continued["answered"] = dict(answered[-_KEPT_ANSWERS:])
    if log.refusals:
        continued["refusals"] = dict([*log.refusals.items()][-_KEPT_ANSWERS:])
    return first_records(
        target.name,
        target.work.kind,
        value,
        codec=target.inputs,
        at=log.start["at"],
        conversation_id=None,
        options=log.call_options,
        parent=None,
        session=log.last_session or None,
        key=log.start["key"],
        further=[continued],
    )
