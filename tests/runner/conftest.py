"""Every test here gets its runners from `make_runner`, so one suite serves each kind of runner."""

from functools import partial

import pytest

from adk import MemoryStore, Runner, SQLiteStore
from adk.stores import PostgresStore
from graphflow.testing import FakeClock
from tests.services import new_schema, postgres_url  # noqa: F401


@pytest.fixture
def clock():
    return FakeClock()


SERVICES = [pytest.param(name, marks=pytest.mark.services) for name in ("postgres", "temporal")]


@pytest.fixture(params=["memory", "sqlite", *SERVICES])
def make_runner(request, tmp_path, clock):
    """`make_runner(target)`. One test's runners share their runs, as the processes of an app do."""
    if request.param == "memory":
        yield partial(Runner, store=MemoryStore(), clock=clock)
        return
    if request.param == "sqlite":
        new_store = partial(SQLiteStore, tmp_path / "runs.db", fsync=False)
    else:
        url = request.getfixturevalue("postgres_url")
        new_store = partial(PostgresStore, url, schema=new_schema(), pool_size=1)
    stores, new_runner = [], Runner
    if request.param == "temporal":
        if mark := request.node.get_closest_marker("in_one_process"):
            pytest.skip(*mark.args)
        from tests.temporal.served import Served

        new_runner = partial(Served, [])

    def make(target):
        stores.append(new_store())
        return new_runner(target, store=stores[-1], clock=clock)

    yield make
    for store in stores:
        store.close()
