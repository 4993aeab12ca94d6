import pytest

from adk.stores import MemoryStore
from adk.testing import StoreConformance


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


async def test_the_suite_fails_a_store_that_ignores_tokens():
    class Unfenced(MemoryStore):
        def _owned(self, lease):
            return self._run(lease.checkpoint_id)

    with pytest.raises(AssertionError, match="expected RunConflictError"):
        await StoreConformance().test_a_void_lease_changes_nothing(Unfenced())
