import pytest

from adk import Runner
from adk.stores import MemoryStore, PostgresStore, SQLiteStore, Store
from adk.testing import CrashingStore, StoreConformance
from graphflow import DefinitionError


class TestMemoryStore(StoreConformance):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestSQLStores(StoreConformance):
    @pytest.fixture
    def store(self, open_store):
        store = open_store()
        yield store
        store.close()


def test_a_store_can_be_told_from_other_objects():
    postgres = PostgresStore("postgresql://127.0.0.1/db")
    for store in (MemoryStore(), SQLiteStore("runs.db"), postgres, CrashingStore(before=1)):
        assert isinstance(store, Store)
    assert not isinstance("runs.db", Store)


async def test_the_suite_fails_a_store_that_ignores_tokens():
    class Unfenced(MemoryStore):
        async def claim(self, checkpoint_id):
            self.newest, before = await super().claim(checkpoint_id)
            return self.newest, before

        async def append(self, lease, *arguments):
            await super().append(getattr(self, "newest", lease), *arguments)

    with pytest.raises(AssertionError, match="expected RunConflictError"):
        await StoreConformance().test_a_void_lease_changes_nothing(Unfenced())


def test_a_store_that_lacks_a_method_is_told_which():
    class Incomplete(MemoryStore):
        blobs = delete_user = None

    with pytest.raises(DefinitionError, match="lacks the methods blobs, delete_user of"):
        Runner(str.upper, store=Incomplete())
