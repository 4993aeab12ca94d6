"""Who is alive: an owner locks the byte at its token, in an empty file beside the database.

The system drops a process's locks when it dies, and no child inherits them. So a death shows at
once, without pids or timeouts, and giving a run up needs no room on the disk.
"""

import errno
import os
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, byte: int, *, shared: bool = False) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _unlock(descriptor: int, byte: int) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int, byte: int, *, shared: bool = False) -> None:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.lockf(descriptor, kind | fcntl.LOCK_NB, 1, byte)

    def _unlock(descriptor: int, byte: int) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, byte)


@dataclass(eq=False)
class _LockFile:
    """A process opens the file once: it cannot see its own locks, and any close drops them all."""

    descriptor: int
    stat: os.stat_result
    users: int = 0
    held: dict[str, "Owners"] = field(default_factory=dict)  # by token


_files: list[_LockFile] = []
_mutex = threading.Lock()


class Owners:
    """One store's use of the lock file."""

    def __init__(self, path: Path, mode: int) -> None:
        with _mutex:
            self._file = _already_open(path) or _open(path, mode)
            self._file.users += 1

    def hold(self, token: str) -> None:
        """Show the owner of this token as alive."""
        with _mutex:
            if token not in self._file.held:
                _lock(self._file.descriptor, int(token))
                self._file.held[token] = self

    def release(self, token: str) -> None:
        """Show the owner of this token as dead, for good."""
        with _mutex:
            if self._file.held.pop(token, None):
                _unlock(self._file.descriptor, int(token))

    def is_alive(self, token: str) -> bool:
        """Say whether a store in this process or another holds the token."""
        with _mutex:
            if token in self._file.held:
                return True
            try:
                _lock(self._file.descriptor, int(token), shared=True)
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    return True
                raise
            _unlock(self._file.descriptor, int(token))
            return False

    def close(self) -> None:
        """Release all that this store holds."""
        with _mutex:
            for token in [token for token, holder in self._file.held.items() if holder is self]:
                del self._file.held[token]
                _unlock(self._file.descriptor, int(token))
            self._file.users -= 1
            if not self._file.users:
                _files.remove(self._file)
                os.close(self._file.descriptor)


def _already_open(path: Path) -> _LockFile | None:
    try:
        stat = path.stat()
    except FileNotFoundError:
        return None
    return next((file for file in _files if os.path.samestat(file.stat, stat)), None)


def _open(path: Path, mode: int) -> _LockFile:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, mode)
    _files.append(_LockFile(descriptor, os.fstat(descriptor)))
    return _files[-1]


def _forget_the_parents_locks() -> None:
    global _mutex
    _mutex = threading.Lock()
    while _files:
        os.close(_files.pop().descriptor)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_locks)
