import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

COMMAND = Path(sys.executable).with_name("graphflow")


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def finish(*arguments, stdin=b"", **options):
    """Run the installed command to its end."""
    done = subprocess.run([COMMAND, *arguments], input=stdin, capture_output=True, **options)
    return Outcome(done.returncode, done.stdout.decode(), done.stderr.decode())


class Process:
    """The installed command on a terminal of its own."""

    def __init__(self, *arguments, **options):
        self._terminal, theirs = os.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.child = subprocess.Popen([COMMAND, *arguments], **streams, **options)
        os.close(theirs)
        self._shown, self._read_to = b"", 0

    @property
    def shown(self):
        return self._shown.decode().replace("\r\n", "\n")

    def expect(self, text):
        """Wait for text that follows what was expected before, and return what came between."""
        while (at := self._shown.find(text.encode(), self._read_to)) < 0:
            assert self._read(), f"{text!r} never came, in:\n{self.shown}"
        start, self._read_to = self._read_to, at + len(text.encode())
        return self._shown[start:at].decode()

    def type(self, text):
        os.write(self._terminal, text.encode())

    def wait(self):
        while self._read():
            pass
        return self.child.wait()

    def close(self):
        self.child.kill()
        self.child.wait()
        os.close(self._terminal)

    def _read(self):
        with suppress(OSError):  # Linux reports a terminal's end as an error.
            self._shown += (data := os.read(self._terminal, 65536))
            return data
        return b""
