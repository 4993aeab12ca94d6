"""Making text safe for a terminal or a log."""

import re

# Control characters, which a terminal would act on, those that reorder text, and lone surrogates.
_CONTROLS = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Text in which control characters are spelled out as JSON spells them, so JSON stays valid."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def on_one_line(text: str) -> str:
    """Like `escape_controls`, with each run of white space and line breaks as one space."""
    return escape_controls(" ".join(text.split()))
