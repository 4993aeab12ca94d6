"""Reading files and folders as documents."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from graphflow.base.databases import is_in_use, read_file_bytes
from graphflow.base.private_files import PrivateNames
from graphflow.base.validate import check_counts, check_encoding
from graphflow.components.file_notes import EMPTY, UNREAD, with_note
from graphflow.components.formats import READERS, reader_for
from graphflow.components.formats.source import Source, Unreadable
from graphflow.errors import DefinitionError, GraphflowError
from graphflow.messages.document import Document, as_chunks

logger = logging.getLogger("graphflow")

_TEXT_SUFFIXES = (".md", ".markdown", ".rst", ".txt")
_HIDDEN = "is hidden, or is an editor's lock file."
_MOST_NAMED = 20
_NOT_STORABLE = re.compile("[\0\ud800-\udfff]")  # A PDF or a JSON escape can hold these.


class LoadError(GraphflowError):
    """A file or folder cannot be read as documents."""


@dataclass(frozen=True)
class LoadResult:
    """What a `FileLoader` found. Each dict has a sentence that gives the reason, by path."""

    documents: list[Document] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """The files that it should read, but could not."""
    incomplete: dict[str, str] = field(default_factory=dict)
    """The files that it read only in part, such as a PDF with a scanned page."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The files and folders that it is not meant to read, such as pictures and private files."""


class FileLoader:
    """Reads text, PDF, DOCX, HTML, CSV and JSON files, alone or as a folder and those within it.

    A file's path is its document's id. A PDF has a document for each page, and CSV and JSON have
    one for each record.

    A path may come from a user or a model. So it reads no private file, such as `.env` or a key,
    and outside the working folder only files with its own extensions.
    """

    name = "load"

    def __init__(
        self,
        *,
        extensions: Iterable[str] | None = None,
        parsers: Mapping[str, Callable[[bytes], str]] | None = None,
        encoding: str = "utf-8",
        max_bytes: int = 20_000_000,
        within: str | Path | None = None,
        allow: Iterable[str] = (),
    ) -> None:
        """Choose which files are read, and how.

        Args:
            extensions: The files to take from a folder, in any letter case. The default is
                Markdown, reStructuredText, `.txt` and the formats above.
            parsers: Further extensions, each with a function that finds the text in such a file.
                It takes the place of the built-in reader.
            encoding: The encoding of text files without a byte order mark.
            max_bytes: A larger file is refused.
            within: A folder that no path and no link may leave. Any file in it can be named.
            allow: Names of private files and folders to read all the same, such as ".env".
        """
        if isinstance(extensions, str):
            raise DefinitionError(f"extensions= takes a list, such as [{extensions!r}].")
        check_counts(max_bytes=max_bytes)
        check_encoding(encoding)
        self._parsers = {_suffix(key): parser for key, parser in (parsers or {}).items()}
        chosen = (*_TEXT_SUFFIXES, *READERS) if extensions is None else map(_suffix, extensions)
        self._suffixes = (*chosen, *self._parsers)
        # Other programs keep their credentials in JSON files, all over a machine.
        self._suffixes_outside = tuple(
            suffix
            for suffix in self._suffixes
            if suffix != ".json" or extensions is not None or suffix in self._parsers
        )
        self._encoding, self._max_bytes = encoding, max_bytes
        if within is not None and not (within and Path(within).is_dir()):
            raise DefinitionError(f"within= takes a folder that exists, not {str(within)!r}.")
        self._within = None if within is None else _real(Path(within))
        self._private = PrivateNames(allow)

    def __call__(self, path: str | Path) -> list[Document]:
        """The documents, in the order of their paths. Whatever is left out is named in the log."""
        result = self._load(path, strict=True)
        if result.failed and not any(document.text.strip() for document in result.documents):
            source, reason = next(iter(result.failed.items()))
            raise LoadError(f"{source!r} {reason}")
        if not result.documents:
            raise LoadError(
                f"{str(path)!r} has no file to read that ends in {', '.join(self._suffixes)}. "
                "Name other kinds with extensions= or parsers=."
            )
        empty = [document.id for document in result.documents if not document.text.strip()]
        return with_note(with_note(result.documents, UNREAD, result.failed), EMPTY, empty)

    def load(self, path: str | Path) -> LoadResult:
        """Like a call, but it also returns what it left out. No file in a folder makes it raise."""
        return self._load(path, strict=False)

    def _load(self, path: str | Path, *, strict: bool) -> LoadResult:
        """If `strict`, a text file or a parser's file that cannot be read raises LoadError."""
        # One scan, or one damaged download, must not keep a whole folder from loading.
        may_fail = tuple(READERS.keys() - self._parsers.keys())
        if path == "":  # An unset variable must not load the whole working folder.
            raise LoadError("The path is empty. For the working folder, pass '.'.")
        path, result = Path(path), LoadResult()
        try:
            if reason := self._why_refused(path):
                raise LoadError(f"{str(path)!r} {reason}")
            files = list(self._files_in(path, result.skipped)) if path.is_dir() else [path]
        except OSError as error:
            raise LoadError(
                f"Cannot read {str(error.filename or path)!r}: {error.strerror or error}."
            ) from error
        for file in sorted(files, key=Path.as_posix):
            try:
                documents, gaps = self._read(file)
            except Unreadable as error:
                if file == path or (strict and not file.name.lower().endswith(may_fail)):
                    raise LoadError(f"{str(file)!r} {error}") from error.__cause__
                result.failed[_source_of(file)] = str(error)
            else:
                result.documents.extend(documents)
                if gaps:
                    result.incomplete[_source_of(file)] = " It ".join(gaps)
        _log(result)
        return result

    def _why_refused(self, path: Path) -> str | None:
        """Say why a file or folder must not be read, or return None."""
        if "\0" in str(path):
            return "is no path, since it has a NUL character."
        real, top = _real(path), self._within or Path.cwd()
        is_inside = real.is_relative_to(top)
        if self._within and not is_inside:
            return "is outside the folder that within= names."
        for place in (path.absolute(), real):
            for entry in (place, *place.parents):
                if not top.is_relative_to(entry) and self._private.covers(entry):
                    return (
                        "is private, since it may hold secrets. To read it, pass "
                        f"FileLoader(allow=[{entry.name!r}])."
                    )
        if not (is_inside or real.is_dir() or real.name.lower().endswith(self._suffixes_outside)):
            return (
                "is outside the working folder, where only files that end in "
                f"{', '.join(self._suffixes_outside)} are read. Add its kind to extensions=, or "
                "name its folder with within=."
            )
        if real.exists() and not (real.is_file() or real.is_dir()):
            return "is not a regular file."  # Opening a pipe would wait for ever.
        return None

    def _files_in(self, folder: Path, skipped: dict[str, str]) -> Iterator[Path]:
        """Yield the files to read, and note all else in `skipped`."""
        root = _real(folder)
        for parent, folders, names in os.walk(folder, onerror=_raise):
            reasons = {
                name: self._why_skipped(Path(parent, name), root)
                for name in sorted([*folders, *names])
            }
            skipped.update({_source_of(Path(parent, n)): why for n, why in reasons.items() if why})
            folders[:] = [name for name in folders if not reasons[name]]
            yield from (Path(parent, name) for name in names if not reasons[name])

    def _why_skipped(self, entry: Path, root: Path) -> str | None:
        if entry.name.startswith((".", "~$")) or entry.name == "__MACOSX":
            return _HIDDEN
        if entry.is_dir():
            return "is a link to a folder." if entry.is_symlink() else None
        if not entry.name.lower().endswith(self._suffixes):
            return "is of another kind. To read it, name that in extensions= or parsers=."
        # A symlink must not let a model read a file outside the folder.
        if not (entry.exists() and _real(entry).is_relative_to(root)):
            return "is a link that leads to no file in the folder."
        return "is a database that is in use." if is_in_use(entry) else self._why_refused(entry)

    def _read(self, file: Path) -> tuple[list[Document], list[str]]:
        """A file's documents, and what they lack. Raises Unreadable."""
        try:
            content = read_file_bytes(file, self._max_bytes + 1)
        except OSError as error:
            raise Unreadable(f"cannot be read: {error.strerror or error}.") from error
        if len(content) > self._max_bytes:
            raise Unreadable(f"has more than {self._max_bytes:,} bytes. Raise max_bytes=.")
        source = Source(content, self._encoding, self._max_bytes)
        parts = [replace(part, text=_cleaned(part.text)) for part in self._parts(file.name, source)]
        whole = Document("", id=_source_of(file), metadata={"source": _source_of(file)})
        if len(parts) == 1 and not parts[0].metadata:
            return [replace(whole, text=parts[0].text)], source.gaps
        # An empty file has a document too, as an empty text file has.
        return as_chunks(whole, [part for part in parts if part.text]) or [whole], source.gaps

    def _parts(self, name: str, source: Source) -> list[Document]:
        for suffix, parser in self._parsers.items():
            if name.lower().endswith(suffix):
                try:
                    return [Document(parser(source.content))]
                except Exception as error:
                    raise Unreadable(f"cannot be read, as the parser failed: {error}") from error
        reader = reader_for(name, source.content)
        if reader is None or not source.content:
            return [Document(source.decode())]
        try:
            return list(reader(source))
        except Unreadable:
            raise
        except ImportError as error:
            raise Unreadable(
                "needs the documents extra. In a clone of Graphflow, run: "
                'pip install ".[documents]"'
            ) from error
        except RecursionError:
            raise Unreadable("is nested too deeply to be read.") from None
        except Exception as error:  # A library fails in any way on a damaged file.
            raise Unreadable(
                f"is damaged, or is not what its extension says ({error!r:.200}). Save it again."
            ) from error


