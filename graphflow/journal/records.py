"""The type of everything that a run stores. docs/storage-format.md is the reference.

The keys are the stored ones, so none may be renamed. Times are milliseconds since 1970.

docs/architecture.md says how to add a kind of record.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

from graphflow.values.delta import Data, Delta

Status = Literal["queued", "running", "interrupted", "completed", "cancelled", "failed", "crashed"]
"""A "queued" run waits for a worker. A "crashed" one was never released, and its owner is dead."""
UNFINISHED: tuple[Status, ...] = ("queued", "running", "interrupted", "crashed")
STOPPED: tuple[Status, ...] = ("cancelled", "failed")

MESSAGE_KINDS = ("reply", "result")
"""The steps whose results a run's "end" record can refer to, in place of storing them again."""

InterruptKind = Literal["input", "approval", "unknown_outcome", "timer", "event"]
Choice = Literal["keep", "new"]
OnChanged = Choice | Mapping[str, Choice]
"""What to do with stored steps that the code no longer matches: with all, or by address."""


# A model's request.

StoredPlace = int | Sequence[int | str]
"""A record's position, which stands for its value, or that and a path into the record."""
Piece = StoredPlace | dict[str, Any]
"""The place of a message, or the start and stop of a slice of "base" or "joined"."""


class StoredRequest(TypedDict, total=False):
    """What a model was asked. It has either `added` or `messages`."""

    base: int
    """The position of the record whose request this one changes."""
    added: Sequence[StoredPlace]
    """The messages that follow all those of the base."""
    messages: list[Piece]
    setup: StoredPlace
    """The model, its tools and its options, unless they are those of the base."""


class SentRecord(TypedDict):
    """The messages, tools and setups of the next request that no earlier record holds."""

    type: Literal["sent"]
    value: list[Data]


class Shown(TypedDict, total=False):
    """What clients see in place of a record's input, value or info, if its type hides a part."""

    shown: Data
    """In the store, if the record has a "base", this is a delta on the "shown" of that one."""


# Records about one step.


class Totals(TypedDict, total=False):
    """What happened in and beneath a step, which a replay has to count without going in."""

    usage: Sequence[int]
    """The fields of a Usage."""
    updated: int
    """The version of the cells after the last update."""


class Identity(TypedDict, total=False):
    """What a step is matched by on replay. Only its first record has these."""

    digest: str
    """Of its input."""
    ahead_of: str
    """The stored sibling that was set aside for it, and whose place in the order it takes."""
    after: str
    """The name of the sibling that it followed, if that is not the one before it in the journal."""
    traits: dict[str, str]
    """A digest for each class of objects that `digest` leaves out."""
    varies: list[str]
    """Those of the traits whose objects have differed from step to step."""
    code: int
    """A fingerprint of which function or component it ran. It only serves to notice a swap."""
    key_order: str
    """A digest of the order of the dicts among its arguments, which `digest` leaves out. A later
    record has it too, if the step was resumed with another order."""


Source = str | list[str]
"""The step of the same graph whose result is a step's input, or those whose results it is made of.
Each is the last part of an address, and is empty for the graph's own input."""


class Annotations(Identity, Shown, total=False):
    """Facts that only some steps' records have."""

    given: int
    """A fingerprint, for `check(rerun=True)`: of a model's instruction and tools, and in format 1
    of a step's input."""
    version: int
    """The version of the cells that the step's snapshots show."""
    gated: bool
    """The graph has a static interrupt after this node."""
    source: Source | None
    """For a graph's step. None says that each step of the graph gets the last one's result."""
    built: str
    """A digest of that step's input, if that was merged or picked from its sources."""
    actor: str
    """Who answered the interrupt."""
    answered: str
    """The digest of that answer as it was sent, before its type's validators changed it."""
    letter: int
    """The index in the inbox of the event that the step took."""
    request: StoredRequest
    attempts: bool
    """Its attempts have records of their own. Otherwise this one stands for the only attempt."""
    chunks: Data
    """How a stream's joined value splits into its chunks. None if nothing read them."""
    consumers: list[str]
    """Only of a stream that was cut short: the steps that may be given that part of it."""
    read: int
    """How many chunks the step took from a stream that its caller reads."""
    moved: dict[str, int | None]
    """The objects that the step read on in, by class. For a file, the position where it stopped."""


