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
