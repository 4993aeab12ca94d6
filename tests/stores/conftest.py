from functools import partial

import pytest

from adk.stores import PostgresStore, SQLiteStore
from tests.services import new_schema, postgres_server, postgres_url  # noqa: F401


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def open_store(request, tmp_path):
    """Makes store objects on one database. It can be pickled, for another process."""
    if request.param == "sqlite":
        return partial(SQLiteStore, tmp_path / "runs.db")
    return partial(PostgresStore, request.getfixturevalue("postgres_url"), schema=new_schema())


@pytest.fixture
async def empty_size(tmp_path_factory):
    """The bytes of an open SQLite store's files while it has no runs and an empty log."""
    folder = tmp_path_factory.mktemp("empty")
    store = SQLiteStore(folder / "runs.db")
    await store.delete_user("nobody")  # This empties the log.
    size = sum(path.stat().st_size for path in folder.iterdir())
    assert size < 82_000
    return size