class ShownStart(TypedDict, total=False):
    """What it takes to show a step that a crash cut off.

    A child that the runtime adds only to mark a start, as a tool has, names the `step` to show.
    """

    at: int
    kind: str
    step: str


class StartedFields(Annotations, ShownStart, total=False):
    """What a "started" record may say."""

    cut_off: int
    """The milliseconds that the caller had run when its own time limit cancelled the step."""
    steps: list[str]
    """For a fan-out that failed or was cut off: its arms or items, by address in its parent."""
    order: Data
    """For streams that are merged, the name of each chunk's source, in order of arrival."""
    for_user: bool
    """For a tool's attempt: the run's user may say what came of it."""
    arguments: dict[str, Data]
    """For a tool's attempt: its arguments, with secrets masked, to show with an unknown outcome."""
    # The rest are for a step that runs as a child run.
    pool: str
    run: str
    """The child run's id."""
    length: int
    """The length of the child's journal when the parent last paused."""
    failure_told: bool
    """The child's failure has been raised in the parent."""
    edit: dict[str, Any] | None
    """The arguments that a person gave the child, if it is a tool."""
    answer: Data
    """An answer that is on its way to the child."""
    classes: list[str] | None
    """The classes in that answer, or None if it is JSON."""


class StartedRecord(StartedFields):
    """A step began. Only steps whose start matters to a replay have one."""

    type: Literal["started"]
    address: str


class DoneRecord(Totals, Annotations):
    """A step returned."""

    type: Literal["done"]
    address: str
    kind: str
    at: int
    ms: NotRequired[int]
    value: Data
    """In the store, a large one may instead be a "delta" on the value at position "base"."""


class ExceptionData(TypedDict):
    """What it takes to make a copy of an exception."""

    classes: list[str]
    """Its class and that one's bases, each as "module:qualified name"."""
    message: NotRequired[str]
    """The whole of it, if the record has only its beginning."""
    attributes: NotRequired[dict[str, Data]]
    """With no "args" here or in `withheld`, its one argument is its message."""
    withheld: NotRequired[list[str]]
    """The names of the attributes that are not stored."""
    members: NotRequired[list["Failure"]]
    """Of an ExceptionGroup."""
    problems: NotRequired[list[dict[str, Data]]]
    """The `errors()` of a pydantic ValidationError."""
    status_code: NotRequired[int]
    """Of the HTTP response that it holds."""


class Failure(TypedDict):
    """An exception as it is stored."""

    error: Sequence[str]
    """The name of its class, and its message."""
    exception: NotRequired[ExceptionData]
    """Format 1 has none, and its failures are plain StepErrors."""


class FailedRecord(Totals, Annotations, Failure):
    """A step raised, and the code caught that and went on."""

    type: Literal["failed"]
    address: str
    kind: str
    at: int


class UpdateRecord(TypedDict):
    """A cell changed. The session's first values have no address."""

    type: Literal["update"]
    address: NotRequired[str]
    cell: str
    delta: Delta


class AskedRecord(Shown, Identity):
    """An interrupt opened. The "done" record at the same address holds its answer."""

    type: Literal["asked"]
    address: str
    id: str
    kind: InterruptKind
    at: int
    info: Data
    schema: NotRequired[dict[str, Any]]
    wake_at: NotRequired[int]
    for_user: NotRequired[bool]
    """The run's user may answer it, and not only staff."""


class WaitingRecord(Totals):
    """A step paused, and there is no point in entering it until one of these interrupts is due."""

    type: Literal["waiting"]
    address: str
    ids: list[str]
    """In the store, as with "waits", a pair stands for a range of the last such list."""


class SkippedRecord(Shown):
    """An interrupt passed over an event of the wrong type."""

    type: Literal["skipped"]
    address: str
    letter: int
    at: NotRequired[int]
    reason: NotRequired[str]
    value: NotRequired[Data]
    kept: NotRequired[bool]
    """The event was not sent to this interrupt, so a later one may take it."""


