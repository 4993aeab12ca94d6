"""A folder on disk, which no path and no link can leave."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from adk.toolkits.files import wording
from adk.toolkits.files.folder import Kind, clean, composed, is_showable, refuse_files_as_folders
from adk.toolkits.options import StrPath, existing_folder
from graphflow.base.validate import check_counts
from graphflow.errors import DefinitionError
from graphflow.tools.errors import ToolError


class DiskFolder:
    """Every access goes through `locate`. Errors name the path as it was given."""

    def __init__(self, folder: StrPath, *, encoding: str, max_bytes: int) -> None:
        check_counts(max_bytes=max_bytes)
        try:
            "".encode(encoding)
        except LookupError:
            raise DefinitionError(f"{encoding!r} is no text encoding that Python knows.") from None
        self.top, self._encoding, self._max_bytes = existing_folder(folder), encoding, max_bytes

    def clean(self, path: str) -> str:
        """A clean path. It may be given in full, as a shell in this folder prints it."""
        inside = Path(path).is_relative_to(self.top)
        return clean(Path(path).relative_to(self.top).as_posix() if inside else path)

    def locate(self, path: str) -> Path:
        """The real place of a clean path."""
        with _explained(path):
            place = self.top
            for name in path.split("/"):
                place = self._inside(_as_saved(place, name), path)
            return place

    def kind(self, path: str) -> Kind | None:
        """What is at the path, if anything."""
        with _explained(path):
            place = self.locate(path)
            return "folder" if place.is_dir() else "file" if place.exists() else None

    def entries(self, path: str) -> dict[str, Kind]:
        """A folder's files and folders, without the links that leave."""
        found: dict[str, Kind] = {}
        with _explained(path), os.scandir(self.locate(path)) as entries:
            for entry in filter(lambda entry: is_showable(entry.name), entries):
                with suppress(ToolError, OSError):
                    if entry.is_symlink():
                        self._inside(Path(entry), path)
                    if entry.is_dir():
                        found[entry.name] = "linked folder" if entry.is_symlink() else "folder"
                    elif entry.is_file():
                        found[entry.name] = "file"
        return found

    def find(self, name: str) -> str | None:
        """The entry at the top that has this name, in this letter case or else in another."""
        alike = sorted(
            each.name for each in self.top.iterdir() if each.name.lower() == name.lower()
        )
        return name if name in alike else next(iter(alike), None)

    def beneath(self, path: str) -> "DiskFolder":
        """A folder in this one, which cannot be left either."""
        return DiskFolder(self.locate(path), encoding=self._encoding, max_bytes=self._max_bytes)

    def read(self, path: str) -> str:
        """A file's text, exactly."""
        return self._decode(path, self._bytes(path))

    def text_to_change(self, path: str) -> str | None:
        """The file's text, if saving it again would give the same bytes."""
        if self.kind(path) is None:
            refuse_files_as_folders(self, path)
            return None
        content = self._bytes(path)
        text = self._decode(path, content)
        if content and text.encode(self._encoding) != content:
            raise ToolError(wording.WOULD_CHANGE(path=path, encoding=self._encoding))
        return text

    def write(self, path: str, text: str) -> None:
        """Replace the file in one move, so that a crash or a full disk leaves the old one."""
        content, place = self._encode(path, text), self.locate(path)
        draft = place.parent / f".{os.urandom(8).hex()}.tmp"
        with _explained(path):
            old = place.stat() if place.exists() else None
            if old and not (old.st_mode & stat.S_IWUSR and os.access(place, os.W_OK)):
                raise ToolError(wording.READ_ONLY(path=path))
            place.parent.mkdir(parents=True, exist_ok=True)
            try:
                with draft.open("xb") as stream:
                    if old:
                        with suppress(PermissionError, AttributeError):  # Windows has no chown.
                            os.chown(draft, old.st_uid, old.st_gid)
                        draft.chmod(stat.S_IMODE(old.st_mode))
                    stream.write(content)
                    stream.flush()
                    os.fsync(stream)
                draft.replace(place)
            finally:
                draft.unlink(missing_ok=True)

    def _inside(self, place: Path, path: str) -> Path:
        real = Path(os.path.realpath(place))
        # At a circle of links realpath gives up, and leaves the links that follow unresolved.
        if not real.is_relative_to(self.top) or real != Path(os.path.realpath(real)):
            raise ToolError(wording.OUTSIDE(path=path))
        return real

    def _bytes(self, path: str) -> bytes:
        place = self.locate(path)
        with _explained(path):
            if not stat.S_ISREG(place.stat().st_mode):  # Opening a pipe would wait for ever.
                raise ToolError(wording.NOT_A_FILE(path=path))
            self._check_size(path, place.stat().st_size)
            return place.read_bytes()

    def _decode(self, path: str, content: bytes) -> str:
        with suppress(UnicodeError):
            if "\0" not in (text := content.decode(self._encoding)):
                return text
        raise ToolError(wording.NOT_TEXT(path=path, encoding=self._encoding))

    def _encode(self, path: str, text: str) -> bytes:
        unfit = "\0"
        try:
            if unfit not in text:
                self._check_size(path, len(content := text.encode(self._encoding)))
                return content
        except UnicodeEncodeError as error:
            unfit = text[error.start]
        raise ToolError(wording.NOT_ENCODABLE(path=path, encoding=self._encoding, character=unfit))

    def _check_size(self, path: str, size: int) -> None:
        if size > self._max_bytes:
            raise ToolError(wording.TOO_LARGE(path=path, limit=self._max_bytes))


def _as_saved(folder: Path, name: str) -> Path:
    """The entry of this name, whichever way its accents are written."""
    if name.isascii() or os.path.lexists(folder / name) or not folder.is_dir():
        return folder / name
    alike = (each for each in folder.iterdir() if composed(each.name) == composed(name))
    return next(alike, folder / name)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ToolError(wording.NOT_FOUND(path=path)) from None
    except OSError as error:
        raise ToolError(wording.REFUSED(path=path, reason=error.strerror)) from None
