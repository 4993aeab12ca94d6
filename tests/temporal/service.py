"""A throwaway Temporal dev server on loopback."""

import atexit
import functools
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@functools.cache
def temporal_address():
    """Start the server, once in a process."""
    beside_the_tests = Path(__file__).parents[2] / ".venv/temporal/bin"
    program = shutil.which("temporal") or shutil.which("temporal", path=beside_the_tests)
    if program is None:
        pytest.fail("These tests need Temporal's command line, `temporal`, on PATH.", pytrace=False)
    port = free_port()
    options = f"--ip 127.0.0.1 --port {port} --headless --log-level never"
    server = subprocess.Popen(
        [program, "server", "start-dev", *options.split()], stdout=subprocess.DEVNULL
    )
    atexit.register(lambda: (server.kill(), server.wait()))
    ask = [program, "workflow", "count", "--address", f"127.0.0.1:{port}"]
    while subprocess.run(ask, capture_output=True).returncode:
        assert server.poll() is None, "Temporal's dev server did not start"
        time.sleep(0.2)
    return f"127.0.0.1:{port}"
