"""What every store must do, as tests."""

from adk.testing.conformance.blobs import BlobConformance
from adk.testing.conformance.conversations import ConversationConformance
from adk.testing.conformance.finding import FindingConformance
from adk.testing.conformance.items import ItemConformance
from adk.testing.conformance.runs import RunConformance


class StoreConformance(
    RunConformance, FindingConformance, ConversationConformance, BlobConformance, ItemConformance
):
    """Inherit this in a pytest file, and give it a fixture `store` that returns an empty store.

    The tests are async, so mark the class with `pytest.mark.anyio`. They stay in one process:
    how your store learns that an owner has died is for tests of your own.
    """
