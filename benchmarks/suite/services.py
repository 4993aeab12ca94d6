"""The servers and the scratch folder that the workloads share. Their CPU time is not counted."""

import tempfile
from contextlib import contextmanager
from typing import NamedTuple

from benchmarks.suite.server import loopback_server
from benchmarks.suite.workloads import KINDS


class Services(NamedTuple):
    """Where each is. A server that no chosen workload needs is not started."""

    folder: str
    chat: str
    postgres: str = ""
    pgvector: str = ""
    temporal: str = ""


@contextmanager
def services_for(kinds):
    """All start at once, so that a missing program stops the benchmark before it has begun."""
    needs = {need for kind in kinds for need in KINDS[kind].needs.split()}
    with tempfile.TemporaryDirectory() as folder, loopback_server() as chat:
        yield Services(folder, chat.base_url, **{need: _start(need) for need in needs})


def _start(name):
    """It is the tests' server, which stops when this process ends."""
    from tests.services import pgvector_server, shared_server
    from tests.temporal.service import temporal_address

    if name == "temporal":
        return temporal_address()
    server = pgvector_server() if name == "pgvector" else shared_server()
    server.execute("ALTER SYSTEM SET fsync = on")  # The tests do without it.
    server.execute("SELECT pg_reload_conf()")
    return server.url