class ChangedFields(TypedDict, total=False):
    """What a "changed" record may say besides its choice."""

    digest: str
    """With "keep", the input that the step now belongs to."""
    consumers: list[str]
    """With "keep", all the steps that may now be given a stream that was cut short."""
    traits: dict[str, str]
    varies: list[str]


class ChangedRecord(ChangedFields):
    """A resume said what to do with a stored step that the code no longer matches."""

    type: Literal["changed"]
    address: str
    choice: Choice


Outcome = DoneRecord | FailedRecord
RecordOfStep = (
    StartedRecord
    | DoneRecord
    | FailedRecord
    | UpdateRecord
    | AskedRecord
    | WaitingRecord
    | SkippedRecord
    | ChangedRecord
)


# Records that are shown, and never replayed.


class AttemptFields(TypedDict):
    """How a try at a step ended."""

    step: str
    status: Literal["completed", "failed", "cancelled", "crashed"]
    at: int
    ms: NotRequired[int]
    error: NotRequired[Sequence[str]]
    usage: NotRequired[Sequence[int]]
    request: NotRequired[StoredRequest]


class AttemptRecord(AttemptFields):
    """One of the attempts of a step that is retried, or whose model is asked by handlers."""

    type: Literal["attempt"]


class UnfinishedRecord(AttemptFields):
    """A step ended with no result. Unless a "failed" record follows, a resume runs it again."""

    type: Literal["unfinished"]
    kind: str
    attempts: NotRequired[bool]
    source: NotRequired[Source | None]
    built: NotRequired[str]
    """These three are as in a "done" record."""


ShownRecord = SentRecord | AttemptRecord | UnfinishedRecord


# Records from which the turn of a run that has not completed is read.


class SaidRecord(TypedDict):
    """The messages that the turn has in place of a step's result."""

    type: Literal["said"]
    step: str
    value: Data


class InputCheckRecord(TypedDict):
    """An agent's handlers have yet to pass the run's input, or have passed it."""

    type: Literal["input_check"]
    step: str
    passed: bool


class CrashedRecord(TypedDict):
    """Steps may have been under way here that have no record."""

    type: Literal["crashed"]


# Records about the whole run.


class StoredOption(TypedDict):
    """A call option. One that may hold a secret, or cannot be stored, has no `value`."""

    path: str
    name: str
    """Of its class."""
    value: NotRequired[Data]


class StartRecord(Shown):
    """The first record of every run."""

    type: Literal["start"]
    format: int
    key: str
    """Random. The run's idempotency keys and interrupt ids derive from it."""
    at: int
    target: str
    kind: str
    input: Data
    conversation: NotRequired[str]
    parent: NotRequired[str]
    """The run that this one is a step of, and whose usage includes this one's."""
    options: NotRequired[list[StoredOption]]


class OptionsRecord(TypedDict):
    """A resume changed the run's call options. These are all that it has from now on."""

    type: Literal["options"]
    options: list[StoredOption]


class RenamedRecord(TypedDict):
    """A resume said that the run's target now has this name."""

    type: Literal["renamed"]
    target: str


class JoinedRecord(TypedDict):
    """How much of its conversation the run starts from."""

    type: Literal["joined"]
    entries: int
    last: NotRequired[str]
    """The checksum of the last of those entries."""


class TraceRecord(TypedDict):
    """The trace that a resume links to."""

    type: Literal["trace"]
    context: dict[str, str]


ForkRecord = TypedDict("ForkRecord", {"type": Literal["fork"], "key": str, "from": str})
"""The records before this one are a copy of another run's. The fork has a `key` of its own."""


class ContinuedRecord(TypedDict):
    """The run's function has started afresh. This is what is left of the records before."""

    type: Literal["continued"]
    key: str
    """Random. The idempotency keys and interrupt ids derive from it from now on."""
    count: int
    """How often the run has continued, this time included."""
    began_with: str
    """The digest of the run's first input, by which a repeated start is known."""
    offset: int
    """The position in the store of this journal's first record."""
    letters: int
    """The index of the first inbox message that is kept."""
    events: NotRequired[Sequence[tuple[int, "EventMessage"]]]
    """The earlier events that no interrupt has taken, each with its index."""
    usage: NotRequired[Sequence[int]]
    counters: NotRequired[dict[str, int]]
    """The store's sums of what the run has spent."""
    answered: NotRequired[dict[str, list[str]]]
    """By the ids of their interrupts, the digests of the latest answers."""
    refusals: NotRequired[dict[str, str]]
    """By the ids of their inbox messages, why the latest refused answers were refused."""


