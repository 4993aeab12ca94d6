"""Where tool results go that are too large for the history."""

import hashlib
import os
import re
from collections.abc import MutableMapping
from pathlib import Path
from tempfile import NamedTemporaryFile

import anyio.to_thread

from graphflow import DefinitionError

OffloadTarget = str | os.PathLike[str] | MutableMapping[str, str]
_ID = re.compile(r"[0-9a-f]{24}")


class OffloadStore:
    """Keeps texts under their hashes, so that a model can read only those whose id it has."""

    def __init__(self, target: OffloadTarget) -> None:
        if not isinstance(target, str | os.PathLike | MutableMapping) or target == "":
            raise DefinitionError(f"offload= takes a folder or a mapping, not {target!r}.")
        self._texts = target if isinstance(target, MutableMapping) else _TextFiles(Path(target))

    async def put(self, text: str) -> str:
        """Keep a text and return its id, which is the same if a resume keeps it again."""
        id = hashlib.sha256(_encoded(text)).hexdigest()[:24]
        await anyio.to_thread.run_sync(self._texts.__setitem__, id, text)
        return id

    async def get(self, id: str) -> str:
        """Raise KeyError if there is no such text."""
        if not _ID.fullmatch(id):
            raise KeyError(id)
        return await anyio.to_thread.run_sync(self._texts.__getitem__, id)


class _TextFiles:
    def __init__(self, path: Path) -> None:
        self._path = path.expanduser().absolute()

    def __setitem__(self, id: str, text: str) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=self._path, suffix=".part", delete=False) as file:
            file.write(_encoded(text))
            file.flush()
            os.fsync(file.fileno())  # The journal is about to commit a pointer to it.
        Path(file.name).replace(self._path / f"{id}.txt")

    def __getitem__(self, id: str) -> str:
        try:
            return (self._path / f"{id}.txt").read_bytes().decode("utf-8", "surrogatepass")
        except FileNotFoundError:
            raise KeyError(id) from None


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
