"""What the journal says about each step, as a tree that replay walks down."""

from collections.abc import Iterable, Iterator

from graphflow.journal.records import Record


class Past:
    """What is known of one step from before this attempt at it."""

    outcome: Record | None = None
    """Its "done" or "failed" record."""
    started: Record | None = None
    asked: Record | None = None
    waiting: Record | None = None
    """Set while nothing beneath it has moved since it paused."""

    def __init__(self, *, stored: bool = False, order: int = 0) -> None:
        self.children: dict[str, Past] = {}
        self.order = order
        """Its place among its siblings in the journal."""
        self.stored = stored
        """It comes from the store, not from an earlier try in this process."""

    @classmethod
    def of(cls, records: Iterable[Record]) -> "Past":
        """Build the tree of a journal. The run's target is the root's only child."""
        root = cls(stored=True)
        for record in records:
            if "address" in record:
                past = root
                for segment in record["address"].split("/"):
                    if segment not in past.children:
                        past.children[segment] = cls(stored=True, order=len(past.children))
                    past = past.children[segment]
                    past.waiting = None
                past.note(record)
        return root

    def note(self, record: Record) -> None:
        """Take in a record of this step."""
        match record["type"]:
            case "done" | "failed":
                self.outcome = record
            case "started":
                self.started = record
            case "asked":
                self.asked = record
            case "waiting":
                self.waiting = record

    def open_questions(self) -> Iterator[Record]:
        """Yield the "asked" records beneath this step that still wait for an answer."""
        if self.outcome is None:
            if self.asked is not None:
                yield self.asked
            for child in self.children.values():
                yield from child.open_questions()
