"""Server-sent events. The SDKs' parsers drop `error:` lines and hide how a stream ended."""

from codecs import BOM_UTF8


class EventParser:
    """Turns the bytes of a stream, cut anywhere, into the payloads of its events."""

    def __init__(self) -> None:
        self._open_line: list[bytes] = []
        self._data: list[bytes] = []
        self._is_error = False
        self._after_return = False

    def feed(self, received: bytes) -> list[tuple[bytes, bool]]:
        """Each event that these bytes complete: its payload, and whether it is an error.

        No bytes mean the end of the stream, which completes the last event.
        """
        events = []
        for line in self._lines(received or b"\r\r"):
            if line:
                field, _, value = line.removeprefix(BOM_UTF8).partition(b":")
                if field == b"data":
                    self._data.append(value)
                elif field == b"error":  # Older llama.cpp servers.
                    self._data.append(value)
                    self._is_error = True
                elif field == b"event" and value.strip() == b"error":
                    self._is_error = True
                continue
            if payload := b"\n".join(self._data).strip():
                events.append((payload, self._is_error))
            self._data.clear()
            self._is_error = False
        return events

    def _lines(self, received: bytes) -> list[bytes]:
        if self._after_return:
            received = received.removeprefix(b"\n")
        self._after_return = received.endswith(b"\r")
        lines = received.splitlines()
        rest = lines.pop() if lines and not received.endswith((b"\n", b"\r")) else b""
        if lines and self._open_line:
            lines[0] = b"".join([*self._open_line, lines[0]])
            self._open_line.clear()
        if rest:
            self._open_line.append(rest)
        return lines