def _source_of(file: Path) -> str:
    """A path as documents name it."""
    return os.fsencode(file.as_posix()).decode(errors="backslashreplace")


def _cleaned(text: str) -> str:
    # A parser such as `bytes.decode` leaves the byte order mark in.
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return _NOT_STORABLE.sub("\ufffd", text)


def _log(result: LoadResult) -> None:
    """One line for each reason, so that a folder of pictures does not flood the log."""
    by_reason: dict[str, list[str]] = {}
    for source, reason in (result.failed | result.skipped).items():
        by_reason.setdefault(reason, []).append(source)
    for reason, sources in by_reason.items():
        names = ", ".join(map(repr, sources[:_MOST_NAMED]))
        if len(sources) > _MOST_NAMED:
            names += f" and {len(sources) - _MOST_NAMED:,} more"
        level = logging.INFO if reason == _HIDDEN else logging.WARNING
        subject = "It" if len(sources) == 1 else "Each"
        logger.log(level, "FileLoader left out %s. %s %s", names, subject, reason)
    for source, reason in result.incomplete.items():
        logger.warning("FileLoader read only part of %r. It %s", source, reason)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike `resolve`, it does not raise at a cycle of links.


def _suffix(extension: str) -> str:
    return "." + extension.lower().lstrip("*.")


def _raise(error: OSError) -> None:
    raise error
