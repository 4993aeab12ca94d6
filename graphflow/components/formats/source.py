"""What the reader of a format is given, and how it refuses a file."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from graphflow.base.text_files import decode_text

# Column names, keys and merged cells are repeated, so a file's text may be longer than the file.
_MAX_GROWTH = 10


class Unreadable(Exception):
    """Why a file cannot be read, as the rest of a sentence that begins with its name."""


@dataclass
class Source:
    """The bytes of one file, with the loader's settings."""

    content: bytes
    encoding: str
    max_bytes: int
    gaps: list[str] = field(default_factory=list)
    """What the reader had to leave out, each as the rest of a sentence about the file."""
    _size: int = 0

    def decode(self, declared: str | None = None) -> str:
        """The content as text, in the encoding that the file declares, or else the loader's."""
        encoding = declared or self.encoding
        try:
            return decode_text(self.content, encoding).text
        except UnicodeError as error:
            # To advise encoding= would garble the other files, since it holds for them all.
            raise Unreadable(
                f"is not {encoding} text: {error}. Save that file as {encoding}, or give "
                "parsers= if it has another format."
            ) from None

    def count(self, size: int) -> None:
        """Note that the file has unpacked to `size` more, and refuse it once that is too much."""
        self._size += size
        if self._size > (limit := self.max_bytes * _MAX_GROWTH):
            raise Unreadable(f"unpacks to more than {limit:,} bytes. Raise max_bytes=.")

    def join(self, lines: Iterable[str]) -> str:
        """Join lines, and count each as it is made."""
        counted = []
        for line in lines:
            self.count(len(line))
            counted.append(line)
        return "\n".join(counted)