class AdoptedRecord(TypedDict):
    """A worker took the run over after a crash."""

    type: Literal["adopted"]
    count: int


class RefusedRecord(TypedDict):
    """The answers of a resume were refused: an inbox message's, or else the segment's own."""

    type: Literal["refused"]
    id: NotRequired[str]
    reason: NotRequired[str]


class ResumeRequest(TypedDict):
    """What a resume asked for, kept until a worker takes the queued run."""

    answers: dict[str, Data]
    classes: NotRequired[dict[str, list[str]]]
    """The classes in each answer that is no JSON."""
    actor: str | None
    timeout: float | None
    before: NotRequired[Status]
    """The status that the resume found, which the run gets back if its code no longer fits."""
    on_changed: NotRequired[OnChanged]
    options: NotRequired[list[StoredOption]]


class EndFields(TypedDict, total=False):
    """What an "end" record may say besides its status and time."""

    letters: int
    """How many inbox messages the owner had read."""
    usage: Sequence[int]
    waits: list[str]
    """The ids of the open interrupts."""
    error: Sequence[str]
    exception: ExceptionData
    request: ResumeRequest
    stop_reason: str
    messages: Data


class EndRecord(EndFields):
    """An owner released the run. Each segment that does not crash ends with one."""

    type: Literal["end"]
    status: Status
    at: int


Record = (
    RecordOfStep
    | ShownRecord
    | SaidRecord
    | InputCheckRecord
    | CrashedRecord
    | StartRecord
    | OptionsRecord
    | RenamedRecord
    | JoinedRecord
    | TraceRecord
    | ForkRecord
    | ContinuedRecord
    | AdoptedRecord
    | RefusedRecord
    | EndRecord
)


# Items that are stored beside the journal.


class EventMessage(TypedDict):
    """An event in a run's inbox."""

    event: str
    value: Data
    classes: NotRequired[list[str]]
    """The classes in the value, unless it is JSON."""
    at: int
    waits: NotRequired[list[str]]
    """The ids of the interrupts that were open for it when it was sent."""


class AnswerMessage(TypedDict):
    """The answers of a resume that found the run going on."""

    id: str
    answers: dict[str, Data]
    classes: NotRequired[dict[str, list[str]]]
    actor: str | None


class CancelMessage(TypedDict):
    """A request in a run's inbox that it stop: "now", or at the named safe point."""

    cancel: str
    timeout: float | None


class ConversationEntry(TypedDict):
    """What one run added to its conversation, or a rewind."""

    format: int
    messages: Data
    run: NotRequired[str]
    """The run's key. A rewind has a random one, so that no two entries are the same."""
    checkpoint_id: NotRequired[str]
    """The run's id, which leads from a turn to its run without a look at every journal."""
    stopped: NotRequired[bool]
    """The run was cancelled or has failed."""
    replaces: NotRequired[list[int]]
    """The indexes of the entries that the run left when it stopped before."""
    rewind: NotRequired[tuple[int, int]]
    """An entry's index, and how many of its messages stay. All later messages are dropped."""
    found: NotRequired[dict[str, Data]]
    """Beside a `context` that refers to no earlier entry, the cells that the run started from."""
    context: NotRequired[Data]
    """The condensed history that the next run starts from, unless others ended meanwhile."""
    cells: NotRequired[dict[str, Delta]]
    """How the run changed the lasting cells, as the first `after` entries had left them."""
    after: NotRequired[int]


class StoredMemory(TypedDict):
    """One of a user's memories. Its key and its expiry are those of its item in the store."""

    format: int
    text: str
    at: int


class StoredFeedback(TypedDict):
    """One person's feedback on a run. The key of its item in the store says whose it is."""

    format: int
    score: float
    comment: str
    at: int
